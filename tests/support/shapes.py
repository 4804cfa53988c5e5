"""A user's MLRun project, with a function for each shape of graph. Each guards and redacts the model `m`."""

import shutil
from pathlib import Path

from mlrun.serving import ModelRunnerStep

from genai_serving.mlrun import set_function, step_after, step_before

SOURCE = "guarded_function.py"
LOCAL = (
    *("router", "sync-flow", "plain-step", "router-subclass", "server-subclass", "pipeline"),
    *("stream-step", "project"),
)
REMOTE = ("runner", "runner-process", "runner-subclass", "runner-stream-step", "project-remote")
SETUP = """
from tests.support.shapes import add_function

def setup(project):
    add_function(project, {shape!r}, {model!r})
    return project
"""


def write_project(folder, shape, model):
    shutil.copy(Path(__file__).with_name(SOURCE), folder)
    (folder / "project.yaml").write_text("kind: project\nmetadata:\n  name: mine\n")
    (folder / "project_setup.py").write_text(SETUP.format(shape=shape, model=str(model)))
    return folder


def add_function(project, shape, model):
    if shape.startswith("project"):
        remote = {"m": "openai://onnx", "other": "openai://onnx"}
        project.spec.params["models"] = remote if shape in REMOTE else {"m": model}
        function = set_function(project, SOURCE)
        step_before(function, "AwaitingGuard")
        step_after(function, "Redact")
        return function

    function = project.set_function(SOURCE, name="chat", kind="serving")
    if shape.endswith("r-subclass") and shape in LOCAL:
        function.set_topology("router", "HookedRouter" if shape == "router-subclass" else None)
        server = "HookedServer" if shape == "server-subclass" else "OnnxGenaiModelServer"
        function.add_model("m", class_name=server, model_path=model)
        return function

    flow = function.set_topology("flow", engine="sync" if shape == "sync-flow" else "async")
    if shape == "runner-subclass":
        flow.to(runner("HookedRemote", "thread_pool")).respond()
        return function
    step = flow.to("Guard")
    if shape in REMOTE:
        step = step.to(runner("RemoteModel", "dedicated_process" if shape == "runner-process" else "asyncio"))
    elif shape == "plain-step":
        step = step.to("OnnxGenaiModelServer", "m", model_path=model)
    else:
        step = step.to("*", "models")
        pipeline = {"class_name": "HuggingFaceModelServer", "task": "text-generation"}
        arguments = pipeline if shape == "pipeline" else {"class_name": "OnnxGenaiModelServer"}
        function.add_model("m", model_path=model, **arguments)
    step.to("RedactStream" if shape.endswith("stream-step") else "Redact").respond()
    return function


def runner(model_class, mechanism, url="openai://onnx"):
    step = ModelRunnerStep(name="runner")
    step.add_model("m", model_class, mechanism, result_path="output", model_url=url)
    return step
