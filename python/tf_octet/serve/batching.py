"""Puts a signature behind TensorFlow's batching op."""

import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_octet.stock_graphs import all_nodes


class Batching(NamedTuple):
    """The arguments of `tf.nondifferentiable_batch_function`, with Serving's defaults."""

    num_batch_threads: int = len(os.sched_getaffinity(0))
    max_batch_size: int = 1000
    batch_timeout_micros: int = 0
    max_enqueued_batches: int = 10
    enable_large_batch_splitting: bool = False
    allowed_batch_sizes: tuple[int, ...] = ()

    @classmethod
    def of(cls, parameters: Any) -> "Batching":
        """From a `BatchingParameters` message."""
        given = {field.name: value for field, value in parameters.ListFields()}
        sizes = tuple(given.pop("allowed_batch_sizes", ()))
        values = {name: given[name].value for name in given.keys() & cls._fields}
        result = cls(**values, allowed_batch_sizes=sizes)
        for name in ("num_batch_threads", "max_batch_size", "max_enqueued_batches"):
            if getattr(result, name) < 1:
                raise ValueError(f"The batching parameter {name} must be at least 1.")
        if result.batch_timeout_micros < 0:
            raise ValueError("The batching parameter batch_timeout_micros must not be negative.")
        rises = all(a < b for a, b in itertools.pairwise((0, *sizes)))
        if not rises or (sizes and sizes[-1] != result.max_batch_size):
            raise ValueError("allowed_batch_sizes must rise, and end with max_batch_size.")
        return result


def can_batch(signature: Any, part: tf.compat.v1.GraphDef) -> bool:
    """Whether everything has a free first axis. `part` is the graph that the signature runs."""
    infos = [*signature.inputs.values(), *signature.outputs.values()]
    shapes = [tf.TensorShape(info.tensor_shape) for info in infos]
    is_free = all(s.rank is None or (s.rank > 0 and s[0] is None) for s in shapes)
    # The oldest tables are references, which cannot enter a function.
    has_references = any(node.op == "HashTable" for node in all_nodes(part))
    # The stop tokens of `generate` are a list for the whole request.
    is_rows = bool(signature.inputs) and "stop_token_ids" not in signature.inputs
    return is_free and is_rows and not has_references


def batched(signature: Any, part: tf.compat.v1.GraphDef, batching: Batching) -> Mapping[str, str]:
    """Adds outputs to the default graph that are computed in batches, and gives their names."""
    graph = tf.compat.v1.get_default_graph()
    used = {node.name for node in part.node}
    inputs = [graph.get_tensor_by_name(info.name) for info in signature.inputs.values()]
    outputs = {name: info.name for name, info in signature.outputs.items()}
    state = {
        tensor.name: tensor
        for name in sorted(used)
        for tensor in graph.get_operation_by_name(name).outputs
        if tensor.dtype == tf.resource and not tensor.op.inputs
    }

    def on_batch(*batch: tf.Tensor) -> list[tf.Tensor]:
        fed = {old.name: new for old, new in zip(inputs, batch, strict=True) if old.op.name in used}
        mapped = fed | {name: tf.identity(tensor) for name, tensor in state.items()}
        return list(tf.graph_util.import_graph_def(part, mapped, list(outputs.values()), name=""))

    decorate = tf.nondifferentiable_batch_function(**batching._asdict(), autograph=False)
    return {key: y.name for key, y in zip(outputs, decorate(on_batch)(*inputs), strict=True)}
