"""Writing a decoder's arrays a layer at a time, with each matrix at every width that may be chosen."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from genai_serving.kernels.layout import PANEL, ROTATION, ZERO, Floats, pack, pair_up
from genai_serving.prepare import quantiser
from genai_serving.prepare.native.float_pass import FloatPass
from genai_serving.prepare.native.weights import Linear, Reader
from genai_serving.runners.native import storage
from genai_serving.runners.native.decoder import GATE_UP
from genai_serving.runners.native.storage import EMBEDDING, Arrays, Extent, StoredDecoder
from genai_serving.system.logs import with_progress

# The bits of each matrix, by its name.
Widths = Mapping[str, int]


class Draft:
    """`logits` are those of the unrounded weights on `sample`, which calibration does not see."""

    def __init__(
        self,
        reader: Reader,
        widths: tuple[int, ...],
        calibration: list[list[int]],
        sample: list[int],
        file: Path,
    ) -> None:
        self.decoder, self._widths, self._file = reader.decoder, widths, file
        self._calibration_rows = sum(map(len, calibration))
        self._common: dict[str, Extent] = {}
        self._versions: dict[str, dict[int, dict[str, Extent]]] = {}
        # The number of weights in each matrix.
        self.sizes: dict[str, int] = {}
        with file.open("wb") as stream:
            self.logits = self._write(reader, [*calibration, sample], stream)

    def arrays(self, widths: Widths) -> Arrays:
        return storage.mapped(self._file, self._extents(widths))

    def save(self, widths: Widths, folder: Path) -> None:
        """In the order of their use, so that a pass reads the file from front to back."""
        extents: dict[str, Extent] = {}
        with (folder / storage.WEIGHTS).open("wb") as stream:
            for name, extent in sorted(self._extents(widths).items(), key=lambda item: item[1].offset):
                extents |= storage.append(stream, storage.mapped(self._file, {name: extent}))
        stored = StoredDecoder(decoder=self.decoder, arrays=extents)
        (folder / storage.DESCRIPTION).write_text(stored.model_dump_json())

    def _extents(self, widths: Widths) -> dict[str, Extent]:
        chosen = (versions[widths[matrix]] for matrix, versions in self._versions.items())
        return self._common | {name: extent for extents in chosen for name, extent in extents.items()}

    def _write(self, reader: Reader, sequences: list[list[int]], stream: BinaryIO) -> Floats:
        embedding = reader.embedding()
        self._common |= storage.append(stream, {EMBEDDING: embedding.astype(np.float16, order="C")})
        floats = FloatPass(
            self.decoder, embedding, sequences, lambda *seen: self._write_matrix(stream, *seen)
        )
        del embedding
        for index in with_progress("Quantising the layers", range(len(self.decoder.layers))):
            layer = reader.layer(index)
            if layer.head_norms is not None:
                self._common |= storage.append(stream, {f"{index}.head_norms": layer.head_norms})
            floats.run_layer(index, layer)
            del layer
        return floats.last_logits(reader.head())

    def _write_matrix(self, stream: BinaryIO, name: str, linear: Linear, rows: Floats) -> None:
        rows = rows[: self._calibration_rows]
        weight_energy = np.mean([quantiser.channel_energy(block) for block in linear.blocks()], axis=0)
        smoothing = quantiser.smoothing_for(quantiser.channel_energy(rows), weight_energy)
        # The kernels' rotation has no factor of its own.
        gains = (1 if linear.norm is None else linear.norm) / smoothing / ROTATION**0.5
        bias = np.zeros(len(linear.weights), np.float32) if linear.bias is None else linear.bias
        common = {f"{name}.gains": gains, f"{name}.bias": _in_panel_order(name, bias)}
        if linear.norm_after is not None:
            common[f"{name}.norm"] = linear.norm_after
        self._common |= storage.append(stream, common)

        rounders = {bits: _rounder(bits, rows, smoothing) for bits in self._widths}
        blocks = (quantiser.rotated(block * smoothing, ROTATION) for block in linear.blocks())
        rounded = [{bits: rounder(block) for bits, rounder in rounders.items()} for block in blocks]
        self.sizes[name], self._versions[name] = linear.weights.size, {}
        for bits in self._widths:
            parts = zip(*(block.pop(bits) for block in rounded), strict=True)
            levels, scales = (_in_panel_order(name, np.concatenate(part)) for part in parts)
            offsets = -ZERO * levels.sum(axis=1, dtype=np.int32)
            arrays = {
                f"{name}.scales": scales,
                f"{name}.offsets": offsets,
                f"{name}.panels": pack(levels, bits),
            }
            self._versions[name][bits] = storage.append(stream, arrays)


def _rounder(
    bits: int, rows: Floats, smoothing: Floats
) -> Callable[[Floats], tuple[quantiser.Levels, Floats]]:
    return (
        quantiser.round_to_eight
        if bits == 8
        else quantiser.SixBitRounder(quantiser.rotated(rows / smoothing, ROTATION))
    )


def _in_panel_order(name: str, outputs: NDArray[Any]) -> NDArray[Any]:
    """Outputs of zero fill the last panel."""
    if name.endswith(GATE_UP):
        return pair_up(*np.split(outputs, 2))
    return np.pad(outputs, [(0, -len(outputs) % PANEL), *[(0, 0)] * (outputs.ndim - 1)])
