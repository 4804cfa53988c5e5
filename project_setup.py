"""MLRun runs this whenever it loads the project."""

from mlrun.projects import MlrunProject

from genai_serving.mlrun import set_function


def setup(project: MlrunProject) -> MlrunProject:
    set_function(project, "src/genai_function.py")
    return project
