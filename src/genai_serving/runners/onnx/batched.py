"""One ONNX Runtime session over a rewired graph, in which each slot takes its own number of tokens."""

from pathlib import Path

import numpy as np
import onnxruntime

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, Resources
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.base import Capacity, Chunk, Logits
from genai_serving.runners.budget import context_and_budget
from genai_serving.runners.onnx.feeds import LOGITS, Input, feeds, kv_names, slot_span
from genai_serving.runners.onnx.kv import DeviceMemory, HostMemory, KvMemory
from genai_serving.runners.slots import SlotRunner
from genai_serving.system import gpu, machine

_STEP_TOKENS = 512
# Past this many padded places, reading the weights once more is cheaper than padding.
_MAX_PADDING = 512


class BatchedRunner(SlotRunner):
    def __init__(self, folder: Path, model: Architecture, device: Device, resources: Resources) -> None:
        self._model, self._device = model, device
        self._session = _session(folder / model.graph, device, resources.threads or machine.usable_cores())
        self._inputs = {graph_input.name for graph_input in self._session.get_inputs()}
        self._bindings: dict[range, onnxruntime.IOBinding] = {}

        context, budget = context_and_budget(self, model, device, resources)
        # Attention wants room for a whole padded chunk after every row.
        self._slot_shape = (model.kv_heads, context + _STEP_TOKENS, model.head_size)
        self._kv: KvMemory
        if device == "cpu":
            slots = resources.max_batch
            self._kv = HostMemory(2 * model.layers, (slots, *self._slot_shape), model.dtype)
        else:
            slots = max(1, min(resources.max_batch, budget // self._slot_shape[1]))
            shape = (slots, *self._slot_shape)
            self._kv = DeviceMemory(2 * model.layers, shape, model.dtype, device, [gpu.PROVIDER])
        self.capacity = Capacity(slots, context, budget, _STEP_TOKENS, model.rotary_switch)

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        by_slot = {}
        for group in _passes(chunks):
            logits, end = self._forward(group), 0
            for chunk in group:
                by_slot[chunk.slot] = logits[end : end + chunk.wanted]
                end += chunk.wanted
        return [by_slot[chunk.slot] for chunk in chunks]

    def copy(self, source: int, target: int, length: int) -> None:
        self._kv.copy(source, target, length)

    def trim(self, slot: int, length: int) -> None:
        self._kv.trim(slot, length)

    def _forward(self, chunks: list[Chunk]) -> Logits:
        binding, inputs = self._binding(slot_span(chunks)), feeds(chunks)
        for name, value in inputs.items():
            if name in self._inputs:
                binding.bind_cpu_input(name, value)
        logits = np.empty((1, len(inputs[Input.WANTED]), self._model.vocab_size), np.float32)
        binding.bind_output(LOGITS, "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(binding)
        return logits.reshape(logits.shape[1:])

    def _binding(self, span: range) -> onnxruntime.IOBinding:
        """Past and present share their memory, so attention writes in place."""
        if span not in self._bindings:
            binding = self._bindings[span] = self._session.io_binding()
            layout = (self._device, 0, np.dtype(self._model.dtype), (len(span), *self._slot_shape))
            for tensor in range(2 * self._model.layers):
                past, present = kv_names(tensor)
                binding.bind_input(past, *layout, self._kv.address(tensor, span.start))
                binding.bind_output(present, *layout, self._kv.address(tensor, span.start))
        return self._bindings[span]


def _passes(chunks: list[Chunk]) -> list[list[Chunk]]:
    """Groups of chunks that go through the graph together: similar in length, alike in rotary factors."""
    groups: list[list[Chunk]] = []
    for chunk in sorted(chunks, key=lambda chunk: (chunk.long_rotary, len(chunk.tokens))):
        if groups and groups[-1][0].long_rotary == chunk.long_rotary:
            joined = [*groups[-1], chunk]
            padding = len(slot_span(joined)) * len(chunk.tokens) - sum(len(c.tokens) for c in joined)
            if padding <= _MAX_PADDING:
                groups[-1] = joined
                continue
        groups.append([chunk])
    return groups


def _session(graph: Path, device: Device, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # our variable comes too late if the program imported it first
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    options.enable_mem_pattern = False  # it would keep a plan for every shape ever seen
    provider = gpu.PROVIDER if device == "cuda" else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(graph, options, providers=[provider])
    if provider not in session.get_providers():
        raise ModelError("ONNX Runtime could not start CUDA: check the driver, CUDA and cuDNN libraries")
    return session
