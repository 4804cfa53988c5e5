"""Every use of a private name of torch. pyproject.toml pins the releases that have them."""

from typing import Any

import torch


def packed_weight(weight: Any, rows: int) -> Any:
    """In the layout that oneDNN's kernel wants for about this many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def packed_linear(rows: Any, weight: Any, bias: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
