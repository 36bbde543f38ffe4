"""Opens every kind of float model as a set of functions with declared inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend import keras_files, paths
from tf_octet.frontend.data import peek
from tf_octet.frontend.interface import CALL, Interface, Key
from tf_octet.ir.stock import op_name

_Function = tf.types.experimental.PolymorphicFunction
_Concrete = tf.types.experimental.ConcreteFunction
# Keras 2 saves these for its own use.
_KERAS_INTERNALS = ("call_and_return_all_conditional_losses", "call_and_return_conditional_losses")


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One way to call a model. `function` takes the interface's tensors as a flat list."""

    interface: Interface
    function: Any


@dataclasses.dataclass(frozen=True)
class Source:
    """A float model.

    Attributes:
        root: The model itself. Its functions only work while it is alive.
        endpoints: Its signatures and methods. `CALL` is always one, and comes first.
        layers: The Keras layers that it is known to have, by the name of their scope.
    """

    root: Any
    endpoints: dict[Key, Endpoint]
    layers: Mapping[str, keras.Layer] = dataclasses.field(default_factory=dict)


def open_source(model: Any, data: Any) -> tuple[Source, Any]:
    """Also returns the data, whose first batch is read if the model declares no inputs."""
    if isinstance(model, str | os.PathLike):
        model = _load(paths.local(model))
    if _tf_private.is_layer(model):
        return _open_keras(model, data)
    if isinstance(model, _Concrete):
        return Source(model, {CALL: from_concrete(model)}), data
    endpoints = {CALL: _from_function(model)} if isinstance(model, _Function) else _listed(model)
    declared = {key: endpoint for key, endpoint in endpoints.items() if endpoint}
    call = declared.get(CALL) or (None if callable(model) else _default(declared))
    if call is None and callable(model):
        call, data = _from_data(model, getattr(model, "python_function", model), data)
    if call is None:
        raise TypeError(
            f"Cannot quantize this {type(model).__name__}. Expected a Keras model, a .keras or .h5 "
            "file, a SavedModel folder with a signature, a tf.Module or a tf.function."
        )
    return Source(model, {CALL: call, **declared}), data


def _load(path: Path) -> Any:
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path}.")
    if path.is_dir() and tf.saved_model.contains_saved_model(str(path)):
        return paths.load_saved_model(path)
    if path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        return keras_files.load(path)
    raise ValueError(f"{path} is not a .keras file, an .h5 file or a SavedModel folder.")


def _listed(module: Any) -> dict[Key, Endpoint | None]:
    """The signatures of a module or a loaded SavedModel, and its public `tf.function`s."""
    endpoints: dict[Key, Endpoint | None] = {}
    for name in dir(module):
        public = (name == CALL.name or name[0] != "_") and name not in _KERAS_INTERNALS
        if public and isinstance(inspect.getattr_static(module, name, None), _Function):
            endpoints[Key(name)] = _from_function(getattr(module, name))
    for name, function in getattr(module, "signatures", {}).items():
        endpoints[Key(name, is_signature=True)] = from_concrete(function)
    return endpoints


def _default(endpoints: dict[Key, Endpoint]) -> Endpoint | None:
    """What calling stands for in a model that cannot be called itself."""
    keys = [Key("serve"), Key("serving_default", is_signature=True), *endpoints]
    return next((endpoints[key] for key in keys if key in endpoints), None)


def _from_function(function: Any) -> Endpoint | None:
    """None for a function that declares no inputs. A loaded one declares those of its traces."""
    if function.input_signature is not None and not hasattr(function, "concrete_functions"):
        return from_concrete(function.get_concrete_function())
    for trace in getattr(function, "concrete_functions", ()):
        if _arguments(trace).get("training") is not True:
            return from_concrete(trace)
    return None


def _arguments(function: Any) -> dict[str, Any]:
    """The specs and Python values that a concrete function was traced with, by parameter."""
    args, kwargs = function.structured_input_signature
    return dict(zip(function.function_type.parameters, args, strict=False)) | kwargs


def from_concrete(function: Any) -> Endpoint:
    arguments = _arguments(function)
    positional = len(function.structured_input_signature[0])
    parameters = {
        name: specs
        for name, specs in arguments.items()
        if any(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(specs))
    }

    def call(*values: Any) -> Any:
        given = list((arguments | dict(zip(parameters, values, strict=True))).items())
        return function(*(value for _, value in given[:positional]), **dict(given[positional:]))

    return _trace(call, parameters)


def _trace(call: Callable[..., Any], parameters: dict[str, Any]) -> Endpoint:
    for spec in tf.nest.flatten(parameters):
        if type(spec) is not tf.TensorSpec:
            raise TypeError(f"A model's inputs must be dense tensors, but one is {spec}.")
    interface = Interface.create(parameters)
    outputs = []

    def flat_call(*inputs: tf.Tensor) -> list[tf.Tensor]:
        result = call(*interface.pack_inputs(inputs))
        result = tf.nest.map_structure(_as_tensor, result)
        outputs.append(tf.nest.map_structure(_spec_of, result))
        return [t for t in tf.nest.flatten(result, expand_composites=True) if t is not None]

    specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in interface.flat_specs]
    function = tf.function(flat_call, autograph=False).get_concrete_function(*specs)
    return Endpoint(dataclasses.replace(interface, outputs=outputs[-1]), function)


def _as_tensor(value: Any) -> Any:
    keep = value is None or isinstance(value, tf.RaggedTensor | tf.SparseTensor)
    return value if keep else tf.convert_to_tensor(value)


def _spec_of(value: Any) -> Any:
    return None if value is None else tf.type_spec_from_value(value)


def _open_keras(model: keras.Layer, data: Any) -> tuple[Source, Any]:
    def call(*inputs: Any) -> Any:
        return model(*inputs, training=False)

    with _traceable_names(model) as layers:
        if getattr(model, "inputs", None):
            declared = model.inputs if isinstance(model, keras.Sequential) else model.input
            endpoint = _trace(call, {"inputs": _keras_specs(declared)})
        else:
            first = any(getattr(x, "data_format", "") == "channels_first" for x in layers.values())
            endpoint, data = _from_data(call, model.call, data, _built_inputs(model), first)
    return Source(model, {CALL: endpoint}, layers), data


def _keras_specs(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {key: _keras_specs(value) for key, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        specs = [_keras_specs(value) for value in inputs]
        return specs[0] if len(specs) == 1 else specs
    if getattr(inputs, "sparse", False) or getattr(inputs, "ragged", False):
        raise TypeError(f"A model's inputs must be dense tensors, but {inputs.name!r} is not.")
    return tf.TensorSpec(inputs.shape, inputs.dtype, inputs.name)


def _built_inputs(model: keras.Layer) -> int:
    """How many tensors a subclassed model was built for, if they were a sequence."""
    shape = (model.get_build_config() or {}).get("input_shape") or [None]
    return len(shape) if not isinstance(shape, Mapping) and tf.nest.is_nested(shape[0]) else 1


@contextlib.contextmanager
def _traceable_names(model: keras.Layer) -> Iterator[dict[str, keras.Layer]]:
    """Yields the layers by scope name. TensorFlow cannot trace a name with, say, a space in it."""
    names = {layer: layer.name for layer in _tf_private.all_layers(model)}
    try:
        for index, (layer, name) in enumerate(names.items()):
            if op_name(name) != name and isinstance(layer, keras.Layer):
                layer.name = f"{op_name(name)}.{index}"
        yield {layer.name: layer for layer in names}
    finally:
        for layer, name in names.items():
            if layer.name != name:
                layer.name = name


def _from_data(
    call: Callable[..., Any],
    declaration: Callable[..., Any],
    data: Any,
    tensors: int = 1,
    channels_first: bool = False,
) -> tuple[Endpoint, Any]:
    """Traces a function on the form of the data, with as many dimensions free as it allows."""
    if data is None:
        raise ValueError("The model declares no inputs, so it needs data to show their form.")
    names = [
        p.name
        for p in inspect.signature(declaration).parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ] or ["inputs"]
    count = max(len(names), tensors)
    one_each = count > 1 and isinstance(data, list) and len(data) == count
    first, data = (
        (peek(tuple(data))[0], data) if one_each and hasattr(data[0], "shape") else peek(data)
    )
    example = _example(first, names, count)

    def parameters(fixed: slice) -> dict[str, Any]:
        return {k: tf.nest.map_structure(lambda x: _spec(x, fixed), v) for k, v in example.items()}

    # Python code fails in many ways on a dimension that is None. The second try raises real faults.
    with contextlib.suppress(Exception):
        return _trace(call, parameters(slice(1, 2) if channels_first else slice(-1, None))), data
    return _trace(call, parameters(slice(1, None))), data


def _example(batch: Any, names: list[str], count: int) -> dict[str, Any]:
    """Drops the labels from a batch, and splits it among the parameters."""
    if isinstance(batch, tuple) and (count == 1 or tf.nest.is_nested(batch[0])):
        batch = batch[0]
    if isinstance(batch, list | tuple):
        batch = list(batch[:count] if count > 1 else batch)
    if len(names) == 1:
        return {names[0]: batch}
    if isinstance(batch, Mapping) and set(names) <= set(batch):
        return {name: batch[name] for name in names}
    if isinstance(batch, list) and len(batch) == len(names):
        return dict(zip(names, batch, strict=True))
    raise ValueError(
        f"The model takes the inputs {names}, but the data does not give one for each."
    )


def _spec(array: Any, fixed: slice) -> tf.TensorSpec:
    dtype = tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)
    shape: list[int | None] = [None] * array.ndim
    shape[fixed] = array.shape[fixed]
    return tf.TensorSpec(
        [None, *shape[1:]][: array.ndim], tf.float32 if dtype.is_floating else dtype
    )
