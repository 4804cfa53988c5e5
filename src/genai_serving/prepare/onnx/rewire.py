"""From a GenAI graph, whose rows move in step, to one that takes the inputs of `runners.feeds`."""

import onnx_ir as ir

from genai_serving.prepare.onnx.export import rotary_switch
from genai_serving.prepare.onnx.graph import (
    Editor,
    attention_nodes,
    downstream,
    input_at,
    redirect,
    replace_output,
)
from genai_serving.runners.onnx.feeds import LOGITS, Input, kv_names

# GroupQueryAttention's inputs.
_QKV, _PAST, _LAST_POSITIONS, _LONGEST, _POSITIONS, _CHUNK_LENGTHS = range(3), (3, 4), 5, 6, 9, 16

_NEW_INPUTS: dict[Input, tuple[ir.DataType, list[int | str]]] = {
    Input.PAD: (ir.DataType.INT64, ["slots", "longest", 2]),
    Input.UNPAD: (ir.DataType.INT64, [1, "tokens", 2]),
    Input.WANTED: (ir.DataType.INT64, ["wanted"]),
    Input.CHUNK_LENGTHS: (ir.DataType.INT32, ["slots"]),
    Input.LAST_POSITIONS: (ir.DataType.INT32, ["slots"]),
    Input.LONGEST: (ir.DataType.INT32, []),
    Input.LONG_ROTARY: (ir.DataType.BOOL, []),
}


class UnbatchableError(Exception):
    """Why the batched runner cannot take a graph."""


def rewire(model: ir.Model) -> None:
    graph, edit = model.graph, Editor(model, "rewired")
    attentions = attention_nodes(graph)
    if not attentions:
        raise UnbatchableError("its attention is not GroupQueryAttention")
    new = {name: ir.val(name.value, dtype, ir.Shape(shape)) for name, (dtype, shape) in _NEW_INPUTS.items()}
    graph.inputs.extend(new.values())

    logits = next((output for output in graph.outputs if output.name == LOGITS), None)
    if logits is None or logits.shape is None or logits.shape[1] == 1:
        raise UnbatchableError("it does not give logits at every position")
    graph.outputs[:] = [logits]
    if logits.dtype != ir.DataType.FLOAT:
        widened = edit.op("Cast", logits, to=ir.DataType.FLOAT)
        widened.dtype = ir.DataType.FLOAT
        replace_output(graph, logits, widened)

    if switch := rotary_switch(graph):
        redirect(list(switch[0].uses()), new[Input.LONG_ROTARY])
    for layer, attention in enumerate(attentions):
        flat = _pad_around(edit, attention, new)
        _expose_kv(graph, attention, layer)
    _keep_wanted(edit, flat, new[Input.WANTED])
    edit.finish()

    graph.inputs[:] = [value for value in graph.inputs if value.uses()]
    fed = {*Input, *(kv_names(tensor)[0] for tensor in range(2 * len(attentions)))}
    if unfed := [str(value.name) for value in graph.inputs if value.name not in fed]:
        raise UnbatchableError(f"it needs the input {unfed[0]}")
    _forget_shapes(graph)


def _pad_around(edit: Editor, attention: ir.Node, new: dict[Input, ir.Value]) -> ir.Value:
    """Give attention a row for each slot, and return its result as flat tokens again."""
    attention.resize_inputs(max(len(attention.inputs), _CHUNK_LENGTHS + 1))
    for index in (*_QKV, _POSITIONS):
        if flat := input_at(attention, index):
            attention.replace_input_with(index, edit.op("GatherND", flat, new[Input.PAD]))
    attention.replace_input_with(_LAST_POSITIONS, new[Input.LAST_POSITIONS])
    attention.replace_input_with(_LONGEST, new[Input.LONGEST])
    attention.replace_input_with(_CHUNK_LENGTHS, new[Input.CHUNK_LENGTHS])
    unpadded = edit.op("GatherND", attention.outputs[0], new[Input.UNPAD])
    replace_output(edit.graph, attention.outputs[0], unpadded)
    return unpadded


def _expose_kv(graph: ir.Graph, attention: ir.Node, layer: int) -> None:
    for offset, index in enumerate(_PAST):
        past, present = attention.inputs[index], attention.outputs[1 + offset]
        if past is None or not past.is_graph_input() or len(past.uses()) > 1 or present.uses():
            raise UnbatchableError("its layers do not each have a plain KV cache")
        past.name, present.name = kv_names(2 * layer + offset)
        graph.outputs.append(present)


def _keep_wanted(edit: Editor, last_attention: ir.Value, wanted: ir.Value) -> None:
    """After the last attention tokens no longer meet, so only those whose logits are wanted go on."""
    tail = downstream([last_attention])
    per_token = downstream(value for value in edit.graph.inputs if value.name == Input.TOKENS) - tail
    for value in [output for node in edit.graph if node in per_token for output in node.outputs]:
        if uses := [use for use in value.uses() if use.node in tail]:
            redirect(uses, edit.op("Gather", value, wanted, axis=1))


def _forget_shapes(graph: ir.Graph) -> None:
    """The runtime trusts dimensions of one name to be equal, which they no longer are."""
    for value in [*graph.inputs, *(output for node in graph for output in node.outputs)]:
        if value.name not in _NEW_INPUTS:
            value.shape = None
