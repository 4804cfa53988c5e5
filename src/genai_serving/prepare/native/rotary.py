"""The frequencies that transformers' `rope_parameters` stand for."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genai_serving.prepare.native.weights import NotNativeError
from genai_serving.runners.native.decoder import Frequencies, Rotary

Radians = NDArray[np.float64]

_ORIGINAL = "original_max_position_embeddings"
_COMMON_KEYS = {"rope_type", "type", "rope_theta", "partial_rotary_factor", _ORIGINAL}
_OWN_KEYS = {
    "default": set[str](),
    "linear": {"factor"},
    "dynamic": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "truncate"},
    "longrope": {"factor", "attention_factor", "short_factor", "long_factor"},
}


def rotary_of(rope: dict[str, Any], head_size: int, context: int) -> Rotary:
    kind, given = rope["rope_type"], {name for name, value in rope.items() if value is not None}
    if kind not in _OWN_KEYS:
        raise NotNativeError(f"its rope_type is {kind!r}")
    if unknown := given - _COMMON_KEYS - _OWN_KEYS[kind]:
        raise NotNativeError(f"its rotary scaling has the unknown value {min(unknown)}")
    width = int(head_size * rope.get("partial_rotary_factor", 1))
    plain = float(rope["rope_theta"]) ** -(np.arange(0, width, 2) / width)
    factor = rope.get("factor") or context / rope.get(_ORIGINAL, context)

    match kind:
        case "linear":
            return Rotary(short=_frequencies(plain / factor))
        case "llama3":
            turns, low, high = (
                plain * rope[_ORIGINAL] / math.tau,
                rope["low_freq_factor"],
                rope["high_freq_factor"],
            )
            return Rotary(short=_frequencies(_blend(plain, factor, slowed=(high - turns) / (high - low))))
        case "yarn":
            magnitude = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
            return Rotary(short=_frequencies(_blend(plain, factor, _yarn_ramp(rope, width)), magnitude))
        case "longrope":
            stretch = math.log(max(factor, 1)) / math.log(rope[_ORIGINAL])
            magnitude = rope.get("attention_factor") or math.sqrt(1 + stretch)
            short, long = (
                _frequencies(plain / rope[key], magnitude) for key in ("short_factor", "long_factor")
            )
            return Rotary(short=short, long=long)
    # Dynamic scaling begins only past the context.
    return Rotary(short=_frequencies(plain))


def switch_of(rope: dict[str, Any]) -> int | None:
    return rope[_ORIGINAL] if rope["rope_type"] == "longrope" else None


def extended_context(rope: dict[str, Any], context: int) -> int:
    """Model cards tell users to add YaRN to a configuration, and to leave its context as it is."""
    if rope["rope_type"] == "yarn" and rope.get("factor"):
        return max(context, int(rope["factor"] * rope[_ORIGINAL]))
    return context


def _yarn_ramp(rope: dict[str, Any], width: int) -> Radians:
    def pair_that_turns(times: float) -> float:
        return width / 2 * math.log(rope[_ORIGINAL] / (times * math.tau), rope["rope_theta"])

    first, last = pair_that_turns(rope.get("beta_fast") or 32), pair_that_turns(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    return (np.arange(width // 2) - first) / (last - first or 0.001)


def _blend(plain: Radians, factor: float, slowed: Radians) -> Radians:
    """A pair is as it was where `slowed` is 0, and `factor` times slower where it is 1."""
    return np.asarray(plain + (plain / factor - plain) * slowed.clip(0, 1))


def _frequencies(radians: Radians, magnitude: float = 1) -> Frequencies:
    return Frequencies(radians=tuple(radians), magnitude=magnitude)
