"""A project's parameters, and the mistakes in project.yaml that would otherwise do nothing.

MLRun drops the keys that it does not know, and a project's other parameters are its owner's. So a setting in
the wrong place has to be recognised by its name or by its shape.
"""

import difflib
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from mlrun.projects.project import ProjectSpec
from pydantic import ConfigDict, Field

from genai_serving.core.errors import ModelError, validated
from genai_serving.core.requests import Json
from genai_serving.core.settings import HUB_SCHEME, REMOTE_SCHEME, ModelSettings
from genai_serving.core.spelling import Spelling
from genai_serving.hosts.mlrun.deploy.deployment import Deployment
from genai_serving.service.policy import Limits, variable

_KEY = "api_key"
_ENTRY_FIELDS = {*ModelSettings.model_fields, "search_options", "execution_mechanism"}
_MLRUN_FIELDS = {"kind", "metadata", "spec", "status", *inspect.signature(ProjectSpec).parameters}


class ProjectParameters(Deployment):
    model_config = ConfigDict(extra="ignore")

    models: dict[str, str | Json] = Field(min_length=1)
    tracking: bool = False


_HOMES = {
    **dict.fromkeys(_ENTRY_FIELDS, "under one of the models"),
    **dict.fromkeys(Limits.model_fields, "under spec.params.limits"),
    **dict.fromkeys(ProjectParameters.model_fields, "under spec.params"),
    "params": "under spec",
    _KEY: f"in the secret {variable(_KEY)}, and in no file",
}
_SPELLING = Spelling(_HOMES)


def read_parameters(params: Json) -> ProjectParameters:
    for name in params.keys() - ProjectParameters.model_fields.keys():
        _check_stray("the parameter ", str(name), params[name])
    if isinstance(limits := params.get("limits"), dict) and _KEY in limits:
        raise _misplaced("limits.", _KEY)
    if isinstance(models := params.get("models"), list):
        raise ModelError("models: should be lines of `name: model`, and not a list")
    for name, entry in models.items() if isinstance(models, dict) else ():
        could_be_setting = isinstance(entry, str) and name in _ENTRY_FIELDS - {"model"}
        if name in _HOMES and (could_be_setting or not (_is_entry(entry) or "/" in str(entry))):
            raise _misplaced("models.", name)
    return validated(ProjectParameters, params, ModelError)


def read_yaml(file: Path) -> Json:
    try:
        project = yaml.full_load(file.read_text(encoding="utf-8"))
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise ModelError(f"{file} is not YAML in UTF-8: {error}") from None
    if not isinstance(project, dict):
        raise ModelError(f"{file} is empty or not a mapping: it needs spec.params.models")
    return project


def check_file(file: Path) -> None:
    """What is lost once MLRun has read it: repeated keys, keys outside the parameters, and their order."""
    project, tree = read_yaml(file), yaml.compose(file.read_text(encoding="utf-8"))
    for mapping in _mappings(tree, set()):
        for name, count in Counter(key.value for key, _ in mapping.value if key.value != "<<").items():
            if count > 1:
                line = max(key.start_mark.line for key, _ in mapping.value if key.value == name) + 1
                raise ModelError(f"{file}, line {line}: {name} is given twice, and only the last would count")

    spec, metadata = _section(project, "spec", file), _section(project, "metadata", file)
    for place, section in (("", project), ("spec.", spec), ("metadata.", metadata)):
        for name in section.keys() - _MLRUN_FIELDS - {"name"}:
            _check_stray(f"{file}: {place}", str(name), section[name])
    if "params" in project:
        raise _misplaced(f"{file}: ", "params")
    _check_after_models(
        file, [*_section(spec, "params", file).items(), *_after(spec, "params"), *_after(project, "spec")]
    )


def _check_stray(place: str, name: str, value: Any) -> None:
    plain = re.sub("^genai_serving_", "", name.lower())
    shortened = difflib.get_close_matches(
        plain, ProjectParameters.model_fields, cutoff=0.85
    )  # as `readiness_secs`
    if (
        meant := "params"
        if plain == "parameters"
        else _SPELLING.meant_by(plain) or next(iter(shortened), None)
    ):
        raise _misplaced(place, name, meant)
    if _is_entry(value):
        raise ModelError(f"{place}{name} looks like a model: indent it under spec.params.models")


def _check_after_models(file: Path, items: list[tuple[str, Any]]) -> None:
    """A repo's name could be a data set's too. Straight after the models, it is likelier to be one more."""
    for name, value in _after(dict(items), "models")[:1]:
        if name in {*ProjectParameters.model_fields, *_MLRUN_FIELDS} or not re.fullmatch(
            r"[\w./-]{1,200}", str(value)
        ):
            return
        path = file.parent / str(value)
        if (path / "config.json").is_file() or (
            re.fullmatch(r"\w[^/]*/[^/]+", str(value)) and not path.exists()
        ):
            raise ModelError(
                f"{file}: {name} looks like a model: indent it under models. "
                "If it is a parameter of your own, move it above models"
            )


def _misplaced(place: str, name: str, meant: str | None = None) -> ModelError:
    guess = f"did you mean {meant}? It" if meant not in (None, name) else "it"
    return ModelError(f"{place}{name} would do nothing there: {guess} belongs {_HOMES[meant or name]}")


def _is_entry(value: Any) -> bool:
    if isinstance(value, dict):
        is_prompt = str(value.get("prompt")).startswith("store://")
        return is_prompt or ("model" in value and value.keys() <= {*_ENTRY_FIELDS, "gpu"})
    return str(value).startswith((REMOTE_SCHEME, HUB_SCHEME))


def _section(parent: Json, name: str, file: Path) -> Json:
    if not isinstance(section := parent.get(name, {}), dict):
        raise ModelError(f"{file}: {name} is empty or not a mapping: indent what belongs under it")
    return section


def _after(mapping: Json, name: str) -> list[tuple[str, Any]]:
    return list(mapping.items())[list(mapping).index(name) + 1 :] if name in mapping else []


def _mappings(node: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(node, yaml.MappingNode) and id(node) not in seen:  # an alias repeats a node
        seen.add(id(node))
        yield node
        for _, value in node.value:
            yield from _mappings(value, seen)
