"""Skipping the part of an encoder's last layer that a classifier never reads."""

from typing import Any

import torch


def keep_only_first_token(model: Any) -> None:
    """After the last attention, run only the first token, if a probe shows that the logits stay the same."""
    norms = [module for module in model.base_model.modules() if isinstance(module, torch.nn.LayerNorm)]
    if len(norms) < 2 or model.config.is_encoder_decoder:
        return
    probe = torch.arange(10, 22, device=model.device)[None]
    with torch.inference_mode():
        expected = model(probe).logits
        hook = norms[-2].register_forward_hook(lambda _, __, states: states[:, :1])
        try:
            agrees = torch.allclose(model(probe).logits, expected, atol=1e-5)
        except (RuntimeError, IndexError):
            agrees = False
    if not agrees:
        hook.remove()
