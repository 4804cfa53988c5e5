"""The types of the fields that request bodies share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt


def only(*neutral: object) -> AfterValidator:
    """For an option that is not implemented: accept the values with which it does nothing."""

    def check(value: object) -> object:
        if value not in neutral:
            raise ValueError(f"only {neutral[0]!r} is supported")
        return value

    return AfterValidator(check)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# A constraint makes pydantic check the encoding: JSON can spell lone surrogates, which no tokenizer takes.
ValidText = Annotated[str, Field(min_length=0)]
Temperature = Annotated[float, Field(ge=0, le=100)]
TopK = Annotated[int, Field(ge=-1), AfterValidator(lambda top_k: max(top_k, 0))]
TopP = Annotated[float, Field(ge=0, le=1)]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]
# The tokenizers library overflows on a larger one.
TokenCount = Annotated[int, Field(ge=1, lt=2**31)]
Stops = Annotated[
    list[ValidText],
    Field(fail_fast=True),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    AfterValidator(lambda stops: list(filter(None, stops))),
]


Tokens = Annotated[list[StrictInt], Field(fail_fast=True)]


def _as_batch(value: Any) -> Any:
    is_one = isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], int))
    return [value] if is_one else value


# A string, token ids, or a list of either.
TextsOrTokens = Annotated[
    list[ValidText] | list[Tokens],
    Field(min_length=1),
    BeforeValidator(_as_batch, json_schema_input_type=str | list[str] | list[int] | list[list[int]]),
]
