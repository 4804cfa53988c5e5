"""Linear layers with their weights laid out once for the CPU's kernel.

torch lays them out anew in every call, which on a few rows takes longer than the arithmetic.
"""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from genai_serving.system.torch_compat import packed_linear, packed_weight

# The number of rows that the layout is chosen for.
_ROWS = 16


class PrepackedLinear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.weight = packed_weight(weight.detach().contiguous(), _ROWS)
        self.bias = None if bias is None else bias.detach()

    def forward(self, rows: Any) -> Any:
        return packed_linear(rows, self.weight, self.bias)


def prepack(model: Any) -> bool:
    """False if that has broken the model, as it does one whose code reads a layer's weights directly."""
    # An encoder sees many rows at once, on which this kernel is the slower.
    has_encoder = model.config.is_encoder_decoder
    skipped = set(model.get_encoder().modules()) if has_encoder else set()
    names = [
        name
        for name, layer in model.named_modules()
        if type(layer) in (torch.nn.Linear, Conv1D) and layer not in skipped
    ]
    try:
        for name in names:
            layer = model.get_submodule(name)
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            model.set_submodule(name, PrepackedLinear(weight, layer.bias))
        with torch.inference_mode():
            (model.get_decoder() if has_encoder else model)(torch.arange(5, 9)[None])
    except Exception:  # an unfamiliar architecture can fail in any way
        return False
    return True
