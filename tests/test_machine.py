import pytest

from genai_serving.core.errors import ModelError
from genai_serving.core.settings import Resources
from genai_serving.runners.architecture import CacheShape
from genai_serving.runners.budget import context_and_budget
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


@pytest.mark.parametrize(
    ("driver", "capability", "cause"),
    [
        ("580.65.06", "9.0", r"CPU builds.*onnxruntime-genai-cuda.*onnxruntime-gpu==1\.32"),
        ("550.54.15", "9.0", "the NVIDIA driver is 550, .* need 580 or later$"),
        ("580.65.06", "7.0", r"the Some Card has compute capability 7\.0"),
    ],
)
def test_what_keeps_a_model_off_a_gpu_is_named(tmp_path, monkeypatch, driver, capability, cause):
    answers = {"memory.free": 1000, "driver_version": driver, "compute_cap": capability, "name": "Some Card"}
    cases = "".join(f"*={field}) echo {answer};;" for field, answer in answers.items())
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $2 in {cases} esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    assert gpu.free_memory() == 1000 * MB
    with pytest.raises(ModelError, match=cause):
        gpu.require("this")


def test_two_replicas_that_start_together_fit_one_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "free_memory", lambda: 24 * machine.GB)
    phi3 = CacheShape(context=4096, layers=32, kv_heads=32, head_size=96, dtype="float16", rotary_switch=None)
    context, tokens = context_and_budget(monkeypatch, phi3, "cuda", Resources())
    assert (context, 9 < tokens * phi3.kv_bytes_per_token / machine.GB < 10) == (4096, True)
