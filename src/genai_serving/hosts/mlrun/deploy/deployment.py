"""What a serving function needs in order to start, and to batch, on a cluster."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import mlrun
from kubernetes.utils import parse_quantity
from mlrun.runtimes.mounts import mount_pvc
from mlrun.runtimes.nuclio.function import AsyncSpec
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

from genai_serving.core.errors import ModelError, validated
from genai_serving.core.requests import Json
from genai_serving.core.settings import ModelSettings
from genai_serving.hosts.mlrun.deploy import image, package
from genai_serving.hosts.mlrun.deploy.checks import check_key, check_size
from genai_serving.hosts.mlrun.deploy.graph import steps_of
from genai_serving.hosts.mlrun.runtime import gateway
from genai_serving.hosts.mlrun.runtime.arguments import SETTINGS_BY_CLASS
from genai_serving.hosts.mlrun.runtime.logs import hide_noise
from genai_serving.hosts.mlrun.runtime.replica import DEFAULT_INIT_SECONDS, INIT_SECONDS
from genai_serving.service.policy import MB, Limits

PREINSTALLED = "preinstalled"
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
    allow_unauthenticated: bool = False
    # How long Nuclio's `init_context` waits for the models. Those that take longer load in the background.
    init_seconds: NonNegativeInt = DEFAULT_INIT_SECONDS
    # What pip installs this package from, or `preinstalled`. By default the installed copy is sent along.
    package: str | None = None
    # These run before ours.
    commands: list[str] = []

    @property
    def memory_gb(self) -> float:
        return float(parse_quantity(self.memory)) / 2**30


def make_deployable(function: Any, **options: Any) -> None:
    """Call it once the function has its models. The options are the fields of `Deployment`."""
    hide_noise()
    deployment, spec = validated(Deployment, options, ModelError), function.spec
    spec.image = deployment.image or ("mlrun/mlrun-gpu" if deployment.gpu else spec.image or "mlrun/mlrun")
    spec.graph_initializer = spec.graph_initializer or f"{gateway.__name__}.install"
    if deployment.volume:
        function.apply(mount_pvc(deployment.volume, "genai-serving", _VOLUME))
        function.set_envs(VOLUME_ENVIRONMENT)
    earlier = vars(function).get("deploy")
    function.deploy = _Deployer(function, deployment, getattr(earlier, "commands", []))

    allowed = deployment.model_dump(include={"allow_unauthenticated"}, exclude_unset=True)
    set_policy(function, deployment.limits.model_dump(exclude_unset=True) | allowed)
    spec.parameters[INIT_SECONDS] = deployment.init_seconds
    _set_trigger(function, deployment.limits)
    # The models size their threads and caches by the limits, so the requests must match them.
    function.with_requests(mem=deployment.memory, cpu=deployment.cpu)
    function.with_limits(mem=deployment.memory, cpu=deployment.cpu, gpus=1 if deployment.gpu else None)
    spec.min_replicas, spec.max_replicas = deployment.min_replicas, deployment.max_replicas
    spec.readiness_timeout = deployment.readiness_seconds


def set_policy(function: Any, fields: Json) -> None:
    """As a parameter, since a mock server does not get its function's environment."""
    parameters = function.spec.parameters
    parameters[gateway.POLICY] = parameters.get(gateway.POLICY, {}) | fields


class _Deployer:
    """A function's `deploy`. Only then are its project, its API and its secrets sure to be known."""

    def __init__(self, function: Any, deployment: Deployment, earlier_commands: list[str]) -> None:
        self._function, self._deployment, self.commands = function, deployment, earlier_commands
        self._models = [] if deployment.volume else _hub_models(function.spec.graph)
        self._set_commands(project := _project_of(function))
        if package.has_api() and not deployment.package:
            # A workflow deploys the saved function from another process.
            with suppress(mlrun.errors.MLRunHTTPError):
                package.upload(project)

    def __call__(self, project: str = "", *arguments: Any, **options: Any) -> Any:
        function, name = self._function, project or _project_of(self._function)
        self._set_commands(name)
        check_size(function)
        if package.has_api():
            check_key(function, name)
            if not self._deployment.package:
                package.upload(name)
        return type(function).deploy(function, project, *arguments, **options)

    def _set_commands(self, project: str) -> None:
        deployment, build = self._deployment, self._function.spec.build
        commands, models = list(deployment.commands), self._models
        if deployment.package != PREINSTALLED:
            commands += image.install_commands(gpu=deployment.gpu)
        if not deployment.package:
            commands.append(package.fetch_command(project))
            models = [] if package.is_fetched_at_start() else models
        elif deployment.package != PREINSTALLED:
            commands.append(image.pip_install("--no-deps", "--", deployment.package))
        commands += [image.bundle_command(model, deployment.memory_gb) for model in models]
        # Ours from before are replaced where they stand, and the user's own are kept.
        present = build.commands or []
        place = next((index for index, each in enumerate(present) if each in self.commands), len(present))
        build.commands = (
            present[:place] + commands + [each for each in present[place:] if each not in self.commands]
        )
        self.commands = commands


def _project_of(function: Any) -> str:
    return str(function.metadata.project or mlrun.mlconf.active_project)


def _set_trigger(function: Any, limits: Limits) -> None:
    # Every worker would hold its own copy of the models, and see only its own requests.
    function.with_http(
        workers=1,
        async_spec=AsyncSpec(),
        gateway_timeout=600,
        annotations={"nginx.ingress.kubernetes.io/proxy-body-size": str(limits.body_bytes)},
        extra_attributes={"streamingFlushPeriod": "10ms", "maxRequestBodySize": limits.body_bytes},
    )
    function.spec.config["spec.triggers.http"]["workerTerminationTimeout"] = (
        f"{math.ceil(limits.max_seconds)}s"
    )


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
