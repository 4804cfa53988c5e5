"""An `LLModel` that keeps a request's options, an upstream's statuses and a prompt's every field."""

import inspect
import string
from functools import cached_property, partial
from typing import Any

import mlrun
from mlrun.serving import GraphServer
from mlrun.serving.states import LLModel
from mlrun.utils.helpers import get_data_from_path, set_data_by_path

from genai_serving.backends.base import Backend
from genai_serving.backends.loading import load_backend
from genai_serving.backends.remote import RemoteBackend
from genai_serving.backends.remote_events import finish_reason
from genai_serving.core.errors import InvalidRequestError, ModelError
from genai_serving.core.requests import Json
from genai_serving.core.settings import HUB_SCHEME, PROFILE_SCHEME, REMOTE_SCHEME, ModelSettings
from genai_serving.core.spelling import Spelling
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.runtime import gateway
from genai_serving.hosts.mlrun.runtime.errands.relay import OPTIONS, RelayErrand, replies_of
from genai_serving.hosts.mlrun.runtime.errands.remote_prompts import CHAT
from genai_serving.hosts.mlrun.runtime.passage import Passage, admission, wait_for
from genai_serving.hosts.mlrun.runtime.place import Hosted, overrides
from genai_serving.hosts.mlrun.runtime.profiles import Provider, provider_of
from genai_serving.hosts.mlrun.runtime.runner_step import as_body, run_errand
from genai_serving.protocols.bodies import read_json
from genai_serving.protocols.openai.chat import ChatBody
from genai_serving.protocols.wire import as_serving_error
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

# A graph's own data can resemble a short name by chance.
_SPELLING = Spelling(
    name for name in ChatBody.field_names() & OPTIONS if "_" in name or name == "temperature"
)


class RemoteModel(LLModel, Hosted):  # type: ignore[misc]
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
        mlrun_compat.load_artifacts(self)
        prompt = self.invocation_artifact
        self._template = prompt.read_prompt() if prompt else None
        self._config = dict((prompt and prompt.spec.invocation_config) or {})
        self._legend = {
            name: entry.get("field") or name
            for name, entry in ((prompt and prompt.spec.prompt_legend) or {}).items()
        }
        if server := _starting_server():
            self.secrets, front = mlrun_compat.secrets_of(server), gateway.install(server)
            front.replica.load(partial(self._serve, front.service))

    @cached_property
    def served(self) -> Model:  # type: ignore[override]
        """For a process of its own, where no function has started it."""
        return Service().new_model(self.name, self.backend)

    def _serve(self, service: Service) -> None:
        self.served = service.new_model(self.name, self.backend)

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

    def __getstate__(self) -> Json:
        """A dedicated process makes its own backend."""
        return {
            name: value for name, value in vars(self).items() if name not in ("backend", "served", "place")
        }

    def is_streaming(self) -> bool:
        return False

    def run(self, body: Any, path: str, origin_name: str | None = None) -> Any:
        try:
            return self.predict(body)
        except Exception as failure:
            return as_body(failure)

    async def run_async(self, body: Any, path: str, origin_name: str | None = None) -> Any:
        try:
            return await self.predict_async(body)
        except Exception as failure:
            return as_body(failure)

    def predict(self, body: Any, **_: Any) -> Json:
        return wait_for(self.predict_async(body))

    async def predict_async(self, body: Any, **_: Any) -> Json:
        try:
            if not (passage := Passage.of()):
                return await self._infer(body)
            if self.place and isinstance(passage.errand_at(self.place), RelayErrand):
                return await passage.call(run_errand(passage, self.place, self.served, body))
            passage.has_text = True
            return await passage.call(self._infer(body))
        except Exception as failure:
            raise as_serving_error(failure) from None

    def reads_requests(self) -> bool:
        return self.reads_answers()

    def reads_answers(self) -> bool:
        return overrides(self, RemoteModel, "run", "run_async", "predict", "predict_async")

    async def _infer(self, body: Any) -> Json:
        chat = self.chat_body(body := read_json(body))
        if chat.get("stream") or chat.get("n", 1) != 1:
            raise InvalidRequestError("stream and n: not supported here, where there is one whole answer")
        with admission(self.served, body) as model:
            (reply,) = [each async for each in replies_of(model, CHAT, chat)]
        finish_reason(reply["choices"][0])  # the output has no place to say that it was broken off
        message = reply["choices"][0]["message"]
        output = {"answer": message.get("refusal") or message.get("content"), "usage": reply.get("usage")}
        optional = {
            "reasoning": message.get("reasoning") or message.get("reasoning_content"),
            "tool_calls": message.get("tool_calls"),
        }
        output |= {name: value for name, value in optional.items() if value}
        set_data_by_path(mlrun_compat.paths_of(self)[1], body, output)
        return dict(body)

    def chat_body(self, body: Json) -> Json:
        """The chat completion that an `infer` body asks for."""
        fields = read_json(get_data_from_path(mlrun_compat.paths_of(self)[0], body))
        placeholders = self._placeholders()
        free = fields.keys() - placeholders.keys() - set(placeholders.values())
        for name in free - OPTIONS:
            if meant := _SPELLING.meant_by(str(name)):
                raise InvalidRequestError(f"{name}: not supported; did you mean {meant}?")
        options = {name: fields[name] for name in free & OPTIONS}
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


def _starting_server() -> Any:
    """MLRun gives a model of a `ModelRunnerStep` no context, but its server is among `init`'s callers."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), GraphServer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]
