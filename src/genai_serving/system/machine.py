"""The cores and memory that this process may use, within its container's limits."""

import math
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from genai_serving.core.errors import ModelError

GB = 2**30

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it only from Python 3.13


def usable_cores() -> int:
    """Physical cores only: the matrix kernels gain nothing from a core's second thread."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return max(1, int(min(allowed, psutil.cpu_count(logical=False) or 1, *_cpu_quotas())))


def memory_limit() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_groups())])


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _memory_groups())])


def reserve(size: int) -> mmap.mmap:
    """Address space, of which only the pages that are written take memory."""
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError:
        raise ModelError(
            f"cannot reserve {size // GB} GB of address space: lower kv_cache_gb, max_batch or max_context"
        ) from None


def _cpu_quotas() -> Iterator[float]:
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or (
            _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        )
        if words and words[0].isdigit():
            yield int(words[0]) / int(words[1])


def _memory_groups() -> Iterator[tuple[int, int]]:
    """Each limit and its use. Cached files are not use, since the kernel drops them when it must."""
    for group in _groups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=True))
            yield int(limit[0]), int(usage.get("anon") or usage.get("total_rss", "0"))


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, under cgroup v1 or v2."""
    for line in _words(_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (group, *group.parents))


def _words(file: Path) -> list[str]:
    return file.read_text().split() if file.exists() else []
