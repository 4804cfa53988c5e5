"""Where compiled code is kept. The compiler itself has run once already, and is not waited for again."""

import pytest

from genai_serving.core.errors import ModelError
from genai_serving.kernels import library
from genai_serving.kernels.targets import PLAIN, TARGETS, VARIABLE, chosen_target


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The targets that have been compiled, from an empty cache and an empty environment."""
    targets = []
    monkeypatch.setattr(library, "_compile", lambda target: targets.append(target) or target.name.encode())
    monkeypatch.setenv("GENAI_SERVING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("sys.prefix", str(tmp_path / "environment"))
    return targets


def test_the_cache_is_by_target_and_version(compiled, monkeypatch):
    for target in [*TARGETS.values()] * 2:
        assert library.compiled_code(target) == target.name.encode()
    assert compiled == list(TARGETS.values())
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    library.compiled_code(PLAIN)
    assert compiled.count(PLAIN) == 2


def test_damaged_code_never_runs(compiled, tmp_path):
    library.compiled_code(PLAIN)
    (file,) = tmp_path.rglob("*.zlib")
    file.write_bytes(file.read_bytes().replace(file.read_bytes()[4:5], b"?"))
    assert library.compiled_code(PLAIN) == b"plain"
    assert compiled == [PLAIN, PLAIN]


def test_a_cache_that_cannot_be_written_only_costs_the_compile(compiled, tmp_path, caplog):
    (tmp_path / "cache").touch()  # root would write to a folder whatever its mode
    assert library.compiled_code(PLAIN) == b"plain"
    assert "compiled at every start" in caplog.text


def test_an_image_holds_the_kernels_of_every_cpu(compiled, tmp_path, monkeypatch):
    library.bundle_kernels()
    compiled.clear()
    monkeypatch.setenv("GENAI_SERVING_CACHE", str(tmp_path / "another"))
    assert all(library.compiled_code(target) == name.encode() for name, target in TARGETS.items())
    assert not compiled


def test_a_target_can_be_forced_only_where_it_runs(monkeypatch):
    monkeypatch.setenv(VARIABLE, " Plain ")
    assert chosen_target() == PLAIN
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", dict)
    monkeypatch.setenv(VARIABLE, "avx2")
    with pytest.raises(ModelError, match=f"{VARIABLE} is 'avx2', and this CPU runs only: plain"):
        chosen_target()
