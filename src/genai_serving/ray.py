"""Replicas on Ray Serve."""

from typing import Any

import ray
from ray import serve

from genai_serving.core.settings import ModelSettings, named_model
from genai_serving.hosts.asgi import App
from genai_serving.service.policy import Policy
from genai_serving.service.registry import Service
from genai_serving.system.logs import show_log


def application(
    model: str,
    *,
    name: str | None = None,
    replicas: int | tuple[int, int] = 1,
    cpus: float = 1,
    gpus: float = 0,
    deployment: dict[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """For `serve.run`. `replicas` is a number, or the least and the most to scale between.

    `cpus` and `gpus` are for each replica, and `deployment` holds further arguments of `serve.deployment`.
    """
    policy = Policy.take_from(settings)
    policy.check_exposure("Ray Serve", "give api_key, or allow_unauthenticated=True")
    models = named_model(model, name, settings)
    (batch,) = (each.max_batch for each in models.values())
    scale: dict[str, Any] = {"num_replicas": replicas}
    if not isinstance(replicas, int):
        least, most = replicas
        scale = {
            "autoscaling_config": {
                "min_replicas": least,
                "max_replicas": most,
                "target_ongoing_requests": batch / 2,
            }
        }
    options = {
        # Ray's own queue has no end. With this much room, ours fills first, and refuses.
        "max_ongoing_requests": 2 * policy.max_queue,
        "logging_config": {"enable_access_log": False},  # each request has our own line
        "graceful_shutdown_timeout_s": policy.max_seconds,
        "ray_actor_options": {"num_cpus": cpus, "num_gpus": gpus},
    }
    define: Any = serve.deployment(name="genai-serving", **options | scale | (deployment or {}))
    return define(serve.ingress()(_Replica)).bind(models, policy)


class _Replica:
    def __init__(self, models: dict[str, ModelSettings], policy: Policy) -> None:
        show_log()
        self._service = Service(policy).load({name: _within_share(each) for name, each in models.items()})

    def check_health(self) -> None:
        self._service.check_health()

    def __serve_build_asgi_app__(self) -> App:
        return App.of(self._service)


def _within_share(settings: ModelSettings) -> ModelSettings:
    """Ray counts a replica's CPUs and GPUs, but does not keep it to them."""
    if settings.is_remote:
        return settings
    share = ray.get_runtime_context().get_assigned_resources()
    on_cpu = {"device": "cpu"} if settings.device == "auto" and not share.get("GPU") else {}
    threads = {"threads": settings.threads or max(1, int(share.get("CPU", 1)))}
    takes_its_share = share.get("GPU") and "gpu_share" not in settings.model_fields_set
    of_gpu = {"gpu_share": 0.8 * min(1, share["GPU"])} if takes_its_share else {}
    return settings.model_copy(update=threads | on_cpu | of_gpu)
