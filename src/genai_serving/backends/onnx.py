"""A prepared language model, on the native runner or on ONNX Runtime."""

import logging
from pathlib import Path

from genai_serving.backends.language import LanguageModel
from genai_serving.core.checkpoint import tokenizer_source
from genai_serving.core.settings import ChatSettings, ModelSettings, Origin, Resources
from genai_serving.prepare.cache import prepared_folder
from genai_serving.prepare.manifest import Manifest, load_runner
from genai_serving.text.chat import ChatFormat, load_tokenizer

log = logging.getLogger(__name__)

SETTINGS = {*Origin.model_fields, *Resources.model_fields, *ChatSettings.model_fields, "tokenizer"} - {"task"}


class OnnxBackend(LanguageModel):
    def __init__(self, settings: ModelSettings, source: Path | None = None) -> None:
        settings.allow_only(SETTINGS, "an ONNX model")
        folder = prepared_folder(settings, source)
        self.manifest = manifest = Manifest.read(folder)
        chat = ChatFormat(load_tokenizer(tokenizer_source(folder, settings.other_tokenizer)), settings)
        runner, model = load_runner(folder, manifest, settings), manifest.architecture
        log.info(
            "Loaded %s in %s on %s, with the %s runner: %s",
            *(settings.model, manifest.precision, manifest.device, manifest.runner, manifest.runner_reason),
        )
        super().__init__(chat, runner, model.vocab_size, model.end_tokens, folder, settings)
