"""What becomes of the fields of a request that its class does not declare."""

import logging
from functools import cache
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from genai_serving.core import known_options
from genai_serving.core.spelling import Spelling

log = logging.getLogger(__name__)

# A slip in one of these costs nothing, and other clients' fields resemble them.
_LABELS = {"id", "index", "metadata", "model", "parsed", "prediction", "store", "type", "user"}
_PLAIN_WORD = 7
_MOST_LOGGED = 16
_logged: set[str] = set()


class Body(BaseModel):
    """Refuses unknown fields by name, and takes null for unset."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # From another server's name for a field to ours.
    synonyms: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _sort_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data, own = {name: value for name, value in data.items() if value is not None}, cls.field_names()
        for name in [name for name in data if name not in own]:
            if ours := cls.synonyms.get(name):
                if data.setdefault(ours, value := data.pop(name)) != value:
                    raise _refusal(name, f"differs from {ours}, which is the same option")
            elif cls._passes_over(str(name), data):
                del data[name]
        return data

    @classmethod
    @cache
    def field_names(cls) -> frozenset[str]:
        """As requests spell them."""
        aliases = (field.validation_alias or name for name, field in cls.model_fields.items())
        choices = (alias.choices if isinstance(alias, AliasChoices) else [alias] for alias in aliases)
        return frozenset(str(name) for names in choices for name in names)

    @classmethod
    def _passes_over(cls, name: str, data: dict[str, Any]) -> bool:
        cls._check_spelling(name, data)
        return False

    @classmethod
    def _check_spelling(cls, name: str, data: dict[str, Any]) -> None:
        meant = cls._spelling().meant_by(name)
        if meant and not (meant in data and len(meant) <= _PLAIN_WORD):  # as `context` beside `content`
            raise _refusal(name, f"not supported; did you mean {meant}?")

    @classmethod
    @cache
    def _spelling(cls) -> Spelling:
        return Spelling(cls.field_names() - _LABELS)


class OpenBody(Body):
    """Accepts what a client adds for its own bookkeeping: any field but a known option or a misspelling."""

    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    known: ClassVar[known_options.Options] = known_options.REQUEST

    @classmethod
    def _passes_over(cls, name: str, data: dict[str, Any]) -> bool:
        if name in cls.known:
            return data[name] in cls.known[name]
        cls._check_spelling(name, data)
        if len(_logged) < _MOST_LOGGED and (shown := ascii(name[:60])) not in _logged:
            _logged.add(shown)
            log.info("Requests have the unknown field %s, which is passed over", shown)
        return True


def _refusal(name: str, reason: str) -> PydanticCustomError:
    return PydanticCustomError("field", reason, {"field": name.encode(errors="replace").decode()})
