"""Each step is one call into the kernels, over a paged KV cache."""

import itertools

import numpy as np

from genai_serving.core.settings import Resources
from genai_serving.kernels.bounds import Stretch, check_tokens, set_picks
from genai_serving.kernels.layout import PAGE, pages_for
from genai_serving.kernels.library import load_library
from genai_serving.kernels.memory import new_buffer
from genai_serving.kernels.placement import new_placement, place
from genai_serving.kernels.targets import chosen_target
from genai_serving.kernels.team import Team
from genai_serving.runners.base import Capacity, Chunk, KvCache, Logits
from genai_serving.runners.budget import context_and_budget
from genai_serving.runners.native.decoder import Decoder, capped
from genai_serving.runners.native.forward import ForwardPass
from genai_serving.runners.native.pages import PageCache
from genai_serving.runners.native.storage import EMBEDDING, Arrays
from genai_serving.system import machine

_STEP_TOKENS = 512


class NativeRunner:
    """A row's logits are the same to the bit, whatever is beside it and however its sequence was cut."""

    def __init__(self, decoder: Decoder, arrays: Arrays, resources: Resources) -> None:
        self._decoder, self._embedding = decoder, arrays[EMBEDDING]
        shape, slots = decoder.cache_shape, resources.max_batch
        weights = sum(array.nbytes for name, array in arrays.items() if name != EMBEDDING)
        context, budget = context_and_budget(self, shape, "cpu", resources, mapped=weights)
        self.capacity = Capacity(slots, context, budget, _STEP_TOKENS, decoder.rotary_switch)

        self._pages = new_buffer(pages_for(budget), PAGE * shape.kv_bytes_per_token, dtype=np.uint8)
        self._cache = PageCache(self._pages, slots)
        self._placement = new_placement(_STEP_TOKENS, len(self._pages), slots * pages_for(context))
        self._forward = ForwardPass(decoder, arrays, self._placement, self._pages)
        program = [*self._forward.body(), self._forward.head(self._new_logits(0))]
        self._team = Team(load_library(chosen_target()), program, resources.threads or machine.usable_cores())

    def run(self, chunks: list[Chunk]) -> list[Logits]:
        decoder, forward = self._decoder, self._forward
        tokens = [token for chunk in chunks for token in chunk.tokens]
        check_tokens(tokens, decoder.vocab_size)
        place(self._placement, list(map(self._stretch, chunks)))
        ends = itertools.accumulate(len(chunk.tokens) for chunk in chunks)
        wanted = [
            row for chunk, end in zip(chunks, ends, strict=True) for row in range(end - chunk.wanted, end)
        ]
        set_picks(forward.wanted, wanted)
        forward.residual[: len(tokens)] = self._embedding[tokens]
        forward.residual[: len(tokens)] *= decoder.embedding_scale
        self._set_angles(chunks)

        logits = self._new_logits(len(wanted))
        self._team.replace(-1, forward.head(logits))
        self._team.run()
        logits = capped(logits[:, : decoder.vocab_size], decoder.logit_cap)
        bounds = itertools.accumulate((chunk.wanted for chunk in chunks), initial=0)
        return [logits[start:end] for start, end in itertools.pairwise(bounds)]

    def new_cache(self) -> KvCache:
        self._cache = PageCache(self._pages, self.capacity.slots)
        return self._cache

    def _stretch(self, chunk: Chunk) -> Stretch:
        count = len(chunk.tokens)
        return Stretch(
            chunk.start, count, self._cache.for_writing(chunk.slot, chunk.start, chunk.start + count)
        )

    def _set_angles(self, chunks: list[Chunk]) -> None:
        positions = np.array([chunk.start + i for chunk in chunks for i in range(len(chunk.tokens))])
        is_long = np.repeat([chunk.long_rotary for chunk in chunks], [len(chunk.tokens) for chunk in chunks])
        for rotary, buffer in zip(self._decoder.rotaries, self._forward.angles, strict=True):
            angles = buffer[: len(positions)]
            angles[:] = rotary.short.angles(positions)
            if rotary.long:
                angles[is_long] = rotary.long.angles(positions[is_long])

    def _new_logits(self, rows: int) -> Logits:
        return np.empty((rows, self._forward.logits_width), np.float32)
