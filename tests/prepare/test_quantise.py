import shutil
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest
import transformers

from genai_serving.prepare.measure import divergence
from genai_serving.prepare.quantiser import SixBitRounder, round_to_eight, second_moments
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


@pytest.mark.parametrize(
    ("settings", "most"), [({}, 0.03), ({"precision": "int8"}, 0.01), ({"runner": "batched"}, 0.02)]
)
def test_a_real_model_passes_the_gate_on_text_that_it_has_not_seen(smol, settings, most):
    tokens = transformers.AutoTokenizer.from_pretrained(smol).encode(UNSEEN)
    (logits,) = run_rows(open_runner(smol, **settings), [tokens])
    assert divergence(reference_logits(smol, tokens), logits) < most


def test_passing_errors_on_beats_plain_rounding_on_new_activations():
    random = np.random.default_rng(0)
    weights, mixing = random.normal(size=(50, 192)), random.normal(size=(40, 192))
    sample, new = (random.normal(size=(2, 500, 40)) @ mixing).astype(np.float32)
    levels, scales = SixBitRounder(second_moments(sample))(weights.astype(np.float32))
    plain = np.rint(weights / scales[:, None]).clip(-32, 31)
    ours, theirs = (np.square(new @ (each * scales[:, None] - weights).T).mean() for each in (levels, plain))
    assert levels.min() >= -32
    assert levels.max() <= 31
    assert ours < theirs / 2


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind provides the CPU without VNNI")
def test_weights_cannot_saturate_a_cpu_without_vnni(tmp_path):
    floats = np.random.default_rng(0).normal(size=(64, 1024)).astype(np.float32)
    ours = round_to_eight(floats)[0].T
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
