"""Every use of private TensorFlow and Keras API, so that a new release has one file to check."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.pywrap_tfe import TFE_FromDlpackCapsule
from tensorflow.python.trackable.resource import CapturableResource


def called_functions(op: tf.Operation, attrs: Sequence[str] = ()) -> tuple[Any, ...]:
    """Returns the functions that these attributes name, or all. Each has its body as `graph`."""
    found = op.node_def.attr
    names = [f.name for key in attrs or found for f in (found[key].func, *found[key].list.func)]
    functions = tuple(op.graph._get_function(name) for name in names if name)
    for function in functions:
        if not hasattr(function, "graph"):  # It came with an imported GraphDef.
            with op.graph.as_default():
                function.graph = function_def_to_graph(function.cached_definition)
    return functions


def session_callable(session: Any, feeds: Sequence[str], fetches: Sequence[str]) -> Any:
    """From the arrays of `feeds` to a list. It checks no shapes, and no fetch may be a feed."""
    return session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))


def add_function(graph: tf.Graph, function: Any) -> None:
    """Makes a result of `called_functions`, and whatever it calls, callable from `graph`."""
    graph._add_function_recursive(function)
    if not hasattr(function, "children"):  # It came with an imported GraphDef.
        for op in function.graph.get_operations():
            for inner in called_functions(op):
                add_function(graph, inner)


def add_op(op: str, inputs: Sequence[tf.Tensor], attrs: dict[str, Any], name: str) -> Any:
    """Adds an op of any registered type to the graph that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    return graph._create_op_internal(op, list(inputs), name=name, attrs=attrs)


def run_op(op: str, inputs: Sequence[tf.Tensor], attrs: dict[str, Any], outputs: int) -> list[Any]:
    """Runs an op of any registered type eagerly. `attrs` holds Python values."""
    flat = tuple(item for pair in attrs.items() for item in pair)
    context.ensure_initialized()
    results = list(
        execute.execute(op.encode(), outputs, list(inputs), flat, context.context()) or []
    )
    if execute.must_record_gradient():
        execute.record_gradient(op, list(inputs), flat, results)
    return results


class FlatFunction:
    """Calls a concrete function on a flat list of tensors that are known to fit it.

    TensorFlow's own call spends most of a millisecond in Python once a model has emptied the
    caches. That work binds arguments and serves tapes and tracing, so a plain eager call skips it.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        context.ensure_initialized()
        self._name = function.name.decode()
        self._results = len(function.outputs)
        self._single = isinstance(function.structured_outputs, tf.Tensor | tf.TensorSpec)
        # A capture that is a callable depends on the caller's context, and a handle needs metadata.
        handles = any(t.dtype in (tf.resource, tf.variant) for t in function.outputs)
        tensors = all(isinstance(c, EagerTensor) for c in function._captured_inputs)
        self._plain = self._results > 0 and not handles and tensors
        self._captures = function.captured_inputs if self._plain else []
        devices = tf.config.list_logical_devices()
        own_cpus = all(d.device_type == "CPU" and "/job:" not in d.name for d in devices)
        # Without a device, making a tensor runs no op to place it.
        self._device = None if own_cpus else ""
        # Only the pool can keep a limit on the graphs that run at once.
        limit = tf.config.threading.get_inter_op_parallelism_threads()
        self._inline = own_cpus and not limit and "TF_NUM_INTEROP_THREADS" not in os.environ

    def is_plain(self) -> bool:
        """Whether a call made now would be eager, with nothing recording it."""
        return self._plain and context.executing_eagerly() and not is_recording()

    def __call__(self, inputs: list[tf.Tensor]) -> Any:
        if self.is_plain():
            return self._execute(context.context(), inputs)
        return self.function._call_flat(inputs, list(map(_local, self.function.captured_inputs)))

    def on_arrays(self, arrays: Sequence[Any], lend: bool) -> Any:
        """A plain call on NumPy arrays. With `lend`, the first is read where it lies."""
        runtime = context.context()
        inputs = [TFE_FromDlpackCapsule(arrays[0].__dlpack__(), runtime._handle)] if lend else []
        for array in arrays[lend:]:
            # A tensor shares the memory of an array that happens to be aligned.
            inputs.append(EagerTensor(array.copy(), runtime.device_name or self._device))
        return self._execute(runtime, inputs, wait=lend)

    def _execute(self, runtime: Any, inputs: list[tf.Tensor], *, wait: bool = False) -> Any:
        options = runtime.function_call_options
        inline = self._inline and not runtime.device_name
        executor = options.executor_type or ("OCTET_INLINE" if inline else "")
        attrs = ("executor_type", executor, "config_proto", options.config_proto_serialized)
        inputs = inputs + self._captures
        outputs = execute.execute(self._name, self._results, inputs, attrs, runtime)
        if wait:
            outputs[0]._rank()  # In asynchronous mode, this waits until the inputs have been read.
        return outputs[0] if self._single else self.function.function_type.pack_output(outputs)


def is_recording() -> bool:
    """Whether a gradient tape is active."""
    return bool(record.could_possibly_record())


def _local(capture: Any) -> Any:
    """A model loaded under a strategy captures mirrored variables, which only replicas can read."""
    mirrored = isinstance(capture, tf.distribute.DistributedValues)
    if mirrored and tf.distribute.in_cross_replica_context():
        return capture.distribute_strategy.experimental_local_results(capture)[0].handle
    return capture


@contextlib.contextmanager
def keras_seeing_no_gpu() -> Iterator[None]:
    """Keras 3 asks these two before it traces cuDNN's LSTM, or a channels-first window."""
    answers = {"_is_gpu_available": lambda: False, "_cpu_only": lambda: True}
    modules = [
        m for n, m in list(sys.modules.items()) if n.startswith("keras.src.backend.tensorflow")
    ]
    replaced = [(m, name, vars(m)[name]) for m in modules for name in answers if name in vars(m)]
    # Where another conversion has replaced one already, that one puts it back.
    replaced = [each for each in replaced if each[2].__module__ != __name__]
    for module, name, _ in replaced:
        setattr(module, name, answers[name])
    try:
        yield
    finally:
        for module, name, function in replaced:
            setattr(module, name, function)


def plain_variable(value: Any, **options: Any) -> tf.Variable:
    """Returns an untrainable variable that no `tf.distribute` strategy takes over.

    A multi-worker strategy would give every worker the chief's value, to go with its own scales.
    """
    return ResourceVariable(value, trainable=False, **options)


def owners(captures: Sequence[tf.Tensor]) -> dict[int, Any]:
    """Maps the `id` of captured tensors to the variables, tables and assets that hold them.

    A function can close over such an object without anything tracking it, and a handle does not
    point back to its owner, so this searches the live objects.
    """
    wanted = {id(tensor) for tensor in captures}
    fields = {tf.Variable: "_handle", CapturableResource: "_resource_handle_value"}
    fields[tf.saved_model.Asset] = "_path"
    objects = gc.get_objects() if wanted else []
    field_of = {
        kind: field
        for kind in set(map(type, objects))
        for base, field in fields.items()
        if base in kind.__mro__
    }
    held = ((id(vars(o).get(field_of[type(o)])), o) for o in objects if type(o) in field_of)
    return {key: owner for key, owner in held if key in wanted}


def all_layers(model: Any) -> list[Any]:
    """Returns a Keras layer and all that it holds. Only a `Model` lists its layers publicly."""
    return list(model._flatten_layers())


def is_layer(value: Any) -> bool:
    """Whether `value` is a layer or a model, of Keras 3 or of Keras 2."""
    return hasattr(type(value), "_flatten_layers")


def call_with_captures(function: Any, inputs: Sequence[Any], captures: Sequence[Any]) -> Any:
    """Calls a concrete function on flat inputs, with these tensors for those that it captured."""
    pairs = zip(inputs, function.inputs, strict=False)
    tensors = [tf.convert_to_tensor(value, parameter.dtype) for value, parameter in pairs]
    return function._call_flat(tensors, list(map(_local, captures)))


def empty_like(table: Any) -> Any:
    """Returns a new mutable or dense hash table with the settings of `table`."""
    settings = [table.key_dtype, table.value_dtype, table._default_value]
    if isinstance(table, tf.lookup.experimental.DenseHashTable):
        return tf.lookup.experimental.DenseHashTable(
            *settings, table._empty_key, table._deleted_key
        )
    return tf.lookup.experimental.MutableHashTable(*settings)


def restored_creator(resource: Any) -> Any:
    """The concrete function that made a loaded SavedModel's resource. None for anything else."""
    traces = getattr(getattr(resource, "_create_resource", None), "concrete_functions", None)
    return traces[0] if traces else None
