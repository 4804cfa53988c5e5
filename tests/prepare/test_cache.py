import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx_ir as ir
import pytest

from genai_serving.backends.onnx import OnnxBackend
from genai_serving.core.errors import ModelError
from genai_serving.core.requests import Chat, Request
from genai_serving.core.settings import ModelSettings
from genai_serving.events import collect
from genai_serving.prepare.cache import prepare_into, prepared_folder
from genai_serving.prepare.manifest import FORMAT, MANIFEST, Manifest
from genai_serving.prepare.measure import GATES, logits_of
from genai_serving.prepare.onnx.graph import nodes_of
from genai_serving.runners.native.storage import WEIGHTS
from tests.support.command import COMMAND
from tests.support.logits import assert_close, open_runner, random_tokens, reference_logits, run_rows
from tests.support.spy import wait_until
from tests.support.tiny import WINDOW, add_remote_code, write_export


@pytest.fixture
def export(published, tmp_path):
    """A copy that no other test has prepared."""
    return shutil.copytree(published("phi3-4k", "int4"), tmp_path / "export")


def settings(model, **options):
    return ModelSettings(model=str(model), **{"device": "cpu"} | options)


def manifest(model, **options):
    return Manifest.read(prepared_folder(settings(model, **options)))


def test_auto_takes_int6_within_its_gate(smol):
    prepared = manifest(smol)
    assert (prepared.format, prepared.precision, prepared.runner) == (FORMAT, "int6", "native")
    assert 0 < prepared.divergence < 0.03


def test_auto_widens_only_what_the_gate_needs(export, monkeypatch):
    six, eight = (manifest(export, precision=precision) for precision in ("int6", "int8"))
    monkeypatch.setitem(GATES, 6, (six.divergence + eight.divergence) / 2)
    mixed = manifest(export)
    assert mixed.precision == "int6+int8"
    assert eight.divergence < mixed.divergence <= GATES[6]
    assert six.file_sizes[WEIGHTS] < mixed.file_sizes[WEIGHTS] < eight.file_sizes[WEIGHTS]


def test_auto_takes_int8_by_its_own_gate(export, monkeypatch):
    monkeypatch.setitem(GATES, 6, 1e-9)
    assert manifest(export).precision == "int8"


def test_auto_keeps_the_source_weights_beyond_the_gates(export, monkeypatch):
    for bits in GATES:
        monkeypatch.setitem(GATES, bits, 1e-9)
    for kept in (manifest(export), manifest(export, runner="batched")):
        assert (kept.precision, kept.runner, kept.divergence) == ("int4", "batched", None)
        assert sum(name.endswith("data") for name in kept.file_sizes) == 1
    for runner in ("native", "batched"):
        assert manifest(export, precision="int8", runner=runner).precision == "int8"


def test_auto_keeps_int4_where_memory_is_short(export, monkeypatch):
    monkeypatch.setattr("genai_serving.system.machine.memory_limit", lambda: 2**29)
    assert manifest(export).precision == "int4"
    assert manifest(export, memory_gb=10).runner == "native"  # as for a builder with less than the function


def test_a_graph_that_does_more_than_is_read_from_it_stays_on_onnx_runtime(export, caplog):
    caplog.set_level("INFO", "genai_serving")
    model = ir.load(file := next(export.glob("*.onnx")))
    for node in nodes_of(model.graph, "Sigmoid"):
        node.op_type = "Tanh"
    ir.save(model, file)
    assert manifest(export).runner == "batched"
    assert "since its graph does more than was read from it" in caplog.text


def test_a_cpu_with_only_the_plain_kernels_stays_on_onnx_runtime(export, monkeypatch):
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", dict)
    assert (manifest(export).runner, manifest(export, runner="native").runner) == ("batched", "native")


@pytest.mark.parametrize(
    ("precision", "runner"), [("int6", "batched"), ("int6", "genai"), ("int4", "native")]
)
def test_a_precision_that_a_runner_lacks_is_refused(export, precision, runner):
    with pytest.raises(ModelError, match=f"precision {precision} does not go with runner {runner}"):
        manifest(export, precision=precision, runner=runner)


def test_a_rewiring_that_changes_the_logits_is_not_used(export, monkeypatch):
    def with_wrong_positions(*arguments, feeds=sys.modules["genai_serving.runners.onnx.batched"].feeds):
        inputs = feeds(*arguments)
        return inputs | {"last_positions": (inputs["chunk_lengths"] - 1).clip(0)}

    monkeypatch.setattr("genai_serving.runners.onnx.batched.feeds", with_wrong_positions)
    prepared = manifest(export, precision="int4")
    assert (prepared.runner, "logits differ" in prepared.runner_reason) == ("genai", True)


@pytest.mark.anyio
async def test_the_genai_runner_serves_what_cannot_be_batched(safetensors, tmp_path, caplog):
    caplog.set_level("INFO", "genai_serving")
    pruned = write_export(safetensors("llama"), tmp_path / "pruned", "prune_lm_head=true")
    request = Request(Chat([{"role": "user", "content": "Hi"}]), max_tokens=20)
    answers = [
        await collect(OnnxBackend(settings(model, precision="fp32")).generate(request))
        for model in (pruned, safetensors("llama"))
    ]
    assert answers[0] == answers[1]
    row = random_tokens(30)
    assert_close(
        logits_of(open_runner(pruned, precision="fp32"), row), reference_logits(safetensors("llama"), row)
    )
    assert (
        "genai runner: the graph cannot be batched: it does not give logits at every position" in caplog.text
    )


@pytest.mark.parametrize("runner", ["auto", "genai"])
def test_the_window_that_todays_builder_loses_is_restored(safetensors, tmp_path, runner):
    source, row = safetensors("phi3-4k"), random_tokens(WINDOW + 150)
    opened = open_runner(write_export(source, tmp_path / "export"), precision="fp32", runner=runner)
    assert_close(run_rows(opened, [row])[0], reference_logits(source, row))


def test_code_beside_safetensors_never_runs(safetensors, tmp_path):
    source = shutil.copytree(safetensors("phi3-4k"), tmp_path / "source")
    add_remote_code(source)
    assert not [name for name in manifest(source).file_sizes if name.endswith(".py")]


@pytest.mark.parametrize("pattern", ["*.onnx", "*.data", "tokenizer.json", "genai_config.json"])
@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_a_damaged_export_is_one_line(export, pattern, damage):
    (file,) = export.glob(pattern)
    file.write_bytes(file.read_bytes()[:200]) if damage == "cut" else file.unlink()
    with pytest.raises(ModelError) as failure:
        manifest(export)
    assert "\n" not in str(failure.value)


def test_the_cache_is_reused_until_its_source_changes_and_rebuilt_when_damaged(export):
    folder = prepared_folder(settings(export))
    built = (folder / MANIFEST).stat().st_mtime_ns
    assert (prepared_folder(settings(export)) / MANIFEST).stat().st_mtime_ns == built
    weights = (folder / WEIGHTS).read_bytes()
    for damaged in (b"cut", bytes(len(weights))):
        (folder / WEIGHTS).write_bytes(damaged)
        assert (prepared_folder(settings(export)) / WEIGHTS).read_bytes() == weights
    (export / "config.json").write_text("{}")
    assert prepared_folder(settings(export)) != folder


def test_what_an_earlier_recipe_cached_is_built_again(export, monkeypatch):
    current = prepared_folder(settings(export))
    monkeypatch.setattr("genai_serving.prepare.cache.RECIPE", 1)
    assert prepared_folder(settings(export)) != current


def test_a_complete_cache_needs_no_writing_wherever_it_is_mounted(smol, tmp_path, monkeypatch):
    entry = prepared_folder(settings(smol))
    mounted = tmp_path / "mounted"
    (mounted / "blobs").mkdir(parents=True)
    (mounted / "snapshot").mkdir()
    for file in filter(Path.is_file, smol.iterdir()):
        blob = shutil.copyfile(file, mounted / "blobs" / file.resolve().name)
        (mounted / "snapshot" / file.name).symlink_to(blob)

    def read_only(*_, **__):  # root would write to a folder whatever its mode
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("os.mkdir", read_only)
    monkeypatch.setattr("os.open", read_only)
    assert prepared_folder(settings(mounted / "snapshot")) == entry


def test_a_failed_preparation_leaves_nothing(export, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Manifest, "write", disk_full)
    with pytest.raises(ModelError, match="No space left"):
        prepare_into(tmp_path / "out", settings(export))
    assert list(tmp_path.glob("*/")) == [export]


def test_a_killed_preparation_is_done_again(export, tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen([COMMAND, "prepare", export, "--out", out], stderr=subprocess.DEVNULL) as killed:
        wait_until(lambda: list(tmp_path.glob(".out.partial/*")), seconds=60)
        killed.kill()
    assert not out.exists()
    prepare_into(out, settings(export))
    assert manifest(out).runner == "native"
    assert not list(tmp_path.glob(".out*"))


def test_the_users_folders_are_reported_and_never_changed(export, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(ModelError, match="already holds"):
        prepare_into(export, settings(export))
    prepare_into(out, settings(export))
    prepare_into(out, settings(export))
    with pytest.raises(ModelError, match="already holds"):
        prepare_into(out, settings(shutil.copytree(export, tmp_path / "a fine-tune of the same size")))
    with pytest.raises(ModelError, match="already holds"):
        prepare_into(out, settings(export, precision="int4"))
    with pytest.raises(ModelError, match=r"precision int.*, not fp32"):
        manifest(out, precision="fp32")

    (out / WEIGHTS).write_bytes(b"cut")
    with pytest.raises(ModelError, match=r"damaged: weights\.bin"):
        manifest(out)
    (out / MANIFEST).write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(ModelError, match="upgrade"):
        manifest(out)


def test_what_an_export_cannot_give_is_refused(export, published, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ModelError, match="precision fp32 needs safetensors"):
        manifest(export, precision="fp32")
    with pytest.raises(ModelError, match=r"GPU export .* needs CUDA"):
        manifest(published("phi3-4k", "int4", "cuda"), device="auto")
