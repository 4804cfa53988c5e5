"""From a source to a graph: export, repair, rewire, quantise, and check each against the original."""

import gc
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from genai_serving.core.errors import ModelError, last_line
from genai_serving.prepare.manifest import Manifest, load_runner
from genai_serving.prepare.measure import divergence, logits_of, passes_gate, quality_tokens, resources_for
from genai_serving.prepare.onnx.convert import ConversionError, convert
from genai_serving.prepare.onnx.export import Export
from genai_serving.prepare.onnx.int8 import quantised_graph
from genai_serving.prepare.onnx.reference import Reference
from genai_serving.prepare.onnx.rewire import UnbatchableError, rewire
from genai_serving.prepare.plan import Plan
from genai_serving.runners.base import Logits, Runner
from genai_serving.system.logs import stage

log = logging.getLogger(__name__)

# A mean KL divergence, in nats per token. Converting and rewiring change only the rounding.
_ROUNDING_TOLERANCE = 0.01

_CANDIDATE_GRAPH = "candidate.onnx"
_INT8_WEIGHTS = "int8.data"


def build_graph(source: Path, plan: Plan, origin: str, folder: Path) -> Manifest:
    if plan.convert_to:
        return _from_safetensors(source, plan, origin, folder)
    return _Build(Export(source).repaired_copy(folder), plan, origin).run()


def _from_safetensors(source: Path, plan: Plan, origin: str, folder: Path) -> Manifest:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch, plans = Path(name), {folder: plan}
        if plan.convert_to == "int4":  # its rounding would hide a fault, so the check runs on an exact twin
            plans = {scratch / "twin": replace(plan, convert_to="fp32", device="cpu")} | plans
        with stage(f"Converting the safetensors to {plan.convert_to} ONNX"):
            exports, reference = convert(source, plans, scratch)
        builds = [_Build(export, plans[export.folder], origin) for export in exports]
        with stage("Comparing it with transformers"):
            difference = builds[0].divergence_from(reference)
        if not difference <= _ROUNDING_TOLERANCE:
            raise ConversionError(
                source, f"the export's logits differ from transformers' (KL {difference:.3f})"
            )
        log.info(
            "The conversion has KL %.4f from transformers, over %d tokens", difference, reference.longest
        )
    return builds[-1].run()


class _Build:
    """Each step tries a candidate graph beside the original. The last that passed takes its place."""

    def __init__(self, export: Export, plan: Plan, origin: str) -> None:
        self._export, self._plan, self._folder = export, plan, export.folder
        self._manifest = Manifest(
            origin=origin,
            architecture=export.architecture,
            device=plan.device,
            precision=export.precision,
            runner="genai",
            runner_reason="it was asked for",
        )
        self._sample = quality_tokens(self._folder, export.architecture)
        self._reference = export.logits(self._sample, plan.device)
        self._graph = export.model
        if plan.runner != "genai":
            with stage("Rewiring the graph for batching"):
                self._graph = self._batched() or export.model
        if plan.runner not in ("auto", self._manifest.runner):
            raise ModelError(f"runner {plan.runner} cannot serve this model: {self._manifest.runner_reason}")

    def divergence_from(self, reference: Reference) -> float:
        """Of the unquantised graph, on the runner that will serve it."""
        graph = _CANDIDATE_GRAPH if self._manifest.runner == "batched" else self._export.architecture.graph
        runner = self._runner(graph, reference.longest)
        if runner.capacity.context < reference.longest:
            raise ModelError(
                f"too little memory is left to check the conversion on {reference.longest} tokens"
            )
        return reference.divergence_of(runner)

    def run(self) -> Manifest:
        if self._plan.int8:
            with stage("Quantising to int8"):
                quantised = self._quantised()
            if quantised:
                (self._folder / _CANDIDATE_GRAPH).replace(self._export.graph_file)
                for name in self._export.weight_files():
                    (self._folder / name).unlink()
                return self._manifest
        for name in (_CANDIDATE_GRAPH, _INT8_WEIGHTS):
            (self._folder / name).unlink(missing_ok=True)
        ir.save(self._graph, self._export.graph_file)
        return self._manifest

    def _batched(self) -> ir.Model | None:
        model, manifest = self._export.load_graph(), self._manifest
        manifest.runner, manifest.runner_reason = "batched", "its logits agree with onnxruntime-genai's"
        try:
            rewire(model)
            ir.save(model, self._folder / _CANDIDATE_GRAPH)
            difference = divergence(self._reference, self._logits(_CANDIDATE_GRAPH))
            if not difference <= _ROUNDING_TOLERANCE:
                raise UnbatchableError(f"rewired, its logits differ (KL {difference:.3f})")
        except ModelError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            manifest.runner, manifest.runner_reason = (
                "genai",
                f"the graph cannot be batched: {last_line(error)}",
            )
            return None
        return model

    def _quantised(self) -> bool:
        self._write_quantised()
        gc.collect()  # the graph's reference cycles hold a whole copy of the weights
        difference = divergence(self._reference, self._logits(_CANDIDATE_GRAPH))
        if passes_gate(8, difference, self._export.precision) or not self._plan.gated:
            self._manifest.precision, self._manifest.divergence = "int8", difference
            return True
        return False

    def _write_quantised(self) -> None:
        model = quantised_graph(self._export)
        if self._manifest.runner == "batched":
            rewire(model)
        ir.save(model, self._folder / _CANDIDATE_GRAPH, external_data=_INT8_WEIGHTS)

    def _logits(self, graph: str) -> Logits:
        return logits_of(self._runner(graph, len(self._sample)), self._sample)

    def _runner(self, graph: str, tokens: int) -> Runner:
        architecture = self._manifest.architecture.model_copy(update={"graph": graph})
        manifest = self._manifest.model_copy(update={"architecture": architecture})
        return load_runner(self._folder, manifest, resources_for(tokens))
