"""How kernels are declared, and the few things beside arithmetic that they do: pointers, atomics, calls."""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils

Function = TypeVar("Function", bound=Callable[..., Any])

Word = Callable[..., Any]

# Numba has no annotations.
intrinsic: Callable[[Word], Word] = extending.intrinsic
_literal_intrinsic: Callable[[Word], Word] = extending.intrinsic(prefer_literal=True)
_overload: Callable[..., Callable[[Word], Word]] = extending.overload

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))

# With these, compiled code needs neither Python nor Numba's runtime.
OPTIONS = {"error_model": "numpy", "_nrt": False}
_INNER = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    return cast(Function, njit(**_INNER)(function))


def inlined(function: Function) -> Function:
    return cast(Function, njit(forceinline=True, **_INNER)(function))


def instruction(result: Any) -> Callable[[Word], Word]:
    """A word that kernels can use, from a function that is given LLVM's builder and then the operands."""

    def define(emit: Word) -> Word:
        @wraps(emit)
        def typer(_: Any, *operands: Any) -> Any:
            return result(*operands), lambda _, builder, __, values: emit(builder, *values)

        return intrinsic(typer)

    return define


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def address(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())


@intrinsic
def _offset(_: Any, array: Any, index: Any) -> Any:
    return array(array, types.int64), lambda _, builder, __, values: builder.gep(values[0], values[1:])


@_overload(operator.getitem, jit_options=OPTIONS | {"forceinline": True})
def _rest(array: Any, index: Any) -> Any:
    def rest(array: Any, index: Any) -> Any:
        return _offset(array, index.start)

    return rest if isinstance(array, types.CPointer) and isinstance(index, types.SliceType) else None


@intrinsic
def view(_: Any, array: Any, dtype: Any) -> Any:
    """The same memory, as elements of another type."""
    result = types.CPointer(dtype.instance_type)
    return result(array, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@_literal_intrinsic
def registers(_: Any, value: Any, count: Any) -> Any:
    """`count` copies of a vector. They stay in registers if every loop over them has constant bounds."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        slots = cgutils.alloca_once(builder, values[0].type, size=count.literal_value)
        for index in range(count.literal_value):
            builder.store(values[0], builder.gep(slots, [I32(index)]))
        return slots

    return types.CPointer(value)(value, count), emit


@instruction(types.void)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Starts to fetch a line into the second-level cache. Any address is safe."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address(builder, array, index, I8), *map(I32, (0, 2, 1)))


@instruction(types.int64)
def increment(builder: Any, counter: Any) -> Any:
    """Returns the number as it was."""
    return builder.atomic_rmw("add", counter, I64(1), "acq_rel")


@instruction(types.int64)
def peek(builder: Any, counter: Any) -> Any:
    return builder.load_atomic(counter, "acquire", 8, typ=I64)


@instruction(types.void)
def publish(builder: Any, counter: Any, number: Any) -> None:
    """A thread that sees the number also sees all that this one wrote before it."""
    builder.atomic_rmw("xchg", counter, number, "acq_rel")


@instruction(types.void)
def pause(builder: Any) -> None:
    if binding.get_process_triple().startswith("x86"):
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@instruction(types.int64)
def call_address(builder: Any, function: Any, operands: Any) -> Any:
    values = cgutils.unpack_tuple(builder, operands)
    signature = ir.FunctionType(I64, [value.type for value in values])
    return builder.call(builder.inttoptr(function, signature.as_pointer()), values)


_transfer = types.int64(types.int32, types.CPointer(types.uint8), types.int64)
read, write = (types.ExternalFunction(name, _transfer) for name in ("read", "write"))
yield_core = types.ExternalFunction("sched_yield", types.int32())
