"""Gets our package from its artifact. A build command carries this file, so it imports nothing of ours.

Run as a program while the image is built, it installs the package. Where only the running function may use
the MLRun API, it is installed under each of our modules' names, and the first import puts the real one there.
"""

import base64
import hashlib
import importlib
import io
import os
import sys
import sysconfig
import tarfile
import tempfile

import mlrun

# The build command fills these in.
PROJECT, KEY, DIGEST = "", "", ""


def fetch(folder: str) -> None:
    artifact = mlrun.get_run_db().read_artifact(KEY, tag=DIGEST[:16], project=PROJECT)
    archive = base64.b64decode(artifact["spec"]["inline"])
    if hashlib.sha256(archive).hexdigest() != DIGEST:
        raise ImportError(f"the artifact {KEY} is not the package that this function was deployed with")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder)


if __name__ == "__main__":
    fetch(sysconfig.get_path("purelib"))
elif DIGEST:
    fetch(fetched := tempfile.mkdtemp())
    sys.path.insert(0, fetched)
    # For our helper processes.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [fetched, os.environ.get("PYTHONPATH")]))
    del sys.modules[__name__]
    importlib.import_module(__name__)
