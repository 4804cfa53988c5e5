"""The models in a running graph, and their places in it."""

from collections.abc import Iterator
from typing import Any

from mlrun.serving import ModelRouter, ModelRunnerStep, RouterStep
from mlrun.serving.states import LLModel

from genai_serving.backends.base import Backend
from genai_serving.backends.remote import RemoteBackend
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts.mlrun.compat import mlrun as mlrun_compat
from genai_serving.hosts.mlrun.runtime.place import Hosted, PieceFilter, Place, overrides
from genai_serving.hosts.mlrun.runtime.steps import Dispatch, Respond
from genai_serving.hosts.mlrun.runtime.stream_step import StreamStep
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

# MLRun adds these after a `ModelRunnerStep`, and they lead on only to others of its own.
_RUNNER_HELPERS = ("_unpacker", "_error_raise", "_collector")
_MONITORING = ("background_task_status_step", "filter_none")


class Inventory:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self.steps: dict[str, Any] = (
            {graph.name: graph} if isinstance(graph, RouterStep) else dict(graph.steps.items())
        )
        runners = [name for name, step in self.steps.items() if isinstance(step, ModelRunnerStep)]
        added = {name + ending for name in runners for ending in _RUNNER_HELPERS} | set(_MONITORING)
        # The names of the steps that MLRun has added.
        self.system = {each for name in added & self.steps.keys() for each in {name, *self._after(name)}}
        self.places = [place for step in self.steps.values() for place in self._places_in(step)]
        self.by_name = {place.name: place for place in reversed(self.places)}

    def fill(self, service: Service) -> None:
        """Call it once the models have loaded."""
        for place in self.places:
            if self.by_name[place.name] is place:
                service.models[place.name] = _served(place, service)

    def _places_in(self, holder: Any) -> Iterator[Place]:
        own = mlrun_compat.object_of(holder)
        if isinstance(holder, RouterStep):
            for name, route in holder.routes.items():
                yield self._place(name, mlrun_compat.object_of(route), holder, own, route.handler)
        elif isinstance(holder, ModelRunnerStep):
            for model in holder.async_object.runnables if holder.async_object else ():
                yield self._place(model.name, model, holder)
        elif isinstance(own, Hosted):
            yield self._place(holder.name, own, holder, handler=holder.handler)

    def _place(
        self, name: str, model: Any, holder: Any, router: Any = None, handler: str | None = None
    ) -> Place:
        after = self._after(holder.name)
        before = {each for each in self.steps if holder.name in self._after(each)}
        has_steps_before = any(map(self._is_users, before))
        # A router other than MLRun's own can do anything with a request, and with its answer.
        is_plain = not router or (
            mlrun_compat.picks_one_route(router) and not overrides(router, ModelRouter, "do_event")
        )
        is_hosted = isinstance(model, Hosted)
        reads_requests = (is_hosted and model.reads_requests()) or (
            router and overrides(router, ModelRouter, "preprocess", "parse_event")
        )
        reads_answers = (is_hosted and model.reads_answers()) or (
            router and overrides(router, ModelRouter, "postprocess")
        )
        is_plain = is_plain and handler in (None, "do_event")
        inputs, results = zip(*map(mlrun_compat.paths_of, (router, model)), strict=True)
        has_several = isinstance(holder, ModelRunnerStep) and len(holder.async_object.runnables) > 1
        return Place(
            name,
            model,
            holder,
            infer_path=f"{getattr(router, 'url_prefix', '/v2/models')}/{name}/infer",
            input_path=() if has_steps_before else _keys(*inputs),
            result_path=(name,) * has_several + _keys(*results),
            is_runnable=isinstance(holder, ModelRunnerStep),
            in_line=frozenset(before | after) - {holder.name},
            is_guarded=bool(has_steps_before or reads_requests or not is_plain or _selects(holder)),
            filters=self._filters_after(holder) if is_plain and not reads_answers else None,
            responds=not mlrun_compat.source_of(self._graph)
            or any(getattr(self.steps[each], "responder", False) for each in {holder.name, *after}),
        )

    def _filters_after(self, step: Any) -> tuple[PieceFilter, ...] | None:
        following = [name for name in step.next or () if name not in self.system]
        if not following:
            return ()
        own = mlrun_compat.object_of(self.steps[following[0]])
        takes_streams = isinstance(own, StreamStep) and not overrides(own, StreamStep, "do")
        is_cycle = step.name in self._after(step.name)
        if len(following) > 1 or is_cycle or not (takes_streams or isinstance(own, Respond)):
            return None
        later = self._filters_after(self.steps[following[0]])
        return None if later is None else (own.stream, *later) if takes_streams else later

    def _after(self, name: str) -> set[str]:
        found, waiting = set[str](), [name]
        while waiting:
            new = set(self.steps[waiting.pop()].next or ()) - found
            found |= new
            waiting += new
        return found

    def _is_users(self, name: str) -> bool:
        return name not in self.system and not isinstance(mlrun_compat.object_of(self.steps[name]), Dispatch)


def stock_provider(model: Any) -> Any:
    """That of MLRun's own `LLModel` on OpenAI, which we can stand in for. A subclass has code of its own."""
    provider = model.model_provider if type(model) is LLModel else None
    return provider if provider and provider.kind == "openai" else None


def _selects(holder: Any) -> bool:
    """Whether a user's selector reads the requests."""
    if not isinstance(holder, ModelRunnerStep):
        return False
    module = type(holder.async_object.model_runner_selector).__module__
    return not module.startswith(("genai_serving.", "mlrun.")) or bool(
        holder.class_args.get("model_selector")
    )


def _served(place: Place, service: Service) -> Model:
    if isinstance(place.model, Hosted) and hasattr(place.model, "served"):
        return place.model.served
    backend = Backend()
    backend.kind = f"a {type(place.model).__name__}, which answers {place.infer_path}"
    if provider := stock_provider(place.model):
        secrets = mlrun_compat.secret_reader(provider)
        backend = RemoteBackend(ModelSettings(model=provider.url), secrets, provider.default_invoke_kwargs)
    return service.new_model(place.name, backend)


def _keys(*paths: Any) -> tuple[str, ...]:
    return tuple(
        key for path in paths if path for key in (path.split(".") if isinstance(path, str) else path)
    )
