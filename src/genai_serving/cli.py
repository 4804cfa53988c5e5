"""The `genai-serving` command. Heavy imports wait until a command runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from genai_serving.errors import ModelError, ServingError, validated
from genai_serving.progress import show_log
from genai_serving.settings import (
    DeviceChoice,
    ModelSettings,
    Precision,
    ReasoningParser,
    RunnerChoice,
    ToolCallParser,
)

app = typer.Typer(
    help="Serve generative models over MLRun's /v2 API and the OpenAI API.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_MODEL_HELP = "A Hugging Face repo or a folder: a GenAI export, safetensors, or prepared."
Task = Annotated[str | None, Option(help="Serve a Hugging Face pipeline, such as text-classification.")]
Subfolder = Annotated[
    str | None, Option(help="The model's folder in MODEL. Default: the one that fits the device.")
]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of the repo.")]
PrecisionOption = Annotated[Precision, Option(help="auto takes int8 if it passes the quality gate.")]
DeviceOption = Annotated[
    DeviceChoice, Option(help="auto takes a GPU if there is one that the model can use.")
]
RunnerOption = Annotated[
    RunnerChoice, Option(help="genai serves one request at a time, on the unchanged graph.")
]


@app.command()
def serve(
    command: typer.Context,
    model: Annotated[
        str | None, Argument(help=_MODEL_HELP + " Or openai://NAME, for a remote model.")
    ] = None,
    project: Annotated[
        Path | None,
        Option(help="Serve this MLRun project's function. MODEL is added, or replaces its namesake."),
    ] = None,
    name: Annotated[
        str | None, Option(help="The model's name in requests. Default: MODEL's last part.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8080,
    task: Task = None,
    subfolder: Subfolder = None,
    revision: Revision = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    runner: RunnerOption = "auto",
    chat_template: Annotated[str | None, Option(help="A string with {prompt}, or Jinja.")] = None,
    tool_call_parser: Annotated[ToolCallParser | None, Option(help="Default: by the chat template.")] = None,
    enable_auto_tool_choice: Annotated[
        bool, Option(help="Let the model decide whether to call a tool.")
    ] = True,
    reasoning_parser: Annotated[ReasoningParser | None, Option(help="Default: by the chat template.")] = None,
    return_token_ids: Annotated[bool, Option(help="The default of that request option.")] = False,
    threads: Annotated[int | None, Option(help="Default: the cores that this process may use.")] = None,
    max_batch: Annotated[int | None, Option(help="The most sequences that run at once.")] = None,
    max_context: Annotated[int | None, Option(help="A shorter context than the model's, in tokens.")] = None,
    kv_cache_gb: Annotated[
        float | None, Option(help="The KV cache's budget. Default: by free memory.")
    ] = None,
) -> None:
    """Serve a model over HTTP, preparing it first if need be."""
    from genai_serving.hosts import local

    if not model and (not project or name or _given(command.params)):
        raise ModelError("give MODEL" if project else "give MODEL, or --project")
    models = {name or Path(model).absolute().name: _settings(command.params)} if model else {}
    with local.bind(host, port) as listener:
        if project:
            local.serve_project(project.expanduser(), models, listener)
        else:
            local.serve_models(models, listener)


@app.command()
def prepare(
    command: typer.Context,
    model: Annotated[str, Argument(help=_MODEL_HELP)],
    out: Annotated[Path | None, Option(help="The folder to create.")] = None,
    bundle: Annotated[
        bool,
        Option("--bundle", help="Keep it in this Python environment, for servers with the same settings."),
    ] = False,
    task: Task = None,
    subfolder: Subfolder = None,
    revision: Revision = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    runner: RunnerOption = "auto",
) -> None:
    """Write a folder that starts quickly, with no network."""
    from genai_serving.prepare.bundle import bundle_model
    from genai_serving.prepare.cache import prepare_into

    if bool(out) == bundle:
        raise ModelError("give either --out or --bundle")
    if out:
        prepare_into(out.expanduser(), _settings(command.params))
    else:
        bundle_model(_settings(command.params))


def main() -> None:
    show_log()
    try:
        app()
    except ServingError as error:
        sys.exit(f"error: {error}")


def _settings(params: dict[str, Any]) -> ModelSettings:
    return validated(ModelSettings, _given(params), ModelError)


def _given(params: dict[str, Any]) -> dict[str, Any]:
    fields = ModelSettings.model_fields
    return {name: params[name] for name in fields if params.get(name) not in (None, fields[name].default)}
