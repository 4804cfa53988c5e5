"""From the arguments of `add_model` to a model's settings."""

from pathlib import Path
from typing import Any

from genai_serving.core.errors import ModelError, validated
from genai_serving.core.settings import ModelSettings
from genai_serving.core.tasks import DEFAULT_MODELS, canonical_task

SETTINGS = ModelSettings.model_fields.keys() - {"model", "tokenizer", "secret_prefix"}


def is_artifact(arguments: dict[str, Any]) -> bool:
    return not arguments.get("model_name") and str(arguments.get("model_path")).startswith("store://")


def onnx_settings(arguments: dict[str, Any]) -> ModelSettings:
    name, path = arguments.get("model_name"), arguments.get("model_path")
    if not (name or path):
        raise ModelError("give model_name, or model_path")
    return _settings(
        arguments, model=str(name or path), subfolder=path if name and path else arguments.get("subfolder")
    )


def pipeline_settings(arguments: dict[str, Any]) -> ModelSettings:
    if arguments.get("framework") not in (None, "pt"):
        raise ModelError("framework: transformers now runs only 'pt'")
    if not arguments.get("task"):
        raise ModelError("give the pipeline's task")
    # MLRun insists on a `model_path`, so users pass any string.
    path = str(arguments.get("model_path"))
    holds_model = is_artifact(arguments) or (Path(path) / "config.json").is_file()
    model = arguments.get("model_name") or (
        path if holds_model else DEFAULT_MODELS[canonical_task(arguments["task"])]
    )
    return _settings(arguments, model=str(model), tokenizer=arguments.get("tokenizer_name"))


SETTINGS_BY_CLASS = {"OnnxGenaiModelServer": onnx_settings, "HuggingFaceModelServer": pipeline_settings}


def _settings(arguments: dict[str, Any], **derived: Any) -> ModelSettings:
    given = {name: arguments[name] for name in arguments.keys() & SETTINGS} | derived
    return validated(
        ModelSettings, {name: value for name, value in given.items() if value is not None}, ModelError
    )
