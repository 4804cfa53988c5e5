"""Summarisation and translation, for which transformers no longer has pipelines."""

from pathlib import Path
from typing import Any

from genai_serving.core.errors import ModelError
from genai_serving.core.requests import Json
from genai_serving.core.settings import ModelSettings
from genai_serving.pipelines.loading import load_model, load_tokenizer

_OUTPUT_KEYS = {"summarization": "summary_text", "translation": "translation_text"}
# transformers' own default of 20 tokens would cut most answers short.
_NEW_TOKENS = 256


class TextToTextPipeline:
    def __init__(self, folder: Path, settings: ModelSettings, task: str, model_class: str) -> None:
        self.model, self.tokenizer = (
            load_model(folder, settings, model_class),
            load_tokenizer(folder, settings),
        )
        by_task = getattr(self.model.config, "task_specific_params", None) or {}
        directions = [name for name in by_task if name.startswith("translation")]
        if task == "translation" and directions and settings.task not in directions:
            raise ModelError(f"for {settings.model}, the task must be one of: {', '.join(directions)}")
        self._defaults = dict(by_task.get(settings.task, {}))
        self.prefix = self._defaults.pop("prefix", "")
        self._key = _OUTPUT_KEYS.get(task, "generated_text")

    def __call__(
        self, texts: list[str], batch_size: int, truncation: bool = False, **given: Any
    ) -> list[Any]:
        options = self._defaults | given
        if (
            not options.keys() & {"max_length", "max_new_tokens"}
            and not self.model.generation_config.max_length
        ):
            options["max_new_tokens"] = _NEW_TOKENS
        batch = self.tokenizer(texts, padding=True, truncation=truncation, return_tensors="pt").to(
            self.model.device
        )
        answers = self.tokenizer.batch_decode(
            self.model.generate(**batch, **options), skip_special_tokens=True
        )
        results: list[Json] = [{self._key: answer} for answer in answers]
        each = len(results) // len(texts)
        return (
            results
            if each == 1
            else [results[start : start + each] for start in range(0, len(results), each)]
        )
