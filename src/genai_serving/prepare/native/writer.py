"""Writing a decoder's arrays a layer at a time, with each matrix at every width that may be chosen."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from threadpoolctl import threadpool_limits

from genai_serving.core.errors import ModelError
from genai_serving.kernels.layout import Floats, unpaired
from genai_serving.prepare.native.float_pass import FloatPass
from genai_serving.prepare.native.matrices import product_of, quantise_matrix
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
        self._common: dict[str, Extent] = {}
        self._versions: dict[str, dict[int, dict[str, Extent]]] = {}
        # The number of weights in each matrix.
        self.sizes: dict[str, int] = {}
        # The BLAS's own threads would help only with products, and spin while ours do the rest.
        with file.open("wb") as stream, threadpool_limits(1, "blas"):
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
        floats = FloatPass(self.decoder, embedding, sequences, partial(self._take_matrix, stream))
        del embedding
        for index in with_progress("Quantising the layers", range(len(self.decoder.layers))):
            layer = reader.layer(index)
            if layer.head_norms is not None:
                self._common |= storage.append(stream, {f"{index}.head_norms": layer.head_norms})
            floats.run_layer(index, layer)
            del layer
        return floats.logits(reader.head())

    def _take_matrix(
        self, stream: BinaryIO, name: str, linear: Linear, rows: list[Floats]
    ) -> Callable[[int], Floats]:
        """The sample goes on in floats. Calibration has many more rows, and goes on in eight bits."""
        *calibration, sample = rows
        if not np.isfinite(exact := linear.times(sample)).all():
            raise ModelError(f"the model is damaged: its matrix {name} gives numbers that are not finite")
        gains, matrices = quantise_matrix(linear, calibration, self._widths, gated=name.endswith(GATE_UP))
        self.sizes[name], self._versions[name] = linear.weights.size, {}
        with_norm = gains if linear.norm is None else gains * linear.norm
        for bits in self._widths:
            self._versions[name][bits] = storage.append(
                stream, storage.arrays_of(name, with_norm, matrices[bits])
            )
        if linear.norm_after is not None:
            self._common |= storage.append(stream, {f"{name}.norm": linear.norm_after})

        def product(sequence: int) -> Floats:
            if sequence == len(calibration):
                return exact
            outputs = product_of(rows[sequence], gains, matrices[8])[:, : len(linear.weights)]
            return unpaired(outputs) if name.endswith(GATE_UP) else outputs

        return product
