"""Health, and what is served. A host answers only once its models have loaded."""

from genai_serving import __version__
from genai_serving.protocols.v2.infer import TEXT_INPUT, TEXT_OUTPUT
from genai_serving.protocols.wire import Reply
from genai_serving.service.model import Model
from genai_serving.service.registry import Service


async def health(service: Service) -> Reply:
    """Whether every model can serve."""
    service.check_health()
    return Reply({"status": "ok"})


async def metrics(service: Service) -> Reply:
    """Metrics for Prometheus."""
    return Reply(service.metrics.text())


async def server(service: Service) -> Reply:
    """The server's name and version."""
    return Reply({"name": "genai-serving", "version": __version__, "extensions": ["generate"]})


async def list_models(service: Service) -> Reply:
    """The models' names."""
    return Reply({"models": list(service.models)})


async def ready(model: Model) -> Reply:
    """Whether a model can serve."""
    ready = model.backend.is_alive()
    return Reply({"name": model.name, "ready": ready}, 200 if ready else 503)


async def model(model: Model) -> Reply:
    """A model's inputs and outputs."""
    inputs, outputs = (
        [{"name": name, "datatype": "BYTES", "shape": [-1]}] for name in (TEXT_INPUT, TEXT_OUTPUT)
    )
    platform = model.backend.task or "text-generation"
    return Reply({"name": model.name, "platform": platform, "inputs": inputs, "outputs": outputs})
