"""Turns TensorFlow's graphs into nodes. Calls are inlined, and loops and branches nest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.ir.control import Branch, Loop, trim
from tf_octet.ir.graph import Graph, Node, Shape, Tensor, constant
from tf_octet.ir.stock import Stock

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_IDENTITIES = ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot")
_V1_CONTROL_FLOW = ("Switch", "Merge", "Enter", "RefSwitch", "RefEnter")
# Other attributes with a leading underscore describe the old graph: colocation, gradients, shapes.
_KEPT_HINTS = ("_lower_using_switch_merge", "_read_only_resource_inputs", "_XlaMustCompile")
# Shape inference reads constants such as axes and paddings. Larger ones are not worth copying.
_MAX_TRACED_CONSTANT = 64


def import_function(function: Any, captured: dict[int, Tensor]) -> Graph:
    """Imports a concrete function. Nodes are named by their ops' full paths.

    `captured` holds the tensors made for captures so far, by `id`, so that the functions of one
    model share them. Control edges are dropped: stateful nodes keep their order instead.
    """
    body = function.graph
    captures = function.captured_inputs
    inputs = [_describe(t, t.op.name) for t in body.inputs[: len(body.inputs) - len(captures)]]
    for capture in captures:
        if id(capture) not in captured:
            captured[id(capture)] = Tensor("capture", capture.dtype, _shape(capture), None, capture)
    nodes: list[Node] = []
    arguments = inputs + [captured[id(capture)] for capture in captures]
    outputs = _inline(body, body.inputs, arguments, body.outputs, "", nodes)
    return Graph(nodes, inputs, outputs).pruned().everywhere(trim)


def trace(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Graph:
    """Imports what a few lines of TensorFlow code do to `inputs`."""
    with tf.Graph().as_default() as body:
        parameters = [_stand_in(tensor) for tensor in inputs]
        results = tf.nest.flatten(function(*parameters))
    nodes: list[Node] = []
    outputs = _inline(body, parameters, inputs, results, "", nodes)
    return Graph(nodes, list(inputs), outputs)


def _stand_in(tensor: Tensor) -> tf.Tensor:
    if tensor.value is not None and tensor.value.size <= _MAX_TRACED_CONSTANT:
        return tf.constant(tensor.value, tensor.dtype)
    return tf.compat.v1.placeholder(tensor.dtype, tensor.shape)


def _inline(
    body: tf.Graph,
    parameters: Sequence[tf.Tensor],
    arguments: Sequence[Tensor],
    results: Sequence[tf.Tensor],
    scope: str,
    nodes: list[Node],
) -> list[Tensor]:
    """Appends the ops of `body` to `nodes`, and returns the tensors for `results`."""
    known = {t.name: argument for t, argument in zip(parameters, arguments, strict=True)}
    for op in _in_order(body):
        if op.type == "NoOp" or (op.outputs and op.outputs[0].name in known):
            continue
        outputs = _import_op(op, [known[t.name] for t in op.inputs], scope + op.name, nodes)
        for old, new in zip(op.outputs, outputs, strict=False):
            new.refine(_shape(old))
            known[old.name] = new
    return [known[t.name] for t in results]


def _in_order(body: tf.Graph) -> list[tf.Operation]:
    """A loaded graph need not list an op after those that it waits for."""
    ordered: dict[str, tf.Operation] = {}
    stack = body.get_operations()[::-1]
    while stack:
        op = stack[-1]
        if op.type in _V1_CONTROL_FLOW:
            raise ValueError(
                f"{op.name!r} is TensorFlow 1 control flow ({op.type}) inside a TensorFlow 2 loop "
                "or branch, which cannot be converted."
            )
        before = [t.op for t in op.inputs] + list(op.control_inputs)
        missing = [other for other in before if other.name not in ordered]
        if missing:
            stack.extend(missing)
        else:
            ordered.setdefault(op.name, stack.pop())
    return list(ordered.values())


def _import_op(
    op: tf.Operation, inputs: list[Tensor], path: str, nodes: list[Node]
) -> list[Tensor]:
    if op.type == "Const":
        return [constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype, path)]
    if op.type in _IDENTITIES:
        return inputs
    attrs = {k: v for k, v in op.node_def.attr.items() if k[0] != "_" or k in _KEPT_HINTS}
    functions = _tf_private.called_functions(op)
    scope = path[: path.rfind("/") + 1]
    if op.type in CALLS and not _needs_xla(attrs, functions[0].graph):
        body = functions[0].graph
        return _inline(body, body.inputs, inputs, body.outputs, scope, nodes)
    outputs = [_describe(t, path) for t in op.outputs]
    if control := _control(op, inputs, outputs, path):
        nodes.append(control)
        return outputs
    pure = not op.op_def.is_stateful
    nodes.append(
        Stock(
            name=path,
            inputs=inputs,
            outputs=outputs,
            op=op.type,
            attrs=attrs,
            pure=pure,
            functions=functions,
        )
    )
    return outputs


def _control(
    op: tf.Operation, inputs: list[Tensor], outputs: list[Tensor], path: str
) -> Node | None:
    """None for other ops, and for raw ones whose condition is a number or a string."""

    def graphs(*attrs: str) -> tuple[Graph, ...]:
        scope = path[: len(path) - len(op.name)]
        return tuple(_nested(f.graph, scope) for f in _tf_private.called_functions(op, attrs))

    fields: dict[str, Any] = {"name": path, "inputs": inputs, "outputs": outputs, "op": op.type}
    if op.type in _LOOPS:
        shapes = tuple(map(_shape, op.outputs))
        loop = Loop(graphs=graphs("cond", "body"), shapes=shapes, **fields)
        return loop if _is_flag(loop.graphs[0].outputs[0]) else None
    if op.type not in _BRANCHES:
        return None
    if op.type.endswith("Case"):
        return Branch(graphs=graphs("branches"), **fields)
    return (
        Branch(graphs=graphs("then_branch", "else_branch"), **fields)
        if _is_flag(inputs[0])
        else None
    )


def _is_flag(tensor: Tensor) -> bool:
    return tensor.dtype == tf.bool and not tensor.rank


def _nested(body: tf.Graph, scope: str) -> Graph:
    inputs = [_describe(tensor, tensor.op.name) for tensor in body.inputs]
    nodes: list[Node] = []
    outputs = _inline(body, body.inputs, inputs, body.outputs, scope, nodes)
    return Graph(nodes, inputs, outputs).pruned()


def _needs_xla(attrs: dict[str, Any], body: tf.Graph) -> bool:
    """Whether a compiled call holds ops that may have no CPU kernel outside XLA."""
    return (
        "_XlaMustCompile" in attrs
        and attrs["_XlaMustCompile"].b
        and any(op.type == "Conv3D" or op.type.startswith("Xla") for op in body.get_operations())
    )


def _describe(tensor: tf.Tensor, name: str) -> Tensor:
    return Tensor(name, tensor.dtype, _shape(tensor))


def _shape(tensor: tf.Tensor) -> Shape | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
