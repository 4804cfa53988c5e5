"""The options that the text-generating routes share."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from genai_serving.core.body import Body, OpenBody
from genai_serving.core.fields import Stops, ValidText, only
from genai_serving.core.requests import Constraint, Json, Pattern, Prompt, Request
from genai_serving.core.sampling import IMPLY_SAMPLING, Sampling

Alternatives = Annotated[int, Field(ge=0, le=20)]
_Schema = Annotated[Json, BeforeValidator(lambda text: json.loads(text) if isinstance(text, str) else text)]
_ANY_OBJECT = {"type": "object"}


class NamedSchema(Body):
    name: str = ""
    description: str = ""
    definition: Json = Field(_ANY_OBJECT, alias="schema")
    # A schema is enforced either way.
    strict: bool = False


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError('json_schema and the type "json_schema" go together')
        return self


class StructuredOutputs(Body):
    definition: _Schema | None = Field(None, alias="json")
    regex: ValidText | None = None
    choice: Annotated[list[ValidText], Field(min_length=1)] | None = None
    json_object: bool = False


class StreamOptions(OpenBody):
    known = {}

    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: Annotated[bool, only(False)] = False


class SamplingOptions(Sampling):
    """Those that also have a meaning outside the OpenAI routes."""

    max_tokens: NonNegativeInt | None = None
    min_tokens: NonNegativeInt = 0
    stop: Stops = []
    ignore_eos: bool = False

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        return self.check_limits()

    def check_limits(self) -> Self:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError(f"min_tokens {self.min_tokens} is above max_tokens {self.max_tokens}")
        return self

    def inherit(self, defaults: Json) -> Self:
        """Take a model's own defaults for the options that the request leaves unset."""
        given = self.model_fields_set
        if defaults.get("temperature") == 0 and given & IMPLY_SAMPLING:
            given = given | {"temperature"}  # a greedy default would ignore them
        inherited = {name: value for name, value in defaults.items() if name not in given}
        if "max_tokens" in inherited:
            inherited["max_tokens"] = max(inherited["max_tokens"], self.min_tokens)
        return self.model_copy(update=inherited) if inherited else self

    def request(self, prompt: Prompt, **more: Any) -> Request:
        limits = self.model_dump(include={"max_tokens", "min_tokens", "ignore_eos"})
        return Request(prompt, self.sampling(), stop=tuple(self.stop), **limits, **more)


class Labels(OpenBody):
    """Fields that cannot change an answer."""

    model: ValidText | None = None
    user: Any = None
    safety_identifier: str | None = None
    metadata: Json = {}
    service_tier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: Json = {}
    store: bool = False


class GenerationBody(SamplingOptions, Labels):
    n: PositiveInt = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    stop_token_ids: Annotated[list[int], Field(fail_fast=True)] = []
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    prompt_logprobs: Alternatives | None = None
    return_token_ids: bool | None = None
    return_tokens_as_token_ids: bool = False
    cache_salt: str | None = None

    response_format: ResponseFormat = ResponseFormat()
    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: _Schema | None = None
    guided_regex: ValidText | None = None
    guided_choice: Annotated[list[ValidText], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_format(self) -> Self:
        if len(self._constraints()) > 1:
            raise ValueError("give only one of response_format, structured_outputs and guided_*")
        return self

    def request(self, prompt: Prompt, **more: Any) -> Request:
        return super().request(
            prompt,
            n=self.n,
            stop_tokens=frozenset(self.stop_token_ids),
            include_stop=self.include_stop_str_in_output,
            skip_special_tokens=self.skip_special_tokens,
            constraint=next(iter(self._constraints()), None),
            cache_salt=self.cache_salt,
            **{"prompt_logprobs": self.prompt_logprobs} | more,
        )

    def _constraints(self) -> list[Constraint]:
        form, outputs = self.response_format, self.structured_outputs
        given = [
            *(
                form.json_schema.definition if form.json_schema else None,
                outputs.definition,
                self.guided_json,
            ),
            *(_ANY_OBJECT for wanted in (form.type == "json_object", outputs.json_object) if wanted),
            *(Pattern(regex) for regex in (outputs.regex, self.guided_regex) if regex is not None),
            *(outputs.choice, self.guided_choice),
        ]
        return [constraint for constraint in given if constraint is not None]
