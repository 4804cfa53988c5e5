"""Our own steps in the project's flow: dispatch by name, select within the `ModelRunnerStep`, respond."""

import json
from contextlib import suppress
from typing import Any

import storey
from mlrun.serving import ModelRunnerSelector

from genai_serving.core.errors import NotFoundError, ServingError
from genai_serving.hosts.mlrun.compat.mlrun import runner_metadata
from genai_serving.protocols import routes

DISPATCH, LOCAL, REMOTE, RESPOND = "dispatch", "local", "remote", "respond"


class Dispatch(storey.Choice):  # type: ignore[misc]
    def select_outlets(self, event: Any) -> list[str]:
        steps, name = self.context.root.steps, _model_name(event)
        if REMOTE in steps and name in steps[REMOTE].class_args["models"]:
            return [self._towards(REMOTE)]
        if LOCAL in steps and (event.path == "/" or event.path.startswith("/v2/")):
            return [self._towards(LOCAL)]
        raise NotFoundError(f"there is no route {event.path}")

    def _towards(self, branch: str) -> str:
        """The first step of the branch, which may be a user's."""
        steps = self.context.root.steps
        while DISPATCH not in steps[branch].after:
            branch = steps[branch].after[0]
        return branch


class Selector(ModelRunnerSelector):  # type: ignore[misc]
    def select_models(self, event: Any, available_models: list[Any]) -> list[str | None]:
        # Model monitoring fails on a body that has both lists and plain values.
        metadata = runner_metadata(event)
        metadata["inputs"] = {
            k: json.dumps(v) if isinstance(v, list) else v for k, v in metadata["inputs"].items()
        }
        return [_model_name(event)]


class Respond(storey.MapClass):  # type: ignore[misc]
    """Joins the branches. A `ModelRunnerStep` with several models gives the result under its model's name."""

    def do(self, event: Any) -> Any:
        selected = runner_metadata(event).get("selected_models")
        if selected and isinstance(event.body, dict) and list(event.body) == selected:
            event.body = event.body[selected[0]]
        return event


def _model_name(event: Any) -> str | None:
    with suppress(ServingError):
        return routes.find(event.method, event.path)[1]
    return event.body.get("model") if event.path == "/" and isinstance(event.body, dict) else None
