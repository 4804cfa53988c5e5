"""A GenAI export: its configuration, its graph, and what builders get wrong in them."""

import json
import shutil
from pathlib import Path
from typing import Any

import onnx_ir as ir

from genai_serving.core.checkpoint import (
    GENERATION_CONFIG,
    NAMED_TEMPLATES,
    copy_generation_config,
    read_config,
    token_ids,
)
from genai_serving.core.errors import ModelError, last_line
from genai_serving.core.settings import Device
from genai_serving.prepare.measure import logits_of, resources_for
from genai_serving.prepare.onnx.graph import attention_nodes, constant_of, nodes_of
from genai_serving.prepare.source import GENAI_CONFIG
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.base import Logits
from genai_serving.runners.genai import GenaiRunner
from genai_serving.system.logs import stage

_TEXT_FILES = (
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", f"{NAMED_TEMPLATES}/*.jinja", GENERATION_CONFIG),
)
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

    def repaired_copy(self, folder: Path) -> "Export":
        """Only what runs the model: the Python files that some exports carry stay behind."""
        folder.mkdir(exist_ok=True)
        with stage("Copying the export"):
            for name in {GENAI_CONFIG, self.graph_file.name, *self.weight_files()}:
                if Path(name).name != name or not (self.folder / name).is_file():
                    raise ModelError(f"the export in {self.folder} lacks its file {name}")
                shutil.copyfile(self.folder / name, folder / name)
        self.copy_texts(folder)
        copy = Export(folder)
        copy.repair(self.folder)
        return copy

    def copy_texts(self, folder: Path) -> None:
        """The tokenizer, the chat templates and the model's own defaults."""
        for file in (file for pattern in _TEXT_FILES for file in self.folder.glob(pattern) if file.is_file()):
            (target := folder / file.relative_to(self.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)

    def logits(self, tokens: list[int], device: Device = "cpu") -> Logits:
        """Those of onnxruntime-genai itself."""
        with stage("Running the original graph on a sample"):
            try:
                runner = GenaiRunner(self.folder, self.architecture, device, resources_for(len(tokens)))
                return logits_of(runner, tokens)
            except (RuntimeError, ValueError, OSError) as error:
                raise ModelError(f"the model does not load: {last_line(error)}") from error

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

        ends = copy_generation_config(source, self.folder)
        self.architecture.end_tokens = token_ids(self.architecture.end_tokens, ends)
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
            end_tokens=token_ids(model.get("eos_token_id")),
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
