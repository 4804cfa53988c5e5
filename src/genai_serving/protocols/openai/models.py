"""`/v1/models`."""

import time

from genai_serving.core.requests import Json
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model
from genai_serving.service.registry import Service

_STARTED = int(time.time())


async def list_models(service: Service) -> Reply:
    """The models."""
    return Reply({"object": "list", "data": list(map(_entry, service.models.values()))})


async def retrieve(model: Model) -> Reply:
    """One model."""
    return Reply(_entry(model))


def _entry(model: Model) -> Json:
    entry = {"id": model.name, "object": "model", "created": _STARTED, "owned_by": "genai-serving"}
    return entry | {"max_model_len": model.backend.context}
