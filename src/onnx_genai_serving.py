"""An MLRun model server for ONNX GenAI models."""

from importlib.util import find_spec
from typing import Any

if not find_spec("genai_serving"):  # MLRun ships this one file, and the package is on no index
    raise ImportError(
        "before deploying, add: from genai_serving.mlrun import make_deployable; make_deployable(fn)"
    )

from genai_serving.core.errors import ModelError, validated
from genai_serving.hosts.mlrun.runtime.arguments import onnx_settings
from genai_serving.hosts.mlrun.runtime.model_server import ModelServer
from genai_serving.protocols.v2.search_options import SearchOptions


class OnnxGenaiModelServer(ModelServer):
    """A `V2ModelServer` for a GenAI export, or safetensors that it converts once.

    :param model_name:     a hub repo or a local folder
    :param model_path:     a sub-folder of `model_name`; without that, a folder or a `store://` model artifact
    :param search_options: onnxruntime-genai's search options, as defaults that a request can override
    :param chat_template:  a string with `{prompt}`, or a Jinja template; by default the model's own
    :param class_args:     other settings, such as `precision`, and the arguments of `V2ModelServer`
    """

    def __init__(
        self,
        context: Any = None,
        name: str | None = None,
        model_path: str | None = None,
        model_name: str | None = None,
        search_options: dict[str, Any] | None = None,
        chat_template: str | None = None,
        **class_args: Any,
    ) -> None:
        super().__init__(context, name, model_path, **class_args)
        self.model_name = model_name
        self.search_options = search_options or {}
        self.chat_template = chat_template

    def load(self) -> None:
        self._defaults = validated(SearchOptions, self.search_options, ModelError)
        self.load_backend(onnx_settings, model_name=self.model_name, chat_template=self.chat_template)
