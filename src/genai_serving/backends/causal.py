"""A transformers causal language model, on the same engine as an ONNX one."""

from pathlib import Path

from genai_serving.backends.language import LanguageModel
from genai_serving.core.checkpoint import token_ids
from genai_serving.core.settings import ChatSettings, ModelSettings, Resources
from genai_serving.pipelines.loading import SETTINGS, load_pipeline
from genai_serving.runners.torch import runner_for
from genai_serving.system.transformers_compat import generation_defaults
from genai_serving.text.chat import ChatFormat


class CausalBackend(LanguageModel):
    task = "text-generation"

    def __init__(self, settings: ModelSettings, source: Path) -> None:
        settings.allow_only(
            {*SETTINGS, *Resources.model_fields, *ChatSettings.model_fields}, "a text-generation pipeline"
        )
        # The pipeline itself never runs. It is built for the defaults that it would have.
        self.pipe = pipe = load_pipeline(source, settings, "text-generation", "AutoModelForCausalLM")
        own = pipe.model.generation_config.to_diff_dict()
        self.generation_defaults = generation_defaults(pipe) | own
        end_tokens = token_ids(own.get("eos_token_id"), pipe.tokenizer.eos_token_id)
        vocab_size = pipe.model.config.get_text_config().vocab_size
        super().__init__(
            ChatFormat(pipe.tokenizer, settings),
            runner_for(pipe.model, settings),
            vocab_size,
            end_tokens,
            source,
            settings,
        )
