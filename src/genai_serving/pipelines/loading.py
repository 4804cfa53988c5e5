"""Models, tokenizers and pipelines from a local folder, with no remote code and no pickles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from genai_serving.core.checkpoint import tokenizer_source, weights_variant
from genai_serving.core.errors import ModelError, last_line
from genai_serving.core.settings import Device, ModelSettings
from genai_serving.pipelines.prepacking import prepack
from genai_serving.system import machine

SETTINGS = {
    "subfolder",
    "revision",
    "task",
    "device",
    "gpu_share",
    "threads",
    "max_batch",
    "tokenizer",
    "model_class",
    "tokenizer_class",
}


def device_for(settings: ModelSettings) -> Device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise ModelError("device 'cuda' needs a GPU and a CUDA build of torch")
    return "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"


def load_model(folder: Path, settings: ModelSettings, default_class: str) -> Any:
    model = _read_model(folder, settings, default_class)
    if model.device.type == "cpu" and model.can_generate() and not prepack(model):
        return _read_model(folder, settings, default_class)
    return model


def _read_model(folder: Path, settings: ModelSettings, default_class: str) -> Any:
    device = device_for(settings)
    torch.set_num_threads(settings.threads or machine.usable_cores())
    # Most CPUs only emulate 16-bit arithmetic.
    dtype = torch.float32 if device == "cpu" else "auto"
    with _loading(settings.model):
        model, report = _named(settings.model_class or default_class).from_pretrained(
            folder,
            variant=weights_variant(folder),
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    # transformers would fill them at random. Nothing here reads a base model's pooler.
    if missing := sorted(
        name for name in report["missing_keys"] if re.fullmatch(r"(?!pooler\.).*\.weight", name)
    ):
        raise ModelError(f"{settings.model} was not trained for {settings.task}: it lacks {missing[0]}")
    return model.to(device).eval()


def load_tokenizer(folder: Path, settings: ModelSettings) -> Any:
    source = tokenizer_source(folder, settings.other_tokenizer)
    with _loading(source):
        return _named(settings.tokenizer_class or "AutoTokenizer").from_pretrained(
            source, trust_remote_code=False
        )


def load_pipeline(folder: Path, settings: ModelSettings, task: str, model_class: str) -> Any:
    model = load_model(folder, settings, model_class)
    factory: Any = transformers.pipeline
    with _loading(settings.model):
        if model.main_input_name == "pixel_values":
            readers = {"image_processor": str(folder)}
        else:
            readers = {"tokenizer": load_tokenizer(folder, settings)}
        if model.main_input_name in ("input_features", "input_values"):
            readers["feature_extractor"] = _named("AutoFeatureExtractor").from_pretrained(
                folder, trust_remote_code=False
            )
        return factory(task, model, device=model.device, trust_remote_code=False, **readers)


def longest_input(model: Any, tokenizer: Any) -> int:
    return int(
        min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None) or 2**20)
    )


def _named(class_name: str) -> Any:
    if not hasattr(found := getattr(transformers, class_name, None), "from_pretrained"):
        hint = ", and no longer runs TensorFlow: drop the TF" if class_name.startswith("TF") else ""
        raise ModelError(f"transformers has no class {class_name}{hint}")
    return found


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise ModelError(f"{name} does not load: {last_line(error)}") from error
