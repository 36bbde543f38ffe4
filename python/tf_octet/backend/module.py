"""Builds the object that TensorFlow saves: lowered graphs as functions, and their weights."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.backend.generation import Generation
from tf_octet.frontend.interface import CALL, Interface, Key, with_batch
from tf_octet.ir import execute
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ops import devices

# A variable costs each call a few microseconds, but TensorFlow holds several copies of a constant.
# So the smallest weights are constants, up to this many bytes in all, and the rest are variables.
_MAX_CONSTANT_BYTES = 2**21


# A graph, a loop around graphs, or TensorFlow code from flat inputs to a list of outputs.
Traceable = Graph | Generation | Callable[..., list[tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class Module:
    """The root object and its signatures. `flat` has the function behind each, and each method."""

    root: Any
    signatures: dict[str, Any]
    interfaces: dict[Key, Interface]
    flat: dict[Key, Any]

    def __call__(self, key: Key, inputs: list[Any]) -> list[tf.Tensor]:
        """From a flat list of inputs to one of outputs. `CALL` runs just what `q(...)` will."""
        function = self._call if key == CALL else self.flat[key]
        outputs = _tf_private.call_with_captures(function, inputs, function.captured_inputs)
        return [y for y in tf.nest.flatten(outputs, expand_composites=True) if y is not None]

    @property
    def weight_bytes(self) -> int:
        """Of the variables that hold weights, and of the constants in its functions."""
        graphs = [f.graph.as_graph_def() for f in dict.fromkeys(self.flat.values())]
        bodies = {f.signature.name: f.node_def for g in graphs for f in g.library.function}
        nodes = itertools.chain(*(graph.node for graph in graphs), *bodies.values())
        constants = (node.attr["value"].tensor for node in nodes if node.op == "Const")
        variables = sum(v.shape.num_elements() * v.dtype.size for v in self.root.octet_weights)
        return int(variables + sum(len(tensor.tensor_content) for tensor in constants))

    @functools.cached_property
    def _call(self) -> Any:
        return self.root.__call__.get_concrete_function()


def build_module(
    endpoints: Mapping[Key, tuple[Interface, Traceable]], resources: Sequence[Any]
) -> Module:
    """`resources` are what the functions capture."""
    root = tf.Module()
    bodies = dict.fromkeys(body for _, body in endpoints.values())
    graphs = [body for body in bodies if isinstance(body, Graph)]
    graphs += [graph for body in bodies if isinstance(body, Generation) for graph in body.graphs]
    weights = _Weights(graphs)
    traced: dict[Traceable, Any] = {}
    signatures = {}
    for key, (interface, graph) in endpoints.items():
        if graph not in traced:
            traced[graph] = _trace(graph, interface, weights)
        if key.is_signature:
            signatures[key.name] = _signature(interface, traced[graph])
        else:
            setattr(root, key.name, _method(interface, traced[graph]))
    if all(
        isinstance(body, Generation) for key, (_, body) in endpoints.items() if key.is_signature
    ):
        interface, graph = endpoints[CALL]
        signatures["serving_default"] = _signature(interface, traced[graph])
    # `keras.layers.TFSMLayer` looks for this name.
    root.serve = getattr(root, "serve", root.__call__)
    root.octet_weights = list(weights.variables.values())
    root.octet_resources = list(resources)
    interfaces = {key: interface for key, (interface, _) in endpoints.items()}
    flat = {key: traced[graph] for key, (_, graph) in endpoints.items()}
    return Module(root, signatures, interfaces, flat)


class _Weights:
    """Holds each distinct array once. Either way a filter reaches its op without being copied."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        uses = [t for g in graphs for node in g.all_nodes() for t in node.inputs if _is_weight(t)]
        counts = Counter(map(_content, uses))
        arrays = {_content(tensor): np.asarray(tensor.value) for tensor in uses}
        self.variables: dict[Hashable, tf.Variable] = {}
        room = _MAX_CONSTANT_BYTES
        for key, array in sorted(arrays.items(), key=lambda item: item[1].nbytes):
            if counts[key] == 1 and array.nbytes <= room:
                room -= array.nbytes
            else:
                name = f"weights_{len(self.variables)}"
                with devices.for_weights():
                    self.variables[key] = _tf_private.plain_variable(array, name=name)

    def read(self, tensor: Tensor) -> tf.Tensor:
        variable = self.variables.get(_content(tensor)) if _is_weight(tensor) else None
        return execute.known_value(tensor) if variable is None else variable.value()


def _is_weight(tensor: Tensor) -> bool:
    return execute.is_bulky(tensor) or (tensor.value is not None and tensor.dtype == tf.int8)


def _content(tensor: Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.digest


def _trace(graph: Traceable, interface: Interface, weights: _Weights) -> Any:
    def int8_model(*inputs: tf.Tensor) -> list[tf.Tensor]:
        if isinstance(graph, Generation):
            return graph(weights.read, *inputs)
        if not isinstance(graph, Graph):
            return graph(*inputs)
        outputs = execute.run(graph, inputs, known=weights.read)
        # A gradient through the float parts alone would be a wrong one.
        return [tf.stop_gradient(y) if y.dtype.is_floating else y for y in outputs]

    specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in interface.flat_specs]
    return tf.function(int8_model, autograph=False).get_concrete_function(*specs)


def _method(interface: Interface, function: Any) -> Any:
    specs = interface.specs
    if interface.by_sample:
        function = _for_each_sample(function)
        specs = tf.nest.map_structure(lambda spec: with_batch(spec, None), specs)

    def call(*args: Any) -> Any:
        return interface.pack_outputs(function(*tf.nest.flatten(args, expand_composites=True)))

    names = [_identifier(name) for name in interface.parameters]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(call)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    return tf.function(call, input_signature=specs, autograph=False)


def _for_each_sample(function: Any) -> Callable[..., list[tf.Tensor]]:
    def on_sample(sample: list[tf.Tensor]) -> list[tf.Tensor]:
        return [y[0] for y in function(*(x[None] for x in sample))]

    types = [y.dtype for y in function.outputs]
    return lambda *inputs: list(tf.map_fn(on_sample, list(inputs), fn_output_signature=types))


def _identifier(name: str) -> str:
    """The Python parameter for an input such as `image/bytes`, as TensorFlow would name it."""
    word = re.sub(r"\W", "_", name)
    return word if word[0].isalpha() and not keyword.iskeyword(word) else f"tensor_{word}"


def _signature(interface: Interface, function: Any) -> Any:
    """A signature takes tensors by name and returns a flat dict, as TensorFlow Serving needs."""
    names = [spec.name for spec in interface.flat_specs]
    names = [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]
    keys = [_identifier(name) for name in names]  # Serving still sees the specs' own names.

    def serve(**inputs: tf.Tensor) -> Any:
        flat = function(*(inputs[key] for key in keys))
        outputs = interface.pack_outputs(flat)
        if isinstance(outputs, Mapping) and all(isinstance(t, tf.Tensor) for t in outputs.values()):
            return {str(name): tensor for name, tensor in outputs.items()}
        return {f"output_{i}": tensor for i, tensor in enumerate(flat)}

    triples = zip(keys, names, interface.flat_specs, strict=True)
    specs = {key: tf.TensorSpec(spec.shape, spec.dtype, name) for key, name, spec in triples}
    return tf.function(serve, autograph=False).get_concrete_function(**specs)
