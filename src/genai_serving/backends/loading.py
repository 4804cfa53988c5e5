"""The kind of backend that a model's settings and files call for."""

from genai_serving.backends.base import Backend
from genai_serving.core.settings import ModelSettings
from genai_serving.prepare.bundle import bundled
from genai_serving.prepare.cache import locate
from genai_serving.system import extras


def load_backend(settings: ModelSettings) -> Backend:
    """Each kind imports its own libraries, which are slow to load and may not be installed."""
    if settings.is_remote:
        from genai_serving.backends.remote import RemoteBackend

        return RemoteBackend(settings)

    source, task = locate(settings, bundled(settings))
    if not task:
        from genai_serving.backends.onnx import OnnxBackend

        return OnnxBackend(settings, source)

    extras.require("torch", task)
    from genai_serving.backends.causal import CausalBackend
    from genai_serving.backends.embedding import EmbeddingBackend
    from genai_serving.backends.pipeline import PipelineBackend

    settings = settings.model_copy(update={"task": settings.task or task})
    if task == "text-generation":
        return CausalBackend(settings, source)
    return (
        EmbeddingBackend(settings, source) if task == "embedding" else PipelineBackend(settings, source, task)
    )
