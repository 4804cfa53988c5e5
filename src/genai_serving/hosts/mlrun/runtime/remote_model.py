"""An `LLModel` that keeps a request's options, an upstream's statuses and a prompt's every field."""

import string
from dataclasses import replace
from functools import cached_property
from typing import Any

import mlrun
from mlrun.serving.states import LLModel
from mlrun.utils.helpers import get_data_from_path, set_data_by_path

from genai_serving.backends.base import Backend
from genai_serving.backends.loading import load_backend
from genai_serving.backends.remote import RemoteBackend
from genai_serving.backends.remote_events import finish_reason
from genai_serving.core import known_options
from genai_serving.core.errors import InvalidRequestError, ModelError
from genai_serving.core.requests import Json
from genai_serving.core.settings import HUB_SCHEME, PROFILE_SCHEME, REMOTE_SCHEME, ModelSettings
from genai_serving.core.spelling import Spelling
from genai_serving.hosts import blocking
from genai_serving.hosts.mlrun.runtime.profiles import Provider, provider_of
from genai_serving.protocols import routes
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

CHAT = "/v1/chat/completions"
# Other fields of a body only travel through the graph.
_OPTIONS = {*ChatBody.field_names(), *known_options.GENERATION} - {"model", "messages", "user", "metadata"}
# A graph's own data can resemble a short name by chance.
_SPELLING = Spelling(
    name for name in ChatBody.field_names() & _OPTIONS if "_" in name or name == "temperature"
)


class RemoteModel(LLModel):  # type: ignore[misc]
    """
    :param model_url:     `openai://<model>`, `huggingface://<repo>` or `ds://<profile>/<model>`;
                          by default that of the model artifact
    :param secret_prefix: the secrets are named `<prefix>_API_KEY`, `<prefix>_BASE_URL` and so on
    """

    def __init__(
        self, name: str, model_url: str | None = None, secret_prefix: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(name, **kwargs)
        self.model_url, self.secret_prefix = model_url, secret_prefix
        # Those that the function was given with `with_secrets`.
        self.secrets: Any = None

    def init(self) -> None:
        self._load_artifacts()
        prompt = self.invocation_artifact
        self._template = prompt.read_prompt() if prompt else None
        self._config = dict((prompt and prompt.spec.invocation_config) or {})
        self._legend = {
            name: entry.get("field") or name
            for name, entry in ((prompt and prompt.spec.prompt_legend) or {}).items()
        }
        self.backend  # noqa: B018 (a bad model fails the start, not the first request)

    @cached_property
    def backend(self) -> Backend:
        url, own = self._provider.url, self._provider.secrets
        if url.startswith(HUB_SCHEME):
            if unused := [k for k, v in own.items() if v and k != "HF_DEVICE" and v != "text-generation"]:
                names = ", ".join(name.removeprefix("HF_").lower() for name in unused)
                raise ModelError(f"{names}: not supported in the profile of {self.name}")
            model, device = url.removeprefix(HUB_SCHEME), own.get("HF_DEVICE", "auto")
            return load_backend(ModelSettings(model=model, task="text-generation", device=device))
        if not url.startswith(REMOTE_SCHEME):
            raise ModelError(
                f"{self.name} needs a model URL that starts with {REMOTE_SCHEME} or {HUB_SCHEME}, "
                f"or with {PROFILE_SCHEME} and a profile of either kind"
            )
        if own and self.secret_prefix:
            raise ModelError(f"secret_prefix: not supported for {self.name}, whose profile has its secrets")
        settings = ModelSettings(
            model=url, **({"secret_prefix": self.secret_prefix} if self.secret_prefix else {})
        )
        return RemoteBackend(
            settings,
            lambda key: own.get(key, mlrun.get_secret_or_env(key, self.secrets)),
            self._model_config(),
        )

    @cached_property
    def _provider(self) -> Provider:
        return provider_of(str(self.model_url or getattr(self.model_artifact, "model_url", None)))

    @cached_property
    def served(self) -> Model:
        """The gateway replaces it with the function's, which has the function's limits and metrics."""
        return Service().add(self.name, self.backend)

    def __getstate__(self) -> Json:
        """A dedicated process makes its own backend."""
        return {name: value for name, value in vars(self).items() if name not in ("backend", "served")}

    def is_streaming(self) -> bool:
        return False

    def run(self, body: Any, path: str, origin_name: str | None = None) -> Any:
        return self.predict(body)

    def run_async(self, body: Any, path: str, origin_name: str | None = None) -> Any:
        return self.predict_async(body)

    def predict(self, body: Any, **_: Any) -> Json:
        return blocking.wait_for(self.predict_async(body))

    async def predict_async(self, body: Any, **_: Any) -> Json:
        try:
            body = read_json(body)
            chat = self.chat_body(body)
            if chat.get("stream") or chat.get("n", 1) != 1:
                raise InvalidRequestError("stream and n: not supported here, where there is one whole answer")
            reply = await routes.post(replace(self.served, observer=None), routes.find("POST", CHAT)[0], chat)
            assert isinstance(reply, Reply)
            finish_reason(reply.body["choices"][0])  # the output has no place to say that it was broken off
        except Exception as failure:
            reply = Reply.of(failure)
        if reply.status != 200:
            return {**reply.body, "status": reply.status, "headers": dict(reply.headers)}
        message = reply.body["choices"][0]["message"]
        calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
        set_data_by_path(
            self._result_path,
            body,
            {"answer": message.get("refusal") or message.get("content"), "usage": reply.body.get("usage")}
            | calls,
        )
        return dict(body)

    def chat_body(self, body: Json) -> Json:
        """The chat completion that an `infer` body asks for."""
        fields = read_json(get_data_from_path(self._input_path, body))
        placeholders = self._placeholders()
        free = fields.keys() - placeholders.keys() - set(placeholders.values())
        for name in free - _OPTIONS:
            if meant := _SPELLING.meant_by(str(name)):
                raise InvalidRequestError(f"{name}: not supported; did you mean {meant}?")
        options = {name: fields[name] for name in free & _OPTIONS}
        chat = self._model_config() | self._config | options
        if not self.backend.relays:  # prompt artifacts for these use transformers' names
            chat |= {"max_tokens": chat.pop("max_new_tokens")} if "max_new_tokens" in chat else {}
            chat |= {} if chat.pop("do_sample", True) else {"temperature": 0}
        return chat | {"model": self.name, "messages": self._messages(fields, placeholders)}

    def _messages(self, fields: Json, placeholders: dict[str, str]) -> Any:
        if not self._template:
            if ("messages" in fields) == ("prompt" in fields):
                raise InvalidRequestError(
                    f"{self.name} has no prompt artifact, so give either prompt or messages"
                )
            return fields.get("messages") or [{"role": "user", "content": fields.get("prompt")}]
        values = {name: fields.get(field, fields.get(name)) for name, field in placeholders.items()}
        if missing := [placeholders[name] for name, value in values.items() if value is None]:
            raise InvalidRequestError(f"{', '.join(missing)}: required by the prompt template")
        return [message | {"content": message["content"].format_map(values)} for message in self._template]

    def _placeholders(self) -> dict[str, str]:
        """For each name in the template, the body's field that fills it."""
        parts = (
            part for message in self._template or [] for part in string.Formatter().parse(message["content"])
        )
        names = [name.partition("[")[0].partition(".")[0] for _, name, _, _ in parts if name]
        return {name: self._legend.get(name, name) for name in names}

    def _model_config(self) -> Json:
        return dict(getattr(self.model_artifact, "default_config", None) or {})
