"""What a serving function needs in order to start, and to batch, on a cluster."""

import re
from pathlib import Path
from typing import Annotated, Any

from mlrun.runtimes.mounts import mount_pvc
from mlrun.runtimes.nuclio.function import AsyncSpec
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from genai_serving.core.errors import ModelError, validated
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts.mlrun.deploy import image
from genai_serving.hosts.mlrun.deploy.graph import steps_of
from genai_serving.hosts.mlrun.runtime import gateway
from genai_serving.hosts.mlrun.runtime.arguments import SETTINGS_BY_CLASS
from genai_serving.hosts.mlrun.runtime.inventory import LIMITS
from genai_serving.hosts.mlrun.runtime.logs import hide_noise
from genai_serving.service.policy import MB, Limits

_VOLUME = "/mnt/genai-serving"
VOLUME_ENVIRONMENT = {"HF_HUB_CACHE": f"{_VOLUME}/hub", "GENAI_SERVING_CACHE": f"{_VOLUME}/cache"}


def _cores(cpu: Any) -> Any:
    thousandths = re.fullmatch(r"(\d+) ?m", str(cpu).strip())
    return int(thousandths[1]) / 1000 if thousandths else cpu


def _quantity(memory: Any) -> str:
    """As Kubernetes spells it, for which `10GB` is an error and `512m` is half a byte."""
    if sized := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B?", text := str(memory).strip().upper()):
        return sized[1] + (f"{sized[2]}i" if sized[3] else sized[2].replace("K", "k"))
    if text.isdecimal() and int(text) >= MB:
        return text
    raise ValueError("should be a size with its unit, such as 10Gi")


class Deployment(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gpu: bool = False
    image: str | None = None
    # A persistent volume claim. With one, models are prepared at the first start and not in the image.
    volume: str | None = None
    cpu: Annotated[PositiveFloat, BeforeValidator(_cores)] = 4
    memory: Annotated[str, BeforeValidator(_quantity)] = "10Gi"
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 4
    readiness_seconds: PositiveInt = 1800
    limits: Limits = Limits()
    # These run before ours.
    commands: list[str] = []


def make_deployable(function: Any, **options: Any) -> None:
    """Call it once the function has its models. The options are the fields of `Deployment`."""
    hide_noise()
    deployment, spec = validated(Deployment, options, ModelError), function.spec
    spec.image = deployment.image or ("mlrun/mlrun-gpu" if deployment.gpu else spec.image or "mlrun/mlrun")
    spec.graph_initializer = spec.graph_initializer or f"{gateway.__name__}.install"

    commands = [*deployment.commands, *image.install_commands(gpu=deployment.gpu)]
    if deployment.volume:
        function.apply(mount_pvc(deployment.volume, "genai-serving", _VOLUME))
        function.set_envs(VOLUME_ENVIRONMENT)
    else:
        commands += map(image.bundle_command, _hub_models(spec.graph))
    # Those of an earlier call are replaced, and the user's own are kept.
    earlier = getattr(function, "_genai_commands", [])
    spec.build.commands = [
        command for command in spec.build.commands or [] if command not in earlier
    ] + commands
    function._genai_commands = commands

    set_limits(function, deployment.limits)
    # Every worker would hold its own copy of the models, and see only its own requests.
    function.with_http(
        workers=1,
        async_spec=AsyncSpec(),
        gateway_timeout=600,
        extra_attributes={"streamingFlushPeriod": "10ms", "maxRequestBodySize": deployment.limits.body_bytes},
    )
    # The models size their threads and caches by the limits, so the requests must match them.
    function.with_requests(mem=deployment.memory, cpu=deployment.cpu)
    function.with_limits(mem=deployment.memory, cpu=deployment.cpu, gpus=1 if deployment.gpu else None)
    spec.min_replicas, spec.max_replicas = deployment.min_replicas, deployment.max_replicas
    spec.readiness_timeout = deployment.readiness_seconds


def set_limits(function: Any, limits: Limits) -> None:
    """As a parameter, since a mock server does not get its function's environment."""
    parameters = function.spec.parameters
    parameters[LIMITS] = parameters.get(LIMITS, {}) | limits.model_dump(exclude_unset=True)


def _hub_models(graph: Any) -> list[ModelSettings]:
    models = []
    for step in steps_of(graph) if graph else []:
        if settings_of := SETTINGS_BY_CLASS.get(str(getattr(step, "class_name", "")).rpartition(".")[2]):
            models.append(settings_of(step.class_args))
    return [
        each
        for each in models
        if not (each.model.startswith(("store://", ".", "/", "~")) or Path(each.model).exists())
    ]
