"""How to find, prepare and run a model: the options that every host shares."""

from collections.abc import Set
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from genai_serving.core.errors import ModelError, validated

Precision = Literal["auto", "int4", "int6", "int8", "fp32"]
Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
RunnerChoice = Literal["auto", "native", "batched", "genai"]
ToolCallParser = Literal["hermes", "llama3_json", "mistral", "phi4_mini_json"]
ReasoningParser = Literal["deepseek_r1", "qwen3", "mistral", "none"]

REMOTE_SCHEME = "openai://"
# These two are MLRun's.
HUB_SCHEME, PROFILE_SCHEME = "huggingface://", "ds://"
_DEVICE_NAMES = {"-1": "cpu", "0": "cuda", "cuda:0": "cuda", "gpu": "cuda"}


class _Settings(BaseModel):
    """A field's description is its help on the command line."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Origin(_Settings):
    """What decides the files of a prepared model."""

    model: str
    task: str | None = Field(None, description="Serve a Hugging Face pipeline, such as text-classification.")
    subfolder: str | None = Field(None, description="The model's folder in MODEL. Default: by the device.")
    revision: str | None = Field(None, description="A branch, tag or commit of the repo.")
    precision: Precision = Field("auto", description="auto takes int6 or int8, by the quality gate.")
    device: DeviceChoice = Field(
        "auto", description="auto takes a GPU if there is one that the model can use."
    )
    runner: RunnerChoice = Field(
        "auto",
        description="native is our CPU kernels, batched is ONNX Runtime, and genai does not batch.",
    )
    memory_gb: float | None = Field(
        None, gt=0, description="The memory that precision auto chooses for. Default: this process's limit."
    )

    @field_validator("device", mode="before")
    @classmethod
    def _other_names(cls, device: Any) -> str:
        name = str(device).strip().lower()
        return _DEVICE_NAMES.get(name, name)


class Resources(_Settings):
    """What a loaded model may use."""

    threads: int | None = Field(None, gt=0, description="Default: the cores that this process may use.")
    max_batch: int = Field(32, gt=0, description="The most sequences or inputs that run at once.")
    max_context: int | None = Field(None, gt=0, description="A shorter context than the model's, in tokens.")
    kv_cache_gb: float | None = Field(
        None, gt=0, description="The KV cache's budget. Default: by free memory."
    )
    gpu_share: float = Field(
        0.4, gt=0, le=0.95, description="The share of a GPU's free memory that the KV cache takes by default."
    )


class ChatSettings(_Settings):
    """How a language model reads and writes."""

    chat_template: str | None = Field(None, description="A string with {prompt}, or Jinja.")
    tool_call_parser: ToolCallParser | None = Field(None, description="Default: by the chat template.")
    enable_auto_tool_choice: bool = Field(True, description="Let the model decide whether to call a tool.")
    reasoning_parser: ReasoningParser | None = Field(None, description="Default: by the chat template.")
    generation_config: bool = Field(
        True, description="The OpenAI routes take their defaults from the model's generation_config.json."
    )
    return_token_ids: bool = Field(False, description="The default of that request option.")
    max_compile_seconds: float = Field(
        10, gt=0, description="The longest wait to compile an output format, or to check an answer by it."
    )


class InputSettings(_Settings):
    max_image_pixels: int = Field(64_000_000, gt=0, le=170_000_000, description="The largest image.")
    max_audio_seconds: float = Field(3600, gt=0, description="The longest recording.")
    truncate_prompt_tokens: int | None = Field(
        None, ge=-1, description="An embedding model cuts inputs to this many tokens; -1 for as many as fit."
    )


class ModelSettings(InputSettings, ChatSettings, Resources, Origin):
    tokenizer: str | None = Field(None, description="A repo or folder. Default: the model's own.")
    model_class: str | None = Field(
        None, description="A pipeline's class in transformers. Default: by the task."
    )
    tokenizer_class: str | None = Field(None, description="A pipeline's tokenizer class in transformers.")
    secret_prefix: str = Field(
        "OPENAI", description="A remote model reads PREFIX_API_KEY and PREFIX_BASE_URL."
    )

    @property
    def is_remote(self) -> bool:
        return self.model.startswith(REMOTE_SCHEME)

    @property
    def other_tokenizer(self) -> str | None:
        return None if self.tokenizer == self.model else self.tokenizer

    def allow_only(self, names: Set[str], kind: str) -> None:
        if others := self.model_dump(exclude_defaults=True).keys() - names - {"model"}:
            raise ModelError(f"{', '.join(sorted(others))}: not supported for {kind}")


def named_model(model: str, name: str | None, settings: dict[str, Any]) -> dict[str, ModelSettings]:
    return {
        name or Path(model).absolute().name: validated(
            ModelSettings, {"model": str(model)} | settings, ModelError
        )
    }
