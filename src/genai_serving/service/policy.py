"""Who may call a server, and how much one request may ask of it."""

import hmac
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_json

from genai_serving.core.errors import (
    InvalidRequestError,
    ModelError,
    TooLargeError,
    UnauthorisedError,
    validated,
)
from genai_serving.core.requests import Chat, Prompt, Request, texts_of

MB = 2**20


def variable(name: str) -> str:
    return f"GENAI_SERVING_{name.upper()}"


class Limits(BaseModel):
    """A field's description is its help on the command line."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    max_body_mb: float = Field(32, gt=0, description="The largest request body, in MiB.")
    max_text_chars: int = Field(4_000_000, gt=0, description="The most text in a request to a text model.")
    max_prompt_bytes: int = Field(2_000_000, gt=0, description="The most text in one prompt, in UTF-8.")
    max_messages: int = Field(8192, gt=0, description="The most chat messages in a request.")
    max_prompt_logprobs: int = Field(
        1_000_000, gt=0, description="The most log-probabilities of prompts in a request's reply."
    )
    max_values: int = Field(1_000_000, gt=0, description="The most JSON values in a request.")
    max_objects: int = Field(50_000, gt=0, description="The most JSON objects in a request.")
    max_depth: int = Field(64, gt=0, le=200, description="The deepest nesting of JSON in a request.")
    max_inputs: int = Field(2048, gt=0, description="The most inputs in a request, times its choices.")
    max_n: int = Field(128, gt=0, description="The most choices for one prompt.")
    max_stops: int = Field(128, gt=0, description="The most stop strings.")
    max_stop_chars: int = Field(1024, gt=0, description="The longest stop string.")
    max_schema_chars: int = Field(
        500_000, gt=0, description="The size of a request's tools and output format."
    )
    max_queue: int = Field(256, gt=0, description="The most requests that one model runs or keeps waiting.")
    max_seconds: float = Field(1800, gt=0, description="The deadline of a request.")

    @property
    def body_bytes(self) -> int:
        return int(self.max_body_mb * MB)

    def check(self, name: str, amount: int, unit: str) -> None:
        if amount > (limit := getattr(self, name)):
            raise InvalidRequestError(f"the request has {amount} {unit}: {name} is {limit}")

    def check_size(self, body_bytes: int) -> None:
        if body_bytes > self.body_bytes:
            raise TooLargeError(f"the body is too large: max_body_mb is {self.max_body_mb:g}")

    def check_prompt(self, prompt: Prompt) -> None:
        if not isinstance(prompt, list):
            size = sum(len(text.encode(errors="replace")) for text in texts_of(prompt))
            self.check("max_prompt_bytes", size, "bytes of text in one prompt")

    def check_request(self, request: Request) -> None:
        self.check_prompt(request.prompt)
        self.check("max_n", request.n, "choices")
        self.check("max_stops", len(request.stop), "stop strings")
        self.check("max_stop_chars", max(map(len, request.stop), default=0), "characters in a stop string")
        tools = request.prompt.tools if isinstance(request.prompt, Chat) else ()
        try:
            schemas = to_json([request.constraint, tools])
        except ValueError:
            raise InvalidRequestError("a tool or the output format has text that is not Unicode") from None
        self.check("max_schema_chars", len(schemas), "characters of tools and output format")


class Policy(Limits):
    api_key: str | None = Field(None, repr=False, description="Every route but health then needs this key.")
    allow_unauthenticated: bool = Field(False, description="Listen beyond loopback with no API key.")

    @field_validator("api_key")
    @classmethod
    def _is_a_key(cls, key: str | None) -> str | None:
        """Stripped, since a secret that was made from a file ends in a newline."""
        if key is not None and not (key.strip() and key.isascii()):
            raise ValueError("should be ASCII text, and not empty")
        return key and key.strip()

    @classmethod
    def take_from(
        cls, settings: dict[str, Any], lookup: Callable[[str], str | None] = os.environ.get
    ) -> Self:
        """Removes its own fields from `settings`. The others come from their variables, if those are set."""
        given = {name: settings.pop(name, None) for name in cls.model_fields}
        found = {name: lookup(variable(name)) if value is None else value for name, value in given.items()}
        return validated(cls, {name: value for name, value in found.items() if value is not None}, ModelError)

    def check_exposure(self, place: str, remedy: str) -> None:
        """For a server that others can reach."""
        if not (self.api_key or self.allow_unauthenticated):
            raise ModelError(f"anyone who reaches {place} could use the models: {remedy}")

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self.api_key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = headers.get("x-api-key") or (token if scheme.lower() == "bearer" else "")
        if not hmac.compare_digest(offered.strip().encode(errors="replace"), self.api_key.encode()):
            raise UnauthorisedError("give this server's API key, as `Authorization: Bearer <key>`")
