"""Whatever would take a kernel outside its memory is refused first."""

import numpy as np
import pytest

from genai_serving.kernels import operations as ops
from genai_serving.kernels.bounds import BoundsError, Stretch, check_operation
from genai_serving.kernels.placement import new_placement, place
from genai_serving.runners.base import Chunk
from tests.support.logits import open_runner


@pytest.fixture(scope="module")
def runner(safetensors):
    return open_runner(safetensors("gemma3"))


def with_one_array_changed(fields, change):
    for name, field in fields._asdict().items():
        if isinstance(field, np.ndarray) and field.size:
            yield name, fields._replace(**{name: change(field)})
        elif isinstance(field, tuple):
            for inner, changed in with_one_array_changed(field, change):
                yield inner, fields._replace(**{name: changed})


@pytest.mark.parametrize(
    "change",
    [lambda array: array.ravel()[:0], lambda array: np.empty(array.shape, np.complex64)],
    ids=["short", "of another type"],
)
def test_every_array_of_every_operation_is_checked(runner, change):
    program = {type(operation): operation for operation in runner._forward.body()}
    assert len(program) == len(ops.Operation.__args__)
    for operation in program.values():
        check_operation(operation)
        for name, changed in with_one_array_changed(operation, change):
            if name != "tables":  # `place` cannot fill a short one
                with pytest.raises(BoundsError):
                    check_operation(changed)


@pytest.mark.parametrize(
    "stretch",
    [(0, 1, [4]), (0, 1, [-1]), (-1, 1, [0]), (64, 1, [0]), (0, 0, [0]), (0, 9, [0]), (0, 1, [0] * 5)],
)
def test_rows_and_pages_are_checked(stretch):
    with pytest.raises(ValueError, match=r"the kernels cannot take|could not broadcast"):
        place(new_placement(rows=8, page_count=4, table_entries=4), [Stretch(*stretch)])


@pytest.mark.parametrize(
    "chunk", [Chunk(0, 0, [640], 1), Chunk(0, 0, [-1], 1), Chunk(0, 0, [5], 2), Chunk(0, 0, [5] * 513, 1)]
)
def test_a_bad_step_is_refused_and_harms_no_other(runner, chunk):
    (expected,) = runner.run([Chunk(1, 0, [7, 8], 1)])
    with pytest.raises(BoundsError):
        runner.run([chunk])
    np.testing.assert_array_equal(runner.run([Chunk(1, 1, [8], 1)])[0], expected)
