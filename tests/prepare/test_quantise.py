import shutil
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest
import transformers

from genai_serving.prepare.measure import divergence
from genai_serving.prepare.quantiser import quantise_weights
from tests.support.logits import open_runner, reference_logits, run_rows

UNSEEN = (
    "Bread rises because yeast turns sugar into gas, and the dough is elastic enough to hold it. A baker "
    "in a cold kitchen should wait longer, not add more yeast. When the loaf sounds hollow, take it out "
    "and leave it on a rack for 30 minutes; cutting it sooner lets the steam out and makes the crumb gummy."
)

MULTIPLY = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
numpy.save(sys.argv[2], session.run(None, {"x": numpy.full((5, 1024), 255, numpy.uint8)})[0])
"""


def test_int8_passes_the_gate_on_text_that_it_has_not_seen(smol):
    tokens = transformers.AutoTokenizer.from_pretrained(smol).encode(UNSEEN)
    assert divergence(reference_logits(smol, tokens), run_rows(open_runner(smol), [tokens])[0]) < 0.02


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind provides the CPU without VNNI")
def test_weights_cannot_saturate_a_cpu_without_vnni(tmp_path):
    floats = np.random.default_rng(0).normal(size=(64, 1024)).astype(np.float32)
    ours, _ = quantise_weights(floats)
    full_range = np.rint(floats / np.abs(floats).max(axis=1, keepdims=True) * 127).astype(np.int8).T
    weights = np.hstack([ours, full_range])

    x, y = ir.val("x", ir.DataType.UINT8), ir.val("y", ir.DataType.FLOAT)
    w, one = (
        ir.val("w", const_value=ir.tensor(weights)),
        ir.val("one", const_value=ir.tensor(np.float32([1]))),
    )
    node = ir.node("MatMulIntegerToFloat", [x, w, one, one], domain="com.microsoft", outputs=[y])
    graph = ir.Graph(
        [x], [y], nodes=[node], initializers=[w, one], opset_imports={"": 21, "com.microsoft": 1}
    )
    ir.save(ir.Model(graph, ir_version=10), tmp_path / "graph.onnx")
    emulated = ["valgrind", "-q", "--tool=none", sys.executable, "-c", MULTIPLY, "graph.onnx", "y.npy"]
    subprocess.run(emulated, cwd=tmp_path, check=True)

    exact = np.load(tmp_path / "y.npy") == 255 * weights.sum(axis=0, dtype=np.int64)
    assert exact[:, :64].all()
    assert not exact[:, 64:].all(), "the emulated CPU does not saturate, so this proves nothing"
