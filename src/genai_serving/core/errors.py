"""Errors whose message is meant for the user."""

import re
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

Schema = TypeVar("Schema", bound=BaseModel)

# The OpenAI client would try a 5xx twice more.
NO_RETRY = {"x-should-retry": "false"}
# Listing more would take seconds.
_MOST_FAULTS = 10_000


class ServingError(Exception):
    status = 500
    kind = "server_error"
    code: str | None = None
    headers: Mapping[str, str] = {}

    def __copy__(self) -> Self:
        """A graph's flow copies what it raises, which would call a subclass with its finished message."""
        return self

    def body(self) -> dict[str, Any]:
        """OpenAI's error shape, which every route uses."""
        message = str(self).encode(errors="backslashreplace").decode()  # it may quote a lone surrogate
        return {"error": {"message": message, "type": self.kind, "param": None, "code": self.code}}


class InvalidRequestError(ServingError):
    status = 400
    kind = "invalid_request_error"


class NotFoundError(InvalidRequestError):
    status = 404


class WrongMethodError(InvalidRequestError):
    status = 405

    def __init__(self, path: str, method: str, allowed: list[str]) -> None:
        super().__init__(f"{path} takes {' or '.join(allowed)}, not {method}")
        self.headers = {"allow": ", ".join(allowed)}


class UnauthorisedError(InvalidRequestError):
    status = 401
    code = "invalid_api_key"
    headers = {"www-authenticate": "Bearer"}


class StalledError(InvalidRequestError):
    status = 408


class TooLargeError(InvalidRequestError):
    status = 413


class OverloadedError(ServingError):
    status = 429
    kind = "rate_limit_error"
    headers = {"retry-after": "1"}


class UnknownModelError(NotFoundError):
    code = "model_not_found"


class TooLongError(InvalidRequestError):
    code = "context_length_exceeded"


class FormatError(InvalidRequestError):
    def __init__(self, reason: str) -> None:
        cause = re.sub(r"^(at \d+\(\d+\): )+", "", reason).partition("\n")[0]  # a place in our own grammar
        super().__init__(f"the output format cannot be enforced: {cause[:500]}")


class UnfitAnswerError(ServingError):
    """Clients try a 500 again, which is the right thing to do for an answer that was sampled."""

    code = "invalid_output"

    def __init__(self, what: str, fault: str, stop: str | int | None) -> None:
        remedy = (
            "The grammar cannot enforce that, so say it in the prompt, or try again"
            if stop is None
            else "One of the request's stops ended it early: leave that out"
        )
        super().__init__(f"{what} does not fit the format that was asked for: {fault[:500]}. {remedy}")


class UnsupportedError(ServingError):
    """The route exists, but this kind of model cannot serve it."""

    status = 501
    headers = NO_RETRY


class DeadlineError(ServingError):
    status = 504
    headers = NO_RETRY


class ClientLeftError(ServingError):
    status = 499  # nginx's

    def __init__(self) -> None:
        super().__init__("the client has left")


class NotReadyError(ServingError):
    status = 503


class EngineStoppedError(NotReadyError):
    def __init__(self) -> None:
        super().__init__("a model's engine has stopped: restart the server")


class UpstreamError(ServingError):
    """The failure of a remote model, or of a user's step, under its own status."""

    def __init__(self, message: str, status: int = 502, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class ModelError(ServingError):
    """A model cannot be found, prepared or loaded as asked."""


def validated(schema: type[Schema], data: object, error: type[ServingError] = InvalidRequestError) -> Schema:
    """Read `data` as `schema`, or raise `error` naming the fields at fault but not their values."""
    try:
        return schema.model_validate(data)
    except ValidationError as invalid:
        if invalid.error_count() > _MOST_FAULTS:
            raise error(f"body: {invalid.error_count()} fields are invalid or not supported") from None
        raise error("; ".join(_describe(fault) for fault in invalid.errors()[:5])) from None


def last_line(error: object) -> str:
    """The line of a library's long complaint that names the cause."""
    return str(error).strip().rpartition("\n")[2]


def _describe(fault: Mapping[str, Any]) -> str:
    reasons = {"extra_forbidden": "not supported", "model_type": "should be a JSON object"}
    # pydantic names the members of a union after their types, which mean nothing to the caller.
    path = [*fault["loc"], *([fault["ctx"]["field"]] if fault["type"] == "field" else [])]
    field = ".".join(str(part) for part in path if "[" not in str(part)) or "body"
    return f"{field}: {reasons.get(fault['type'], fault['msg'].removeprefix('Value error, '))}"
