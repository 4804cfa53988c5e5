"""Carrying out a plan: for our own kernels if they take the model, and otherwise for ONNX Runtime."""

import logging
from dataclasses import replace
from pathlib import Path

from genai_serving.core.errors import ModelError
from genai_serving.prepare.native.build import BeyondGateError, build_native
from genai_serving.prepare.native.weights import NotNativeError
from genai_serving.prepare.onnx.build import build_graph
from genai_serving.prepare.plan import Plan

log = logging.getLogger(__name__)


def build(source: Path, plan: Plan, origin: str, folder: Path) -> None:
    if plan.widths:
        try:
            return build_native(source, plan, origin, folder).write(folder)
        except NotNativeError as reason:
            if plan.runner == "native":
                raise ModelError(
                    f"{source} cannot run natively, as int6 and runner native need: {reason}"
                ) from None
            log.info("It goes to ONNX Runtime, since %s", reason)
            if isinstance(reason, BeyondGateError):  # the graph's int8 would be no nearer
                plan = replace(plan, int8=False)
    return build_graph(source, plan, origin, folder).write(folder)
