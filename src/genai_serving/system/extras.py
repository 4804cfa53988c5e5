"""Naming the extra that a feature needs, in place of an ImportError."""

import importlib.util

from genai_serving.core.errors import ModelError


def require(extra: str, needed_by: str) -> None:
    """Each extra is named for the module that it brings."""
    if not importlib.util.find_spec(extra):
        raise ModelError(f"{needed_by} needs the extra [{extra}]: in the checkout, pip install '.[{extra}]'")
