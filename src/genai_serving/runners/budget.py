"""How many tokens of KV cache a model may hold."""

import logging
from weakref import WeakKeyDictionary

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Device, Resources
from genai_serving.runners.architecture import CacheShape
from genai_serving.system import gpu, machine

log = logging.getLogger(__name__)

# Left free for activations, logits and requests in flight.
WORKSPACE = machine.GB // 2
_LEAST_TOKENS = 64
# A cache takes its memory only when it is used, so the system does not show these bytes as taken.
_promised: WeakKeyDictionary[object, float] = WeakKeyDictionary()


def context_and_budget(
    owner: object, model: CacheShape, device: Device, resources: Resources, *, mapped: int = 0
) -> tuple[int, int]:
    """The longest sequence, and the tokens that all sequences share. Call it with the weights loaded.

    `mapped` is the bytes of weights that are mapped from a file, which the system counts as free.
    """
    context = resources.max_context or model.context
    if context > model.context:
        raise ModelError(f"max_context is {context}, but the model's context is {model.context} tokens")

    if resources.kv_cache_gb:
        budget = resources.kv_cache_gb * machine.GB
    elif device == "cuda":
        # Replicas that start together each see the whole card free; one whole context still comes first.
        free = gpu.free_memory() - WORKSPACE
        budget = max(resources.gpu_share * free, min(context * model.kv_bytes_per_token, 0.8 * free))
    else:
        # Half leaves room for other models and programs; one whole context comes first.
        free = machine.free_memory() - WORKSPACE - mapped
        budget = min(free, max((free - sum(_promised.values())) / 2, context * model.kv_bytes_per_token))
    _promised[owner] = budget + mapped if device == "cpu" else 0

    tokens = int(budget // model.kv_bytes_per_token)
    if tokens < min(context, _LEAST_TOKENS):
        raise ModelError("too little memory is left for the KV cache: raise the limit or kv_cache_gb")
    if tokens < context:
        log.warning("Memory holds %d tokens, so the context is cut to that from %d", tokens, context)
    return min(context, tokens), tokens
