"""Every use of a private name of transformers. pyproject.toml pins the releases that have them."""

from typing import Any

from transformers.utils import chat_template_utils

# What transformers puts around a control token that the template wrote, to tell it from a user's text.
CONTROL_START: str = chat_template_utils._CONTROL_TOKEN_START
CONTROL_END: str = chat_template_utils._CONTROL_TOKEN_END


def generation_defaults(pipe: Any) -> dict[str, Any]:
    """The pipeline's own, which lie under its model's."""
    return dict(pipe._default_generation_config.to_diff_dict())


def attention_of(model: Any) -> str:
    return str(model.config._attn_implementation)


def takes_other_attention(model: Any) -> bool:
    return bool(model._supports_attention_backend)
