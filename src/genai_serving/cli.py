"""The `genai-serving` command. Heavy imports wait until a command runs, so that `--help` is quick."""

import sys
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer import Argument, Option

from genai_serving.core.errors import ModelError, ServingError, validated
from genai_serving.core.settings import ModelSettings, Origin, named_model
from genai_serving.service.policy import Limits, Policy, variable
from genai_serving.system.logs import show_log

app = typer.Typer(
    help="Serve generative models over MLRun's /v2 API and the OpenAI API.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Command = Callable[..., None]
_MODEL = "A Hugging Face repo or a folder, with a GenAI export, safetensors or a prepared model."
_REMOTE = " Or openai://NAME, for a remote model."
_RUNPOD_VARIABLES = {name: name.upper() for name in ModelSettings.model_fields} | {
    "tokenizer": "HF_TOKENIZER_NAME"
}


def _help(name: str, field: FieldInfo) -> str:
    notes = [f"env var: {variable(name)}"] * (name in Policy.model_fields)
    notes += [f"default: {field.default}"] * (field.default is not None)
    return f"{field.description}  [{'; '.join(notes)}]" if notes else str(field.description)


def _command(
    *schemas: type[BaseModel], variables: dict[str, str] | None = None
) -> Callable[[Command], Command]:
    """Registers a command whose `**settings` are an option for each of the schemas' fields, or None."""

    def register(command: Command) -> Command:
        *parameters, _ = signature(command).parameters.values()
        for name, field in (item for schema in schemas for item in schema.model_fields.items()):
            if not field.is_required():
                option = Option(
                    help=_help(name, field), envvar=(variables or {}).get(name), show_default=False
                )
                # A device has several spellings, which the settings know.
                kind: Any = str if name == "device" else field.annotation
                parameters.append(
                    Parameter(
                        name,
                        Parameter.KEYWORD_ONLY,
                        default=None,
                        annotation=Annotated[kind | None, option],
                    )
                )
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return app.command()(command)

    return register


@_command(ModelSettings, Policy)
def serve(
    model: Annotated[str | None, Argument(help=_MODEL + _REMOTE)] = None,
    project: Annotated[
        Path | None,
        Option(help="Serve this MLRun project's function. MODEL is added, or replaces its namesake."),
    ] = None,
    function: Annotated[str | None, Option(help="The project's serving function, if it has several.")] = None,
    name: Annotated[
        str | None, Option(help="The model's name in requests. Default: MODEL's last part.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
    **settings: Any,
) -> None:
    """Serve a model over HTTP, preparing it first if need be."""
    from genai_serving.hosts import local

    settings = _given(settings)
    flags = {name: settings[name] for name in settings.keys() & Policy.model_fields.keys()}
    policy = Policy.take_from(settings)
    if not model and (not project or name or settings):
        raise ModelError("those options need a MODEL" if project else "give MODEL, or --project")
    if function and not project:
        raise ModelError("--function needs --project")
    models = named_model(model, name, settings) if model else {}
    with local.bind(host, port, policy) as listener:
        if project:
            local.serve_project(project.expanduser(), function, models, Policy(**flags), listener)
        else:
            local.serve_models(models, policy, listener)


@_command(ModelSettings, Limits, variables=_RUNPOD_VARIABLES)
def runpod(
    model: Annotated[str, Argument(help=_MODEL + _REMOTE, envvar="HF_MODEL_NAME")],
    name: Annotated[
        str | None, Option(help="The model's name in requests.", envvar="SERVED_MODEL_NAME")
    ] = None,
    max_concurrency: Annotated[
        int, Option(min=1, help="The most jobs to take at once.", envvar="MAX_CONCURRENCY")
    ] = 64,
    **settings: Any,
) -> None:
    """Run a RunPod serverless worker."""
    from genai_serving.hosts.runpod import work

    policy = Policy.take_from(settings := _given(settings))
    work(named_model(model, name, settings), policy, max_concurrency)


@_command(Origin)
def prepare(
    model: Annotated[str, Argument(help=_MODEL)],
    out: Annotated[Path | None, Option(help="The folder to create.")] = None,
    bundle: Annotated[
        bool,
        Option("--bundle", help="Keep it in this Python environment, for servers with the same settings."),
    ] = False,
    **settings: Any,
) -> None:
    """Write a model that starts quickly, with no network."""
    from genai_serving.prepare.bundle import bundle_model
    from genai_serving.prepare.cache import prepare_into

    if bool(out) == bundle:
        raise ModelError("give either --out or --bundle")
    checked = validated(ModelSettings, {"model": model} | _given(settings), ModelError)
    if out:
        prepare_into(out.expanduser(), checked)
    else:
        bundle_model(checked)


def main() -> None:
    show_log()
    try:
        app()
    except ServingError as error:
        sys.exit(f"error: {error}")


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
