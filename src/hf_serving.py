"""An MLRun model server for Hugging Face pipelines."""

from importlib.util import find_spec
from typing import Any

if not find_spec("genai_serving"):  # MLRun ships this one file, and the package is on no index
    raise ImportError(
        "before deploying, add: from genai_serving.mlrun import make_deployable; make_deployable(fn)"
    )

from genai_serving.hosts.mlrun.runtime.arguments import pipeline_settings
from genai_serving.hosts.mlrun.runtime.model_server import ModelServer


class HuggingFaceModelServer(ModelServer):
    """A `V2ModelServer` that takes the place of the class of this name in MLRun's function hub.

    :param task:           the pipeline's task, such as `text-generation` or `ner`
    :param model_name:     a hub repo or a local folder; by default the task's usual model
    :param model_path:     any string; without `model_name`, it may be a folder or a `store://` model artifact
    :param tokenizer_name: by default the model's own
    :param framework:      `pt`, the only one that transformers still runs
    :param class_args:     `model_class`, `tokenizer_class`, `device`, `revision`, the model's other settings,
                           and the arguments of `V2ModelServer`
    """

    def __init__(
        self,
        context: Any = None,
        name: str | None = None,
        task: str | None = None,
        model_path: str | None = None,
        model_name: str | None = None,
        tokenizer_name: str | None = None,
        framework: str | None = None,
        **class_args: Any,
    ) -> None:
        super().__init__(context, name, model_path, **class_args)
        self.task = task
        self.model_name = model_name
        self.tokenizer_name = tokenizer_name
        self.framework = framework

    def load(self) -> None:
        named = ("task", "model_name", "tokenizer_name", "framework")
        self.load_backend(pipeline_settings, **{name: getattr(self, name) for name in named})
        # Subclasses of the hub's class read these.
        self.pipe = getattr(self.backend, "pipe", None)
        self.model, self.tokenizer = getattr(self.pipe, "model", None), getattr(self.pipe, "tokenizer", None)
