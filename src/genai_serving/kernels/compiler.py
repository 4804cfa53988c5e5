"""The program that `library` runs: it writes the kernels to standard output, as one object file.

Numba takes the CPU from its environment, which must be a target's. So any machine can compile for any target.
"""

import gc
import sys
from collections.abc import Callable
from typing import Any, get_type_hints

import numba
from llvmlite import binding
from numba import types

from genai_serving.kernels import operations
from genai_serving.kernels.board import Board
from genai_serving.kernels.layout import element_type
from genai_serving.kernels.source import attention, cache, matmul, rows, tickets
from genai_serving.kernels.source.primitives import OPTIONS

_KERNELS: dict[type, tuple[Callable[..., int], Callable[..., None]]] = {
    operations.Quantise: (rows.count_quantise_tasks, rows.run_quantise_task),
    operations.Multiply: (matmul.count_tasks, matmul.run_task),
    operations.AddNormed: (rows.count_add_tasks, rows.run_add_task),
    operations.Keep: (rows.count_keep_tasks, rows.run_keep_task),
    operations.Remember: (cache.count_tasks, cache.run_task),
    operations.Attend: (attention.count_tasks, attention.run_task),
    operations.Merge: (attention.count_merge_tasks, attention.run_merge_task),
}
_SCRATCH = types.CPointer(types.uint8)


def object_file() -> bytes:
    entries = {"lead": _team_entry(tickets.lead), "assist": _team_entry(tickets.assist)}
    for operation, kernels in _KERNELS.items():
        entries |= _operation_entries(operation, *kernels)
    module = binding.parse_assembly("")
    for name, entry in entries.items():
        part = binding.parse_assembly(entry.inspect_llvm())
        part.get_function(entry.native_name).name = name
        module.link_in(part)
    for function in module.functions:
        if not function.is_declaration and function.name not in entries:
            function.linkage = "internal"

    # It would split and regroup products to shorten their chains, which the many sums of a tile do not need.
    binding.set_option("", "-x86-machine-combiner=false")
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(features=numba.config.CPU_FEATURES, opt=3, jit=True)
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def _team_entry(role: Callable[..., None]) -> Any:
    def entry(board: Any, scratch: Any) -> None:
        role(board[0], scratch)

    return numba.cfunc(types.void(types.CPointer(_numba_type(Board)), _SCRATCH), **OPTIONS)(entry)


def _operation_entries(kind: type, count_tasks: Callable[..., int], run_task: Callable[..., None]) -> Any:
    def count(operation: Any, threads: int) -> int:
        return count_tasks(operation[0], threads)

    def run(operation: Any, task: int, tasks: int, scratch: Any) -> int:
        run_task(operation[0], task, tasks, scratch)
        return 0

    fields, number = types.CPointer(_numba_type(kind)), types.int64
    return {
        f"count{kind.__name__}": numba.cfunc(number(fields, number), **OPTIONS)(count),
        f"run{kind.__name__}": numba.cfunc(number(fields, number, number, _SCRATCH), **OPTIONS)(run),
    }


def _numba_type(annotation: Any) -> Any:
    """Every field takes eight bytes, as in a `library.Struct`."""
    if annotation in (int, float):
        return numba.typeof(annotation())
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(
            list(map(_numba_type, get_type_hints(annotation).values())), annotation
        )
    return types.CPointer(numba.from_dtype(element_type(annotation)))


if __name__ == "__main__":
    gc.disable()  # it would take a fifth of the time
    sys.stdout.buffer.write(object_file())
