"""The kinds of CPU that the kernels are compiled for."""

import os
from dataclasses import dataclass

from llvmlite import binding

from genai_serving.core.errors import ModelError

VARIABLE = "GENAI_SERVING_KERNELS"

_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")


@dataclass(frozen=True)
class Target:
    name: str
    # By LLVM's names.
    features: tuple[str, ...] = ()

    @property
    def runs_here(self) -> bool:
        present = binding.get_host_cpu_features()
        return all(present.get(feature) for feature in self.features)

    @property
    def llvm_features(self) -> str:
        return ",".join(f"+{feature}" for feature in self.features)


PLAIN = Target("plain")
# The fastest comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512-vnni", (*_AVX512, "avx512vnni")),
        Target("avx-vnni", (*_AVX2, "avxvnni")),
        Target("avx512", _AVX512),
        Target("avx2", _AVX2),
        PLAIN,
    )
}


def usable_targets() -> list[Target]:
    return [target for target in TARGETS.values() if target.runs_here]


def chosen_target() -> Target:
    """The fastest that this CPU runs, unless the environment names another."""
    usable = {target.name: target for target in usable_targets()}
    name = os.environ.get(VARIABLE, "").strip().lower() or next(iter(usable))
    if name not in usable:
        raise ModelError(f"{VARIABLE} is {name!r}, and this CPU runs only: {', '.join(usable)}")
    return usable[name]
