"""The serving function of a project's folder, for `serve --project`."""

import sys
from contextlib import chdir
from pathlib import Path
from typing import Any

import mlrun
from mlrun.projects import MlrunProject

from genai_serving.core.errors import ModelError
from genai_serving.core.requests import Json
from genai_serving.hosts.mlrun.deploy.parameters import check_file, read_yaml
from genai_serving.hosts.mlrun.deploy.project import is_listed_function, set_function

# The source of a function whose project brings none.
_CLASSES = Path(__file__).parents[4] / "genai_function.py"


def load_function(folder: Path, name: str | None, more_models: dict[str, Json]) -> Any:
    mlrun.utils.logger.set_logger_level("ERROR")
    folder = folder.absolute()
    project = _project(folder)
    if not isinstance(project.spec.params, dict):
        check_file(next(folder.glob("project.y*ml")))
    listed = project.get_param("models") or {}
    if isinstance(listed, dict) and (more_models or "models" in project.spec.params):
        project.spec.params["models"] = listed | more_models
    # As on a cluster, the project's own modules can be imported.
    sys.path.append(str(folder))
    with chdir(folder):
        project = project.setup(save=False)
    if not project.get_function_names() and (project.get_param("models") or not _has_setup(folder)):
        set_function(project, str(_CLASSES))
    function = _chosen(project, name)
    if more_models and not is_listed_function(function):
        raise ModelError(
            f"MODEL joins the parameter models, which the function {function.metadata.name} does not read: "
            "leave it out, or add it in project_setup.py"
        )
    if not function.spec.graph:
        raise ModelError(
            f"the function {function.metadata.name} has no graph or model. project.yaml does not keep "
            "those of a .py file, so add them in project_setup.py"
        )
    return function


def _has_setup(folder: Path) -> bool:
    return (folder / "project_setup.py").is_file()


def _project(folder: Path) -> Any:
    if not (file := next(folder.glob("project.y*ml"), None)):
        if not _has_setup(folder):
            raise ModelError(f"{folder} has no project.yaml")
        return mlrun.load_project(str(folder), name="default", save=False, run_setup=False)
    # Before MLRun, which has only a traceback for some mistakes.
    content = read_yaml(file)
    name = (
        None if isinstance(content.get("metadata"), dict) and content["metadata"].get("name") else "default"
    )
    try:
        project: MlrunProject = mlrun.load_project(str(folder), name=name, save=False, run_setup=False)
    except (ValueError, TypeError, AttributeError) as error:  # such as a name that MLRun does not allow
        check_file(file)
        raise ModelError(f"{file}: {error}") from None
    return project


def _chosen(project: Any, name: str | None) -> Any:
    names = project.get_function_names()
    if name and mlrun.utils.normalize_name(name) not in names and name not in names:
        raise ModelError(f"the project has no function {name}; it has: {', '.join(names) or 'none'}")
    # A job's file need not even be there.
    kinds = {each["name"]: each.get("kind") for each in project.spec.functions}
    candidates = [name] if name else [each for each in names if kinds[each] in (None, "serving")]
    serving = [each for each in map(project.get_function, candidates) if each.kind == "serving"]
    if not serving:
        raise ModelError(
            f"{name} is not a serving function" if name else "the project has no serving function"
        )
    if len(serving) > 1:
        choices = ", ".join(each.metadata.name for each in serving)
        raise ModelError(f"the project has several serving functions: choose with --function among {choices}")
    return serving[0]
