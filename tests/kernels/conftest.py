import pytest

from genai_serving.kernels.library import load_library
from genai_serving.kernels.targets import usable_targets
from genai_serving.kernels.team import Team


@pytest.fixture(scope="module", params=usable_targets(), ids=lambda target: target.name)
def run(request):
    """Runs some operations, as compiled for each target that this CPU can run."""
    library = load_library(request.param)
    return lambda *program, threads=3: Team(library, program, threads).run()
