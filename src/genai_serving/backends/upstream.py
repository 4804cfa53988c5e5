"""The client of a remote model's server, and that server's failures as ours."""

import os
from collections.abc import Callable
from urllib.parse import parse_qsl

import openai

from genai_serving.core.errors import NO_RETRY, UpstreamError

Secrets = Callable[[str], object]

_OPENAI = "OPENAI"
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")


def connect(prefix: str, secrets: Secrets) -> openai.AsyncOpenAI:
    """It sends only what the secrets with this prefix hold, and only to the server that they name."""

    def secret(name: str) -> str:
        return str(secrets(f"{prefix}_{name}") or "").strip()  # one made from a file ends in a newline

    for name in ("API_KEY",) if prefix == _OPENAI else ("API_KEY", "BASE_URL"):
        if not secret(name):
            raise _not_set_up(f"this model needs the MLRun secret or environment variable {prefix}_{name}")
    try:
        # The caller gets the status, and its own client decides whether to try again.
        timeout, retries = float(secret("TIMEOUT") or 600), int(secret("MAX_RETRIES") or 0)
    except ValueError:
        raise _not_set_up(f"{prefix}_TIMEOUT and {prefix}_MAX_RETRIES should be numbers") from None

    # The client adds headers of its own from OpenAI's variables, which are not for other providers.
    custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines() if prefix != _OPENAI else []
    headers: dict[str, str | openai.Omit] = {line.partition(":")[0].strip(): openai.omit for line in custom}
    headers |= {"Authorization": f"Bearer {secret('API_KEY')}"} if custom else {}
    base_url, _, query = (secret("BASE_URL") or "https://api.openai.com/v1").partition("?")
    client = openai.AsyncOpenAI(
        api_key=secret("API_KEY"),
        base_url=base_url,
        default_query=dict(parse_qsl(query, keep_blank_values=True)),
        default_headers=headers,  # type: ignore[arg-type]
        timeout=timeout,
        max_retries=retries,
        # The client's own would try to close itself on some later event loop, and log the failure.
        http_client=openai.DefaultAsyncHttpxClient(),
    )
    client.organization, client.project = secret("ORG_ID") or None, secret("PROJECT_ID") or None
    return client


def as_ours(error: openai.APIError, key: str) -> UpstreamError:
    if isinstance(error, openai.APITimeoutError):
        return UpstreamError("the remote model timed out", status=504)
    if isinstance(error, openai.APIConnectionError):
        return UpstreamError("the remote model cannot be reached, or broke off")
    message = error.body.get("message") if isinstance(error.body, dict) else None
    failure = said(message or error.message, key)
    failure.kind, failure.code = error.type or failure.kind, error.code
    if isinstance(error, openai.APIStatusError):
        headers = error.response.headers
        failure.status = error.status_code
        failure.headers = {name: headers[name] for name in _RETRY_HEADERS if name in headers}
        if failure.status == 401:  # OpenAI's own message quotes both ends of the key
            failure.args = ("the remote model refuses this server's key",)
    return failure


def said(message: object, key: str) -> UpstreamError:
    return UpstreamError(f"the remote model says: {message}".replace(key, "[key]"))


def _not_set_up(message: str) -> UpstreamError:
    return UpstreamError(message, status=503, headers=NO_RETRY)
