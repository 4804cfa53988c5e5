"""The source of the project's function: the classes that its graph can name. Add your own here."""

from mlrun.serving.states import LLModel

from genai_serving.mlrun import RemoteModel
from hf_serving import HuggingFaceModelServer
from onnx_genai_serving import OnnxGenaiModelServer

__all__ = ["HuggingFaceModelServer", "LLModel", "OnnxGenaiModelServer", "RemoteModel"]
