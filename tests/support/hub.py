"""A stand-in for the Hugging Face hub on loopback, answering the calls that huggingface_hub makes."""

import hashlib
import re

from tests.support.loopback import Handler, listening

REPO = "microsoft/Phi-3-mini-4k-instruct-onnx"
TOKEN = "hf_secret"


class _Handler(Handler):
    def do_GET(self):
        listing = re.match(rf"/api/models/{REPO}(?:/revision/(\w+))?", self.path)
        file = re.match(rf"/{REPO}/resolve/(\w+)/(.+)", self.path)
        if self.server.gated and file:
            return self.reply(b"", 403, {"X-Error-Code": "GatedRepo"})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}" or not (listing or file):
            return self.reply(b"", 401, {"X-Error-Code": "RepoNotFound"})
        revision = (listing or file)[1] or "main"
        if (folder := self.server.revisions.get(revision)) is None:
            return self.reply(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        commit = hashlib.sha1(revision.encode()).hexdigest()
        if listing:
            files = [
                {"rfilename": str(path.relative_to(folder))} for path in folder.rglob("*") if path.is_file()
            ]
            return self.reply({"id": REPO, "sha": commit, "siblings": files})
        self.server.requested.add(file[2])
        content = (folder / file[2]).read_bytes()
        return self.reply(
            content, 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        )

    do_HEAD = do_GET


def hub(revisions):
    """Serves one private repo from a folder for each revision, and notes the files asked for."""
    return listening(_Handler, revisions=revisions, requested=set(), gated=False)
