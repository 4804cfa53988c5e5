import pytest

from genai_serving.core.errors import ModelError
from genai_serving.system import gpu, machine

MB = 2**20

LAYOUTS = {
    "v2, limited above the process": {
        "self": "0::/pod/app",
        "pod/app/memory.max": "max",
        "pod/app/cpu.max": "max 100000",
        "pod/memory.max": 500 * MB,
        "pod/memory.stat": f"anon {100 * MB}\nfile {350 * MB}",
        "pod/cpu.max": "150000 100000",
    },
    "v1, in a container that sees its own group as the root": {
        "self": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
        "memory/memory.limit_in_bytes": 500 * MB,
        "memory/memory.stat": f"total_cache {350 * MB}\ntotal_rss {100 * MB}",
        "cpu,cpuacct/cpu.cfs_quota_us": 50000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cgroup_limits(tmp_path, monkeypatch, layout):
    for name, content in LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    assert (machine.usable_cores(), machine.memory_limit(), machine.free_memory()) == (1, 500 * MB, 400 * MB)


def test_a_gpu_with_the_cpu_wheels_gets_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 1000\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    assert gpu.free_memory() == 1000 * MB
    with pytest.raises(ModelError, match=r"CPU builds.*onnxruntime-genai-cuda"):
        gpu.require("this")
