"""onnxruntime-genai's own generator: one sequence at a time, on any graph that it can load."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai
from numpy.typing import NDArray

from genai_serving.core.settings import Device, Resources
from genai_serving.runners.architecture import Architecture
from genai_serving.runners.base import Capacity, Chunk, Logits
from genai_serving.runners.budget import context_and_budget
from genai_serving.runners.slots import SlotRunner
from genai_serving.system import machine

_STEP_TOKENS = 512


class GenaiRunner(SlotRunner):
    def __init__(self, folder: Path, model: Architecture, device: Device, resources: Resources) -> None:
        config = onnxruntime_genai.Config(str(folder))
        config.clear_providers()
        if device == "cuda":
            config.append_provider("cuda")
        session = {"intra_op_num_threads": resources.threads or machine.usable_cores()}
        config.overlay(
            json.dumps({"model": {"decoder": {"filename": model.graph, "session_options": session}}})
        )
        self._model = onnxruntime_genai.Model(config)
        self._generator: Any = None
        self._tokens: list[int] = []

        context, _ = context_and_budget(self, model, device, resources)
        # The graph picks its rotary factors by length, so a long prompt's first chunk must be long too.
        step_tokens = max(_STEP_TOKENS, (model.rotary_switch or 0) + 1)
        self.capacity = Capacity(1, context, context, step_tokens, model.rotary_switch, rewinds=False)

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        (chunk,) = chunks
        unread = chunk.tokens
        if self._generator is None or chunk.start < len(self._tokens):
            # Not every graph can rewind, but every graph can start again.
            unread = self._tokens[: chunk.start] + chunk.tokens
            self._restart()
        self._tokens += unread
        self._generator.append_tokens(np.array(unread, np.int32))
        logits = self.output("logits")[0] if chunk.wanted > 1 else self._generator.get_logits()[0]
        return [logits[max(0, len(logits) - chunk.wanted) :].astype(np.float32)]

    def output(self, name: str) -> NDArray[Any]:
        """Any output of the graph, from the last run."""
        return np.asarray(self._generator.get_output(name))

    def copy(self, source: int, target: int, length: int) -> None:
        """The only slot already holds its own tokens."""

    def trim(self, slot: int, length: int) -> None:
        del self._tokens[length:]
        self._generator = None

    def _restart(self) -> None:
        self.trim(0, 0)
        params = onnxruntime_genai.GeneratorParams(self._model)
        params.set_search_options(max_length=self.capacity.context)
        self._generator = onnxruntime_genai.Generator(self._model, params)
