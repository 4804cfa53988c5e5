"""A GenAI export: its configuration, its graph, and what builders get wrong in them."""

import json
import shutil
from pathlib import Path
from typing import Any

import onnx_ir as ir

from genai_serving.core.checkpoint import GENERATION_CONFIG, NAMED_TEMPLATES, read_config
from genai_serving.core.errors import ModelError
from genai_serving.prepare.graph import attention_nodes, constant_of, nodes_of
from genai_serving.prepare.source import GENAI_CONFIG
from genai_serving.runners.architecture import Architecture

_TOKENIZER_FILES = ("tokenizer*", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_FLOAT_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class Export:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = read_config(folder / GENAI_CONFIG)
        try:
            self.decoder = self.config["model"]["decoder"]
            self.graph_file = folder / self.decoder["filename"]
            self.model = self.load_graph()
            self.architecture = self._architecture()
        except Exception as error:
            raise ModelError(
                f"cannot read the export in {folder}: {type(error).__name__}: {error}"
            ) from error

    def load_graph(self) -> ir.Model:
        """A copy to edit. The weights stay on disk until they are read."""
        return ir.load(self.graph_file)

    @property
    def precision(self) -> str:
        quantised = nodes_of(self.model.graph, "MatMulNBits")
        if quantised:
            return f"int{min(node.attributes.get_int('bits', 4) for node in quantised)}"
        return _FLOAT_NAMES[self.architecture.dtype]

    @property
    def made_for_gpu(self) -> bool:
        providers = self.decoder.get("session_options", {}).get("provider_options", [])
        return any("cuda" in provider for provider in providers) or self.architecture.dtype != "float32"

    def weight_files(self) -> set[str]:
        tensors = (value.const_value for value in self.model.graph.initializers.values())
        return {str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}

    def copy_to(self, folder: Path) -> None:
        """Only what runs the model: the Python files that some exports carry stay behind."""
        names = {GENAI_CONFIG, self.graph_file.name, *self.weight_files()}
        names |= {file.name for pattern in _TOKENIZER_FILES for file in self.folder.glob(pattern)}
        for name in names:
            if Path(name).name != name or not (self.folder / name).is_file():
                raise ModelError(f"the export in {self.folder} lacks its file {name}")
            shutil.copyfile(self.folder / name, folder / name)
        for template in self.folder.glob(f"{NAMED_TEMPLATES}/*.jinja"):
            (folder / NAMED_TEMPLATES).mkdir(exist_ok=True)
            shutil.copyfile(template, folder / NAMED_TEMPLATES / template.name)

    def repair(self, source: Path) -> None:
        """Bring this export in line with the transformers configuration in `source`, in place."""
        windows = self._windows(read_config(source / "config.json"))
        for attention, window in zip(attention_nodes(self.model.graph), windows, strict=False):
            if window and attention.attributes.get_int("local_window_size", -1) <= 0:
                attention.attributes["local_window_size"] = ir.AttrInt64("local_window_size", window)
            # Both runners keep every position, and leave the window to attention.
            attention.attributes.pop("sliding_window_cache", None)
        if attention_nodes(self.model.graph):
            self.decoder.pop("sliding_window", None)
        # These are ours to choose, and one of them would load a library that the export names.
        self.decoder["session_options"] = {"provider_options": []}

        if generation := read_config(source / GENERATION_CONFIG):
            shutil.copyfile(source / GENERATION_CONFIG, self.folder / GENERATION_CONFIG)
        ends = generation.get("eos_token_id")
        self.architecture.end_tokens = sorted({*self.architecture.end_tokens, *_as_list(ends)})
        ir.save(self.model, self.graph_file)
        (self.folder / GENAI_CONFIG).write_text(json.dumps(self.config, indent=2))

    def _windows(self, config: dict[str, Any]) -> list[int | None]:
        """Each layer's sliding window, as transformers would apply it."""
        window = (
            config.get("sliding_window")
            if config
            else self.decoder.get("sliding_window", {}).get("window_size")
        )
        if not window or window >= self.architecture.context or config.get("use_sliding_window") is False:
            return []
        # Other families pick their layers by rules of their own, which the builder follows.
        if self.config["model"]["type"] in ("phi3", "mistral"):
            return [window] * self.architecture.layers
        return [window if kind == "sliding_attention" else None for kind in config.get("layer_types") or []]

    def _architecture(self) -> Architecture:
        model, graph = self.config["model"], self.model.graph
        floats = (value.dtype for value in graph.inputs if value.dtype and value.dtype.is_floating_point())
        switch = rotary_switch(graph)
        return Architecture(
            graph=self.graph_file.name,
            context=model["context_length"],
            vocab_size=model["vocab_size"],
            end_tokens=_as_list(model.get("eos_token_id")),
            layers=self.decoder["num_hidden_layers"],
            kv_heads=self.decoder["num_key_value_heads"],
            head_size=self.decoder["head_size"],
            dtype=next(floats).numpy().name,
            rotary_switch=switch and switch[1],
        )


def rotary_switch(graph: ir.Graph) -> tuple[ir.Value, int] | None:
    """The condition on which a long-context graph picks its rotary tables, and the length that it tests."""
    for branch in nodes_of(graph, "If"):
        condition = branch.inputs[0]
        test = condition and condition.producer()
        if (
            condition
            and test
            and test.op_type == "Greater"
            and (length := constant_of(test.inputs[1])) is not None
        ):
            return condition, int(length.item())
    return None


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else tokens or []
