"""KV memory: for each layer a key and a value tensor, `[slots, heads, positions, head size]`."""

import mmap
import sys
from typing import Protocol

import numpy as np
import onnx_ir as ir
import onnxruntime

from genai_serving.core.settings import Device
from genai_serving.system.machine import reserve

Shape = tuple[int, int, int, int]


class KvMemory(Protocol):
    def address(self, tensor: int, slot: int) -> int: ...

    def copy(self, source: int, target: int, length: int) -> None: ...

    def trim(self, slot: int, length: int) -> None: ...


class HostMemory:
    """Address space for every slot at full length, of which only written pages take memory."""

    def __init__(self, tensors: int, shape: Shape, dtype: str) -> None:
        size = tensors * int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._pages = reserve(size)
        if sys.platform == "linux":
            # With huge pages, a head's first token would commit 2 MB.
            self._pages.madvise(mmap.MADV_NOHUGEPAGE)
        self._kv = np.frombuffer(self._pages, dtype).reshape(tensors, *shape)
        self._base = self._kv.ctypes.data

    def address(self, tensor: int, slot: int) -> int:
        return self._base + tensor * self._kv.strides[0] + slot * self._kv.strides[1]

    def copy(self, source: int, target: int, length: int) -> None:
        for tensor in self._kv:
            tensor[target, :, :length] = tensor[source, :, :length]

    def trim(self, slot: int, length: int) -> None:
        _, _, head_bytes, token_bytes, _ = self._kv.strides
        for tensor in range(len(self._kv)):
            for head in range(self._kv.shape[2]):
                start = self.address(tensor, slot) - self._base + head * head_bytes
                first = -(-(start + length * token_bytes) // mmap.PAGESIZE) * mmap.PAGESIZE
                last = (start + head_bytes) // mmap.PAGESIZE * mmap.PAGESIZE
                if first < last:
                    self._pages.madvise(mmap.MADV_DONTNEED, first, last - first)


class DeviceMemory:
    """Tensors that ONNX Runtime allocates whole, and that never leave their device."""

    def __init__(self, tensors: int, shape: Shape, dtype: str, device: Device, providers: list[str]) -> None:
        self._device, self._dtype, self._slot_shape = device, np.dtype(dtype), shape[1:]
        # Zeroed, since kernels may read past a row's end before masking it.
        zeros = np.zeros(shape, dtype)
        self._tensors = [
            onnxruntime.OrtValue.ortvalue_from_numpy(zeros.copy() if device == "cpu" else zeros, device)
            for _ in range(tensors)
        ]
        self._slot_bytes = zeros[0].nbytes
        self._copier = onnxruntime.InferenceSession(_identity_graph(self._dtype), providers=providers)

    def address(self, tensor: int, slot: int) -> int:
        return int(self._tensors[tensor].data_ptr() + slot * self._slot_bytes)

    def copy(self, source: int, target: int, length: int) -> None:
        binding, layout = self._copier.io_binding(), (self._device, 0, self._dtype, self._slot_shape)
        for tensor in range(len(self._tensors)):
            binding.bind_input("source", *layout, self.address(tensor, source))
            binding.bind_output("target", *layout, self.address(tensor, target))
            self._copier.run_with_iobinding(binding)

    def trim(self, slot: int, length: int) -> None:
        """A slot keeps its memory."""


def _identity_graph(dtype: np.dtype[np.generic]) -> bytes:
    source, target = (ir.val(name, ir.DataType.from_numpy(dtype)) for name in ("source", "target"))
    nodes = [ir.node("Identity", [source], outputs=[target])]
    graph = ir.Graph([source], [target], nodes=nodes, opset_imports={"": 21}, name="copy")
    return bytes(ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString())
