"""How to find, prepare and run a model: the options that every host shares."""

from collections.abc import Set
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from genai_serving.errors import ModelError

Precision = Literal["auto", "int4", "int8", "fp32"]
Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
RunnerChoice = Literal["auto", "genai"]
ToolCallParser = Literal["hermes", "llama3_json", "mistral", "phi4_mini_json"]
ReasoningParser = Literal["deepseek_r1", "qwen3", "mistral", "none"]

REMOTE_SCHEME = "openai://"


class Resources(BaseModel):
    """What a loaded model may use. `None` is worked out from the machine."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    threads: PositiveInt | None = None
    max_batch: PositiveInt = 32
    max_context: PositiveInt | None = None
    kv_cache_gb: PositiveFloat | None = None


class ChatSettings(BaseModel):
    """How a language model reads and writes. `None` is worked out from its template."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    chat_template: str | None = None
    tool_call_parser: ToolCallParser | None = None
    enable_auto_tool_choice: bool = True
    reasoning_parser: ReasoningParser | None = None
    return_token_ids: bool = False


class Origin(BaseModel):
    """What decides the files of a prepared model."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    subfolder: str | None = None
    revision: str | None = None
    task: str | None = None
    precision: Precision = "auto"
    device: DeviceChoice = "auto"
    runner: RunnerChoice = "auto"


class ModelSettings(Origin, Resources, ChatSettings):
    tokenizer: str | None = None
    model_class: str | None = None
    tokenizer_class: str | None = None
    # A remote model's secrets are named <prefix>_API_KEY, <prefix>_BASE_URL and so on.
    secret_prefix: str = "OPENAI"

    @property
    def is_remote(self) -> bool:
        return self.model.startswith(REMOTE_SCHEME)

    def allow_only(self, names: Set[str], kind: str) -> None:
        if others := self.model_dump(exclude_defaults=True).keys() - names - {"model"}:
            raise ModelError(f"{', '.join(sorted(others))}: not supported for {kind}")
