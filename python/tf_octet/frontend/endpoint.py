"""Traces a model's functions, so that each takes and gives a flat list of tensors."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend import composites
from tf_octet.frontend.data import peek
from tf_octet.frontend.interface import Interface, Key, without_ports
from tf_octet.frontend.language import Language


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One way to call a model.

    Attributes:
        function: Takes the interface's tensors as a flat list.
        original: The same in the source's own ops, where `function` is a translation.
    """

    interface: Interface
    function: Any
    original: Any = None


class Serving(NamedTuple):
    """What a SavedModel holds for servers beside its functions.

    Attributes:
        methods: The method name of each signature that does not have the usual one.
        extras: The files of `assets.extra`, by their path in it.
    """

    methods: Mapping[str, str] = {}
    extras: Mapping[str, bytes] = {}


@dataclasses.dataclass(frozen=True)
class Source:
    """A float model.

    Attributes:
        root: The model itself. Its functions only work while it is alive.
        endpoints: Its signatures and methods. `CALL` is always one, and comes first.
        layers: The Keras layers that it is known to have, by the name of their scope.
        created: The variables and tables that stand in for those of a TensorFlow 1 graph.
        notes: What the report should say of its interface.
        language: For a language model that can generate.
        name: Its file's, or its own.
    """

    root: Any
    endpoints: dict[Key, Endpoint]
    layers: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    serving: Serving = dataclasses.field(default_factory=Serving)
    created: Sequence[Any] = ()
    notes: Sequence[str] = ()
    language: Language | None = None
    name: str = ""


def arguments_of(function: Any) -> dict[str, Any]:
    """The specs and Python values that a concrete function was traced with, by parameter."""
    args, kwargs = function.structured_input_signature
    return dict(zip(function.function_type.parameters, args, strict=False)) | kwargs


def from_concrete(function: Any) -> Endpoint:
    arguments = arguments_of(function)
    positional = len(function.structured_input_signature[0])
    parameters = {
        name: specs
        for name, specs in arguments.items()
        if any(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(specs))
    }

    def call(*values: Any) -> Any:
        given = list((arguments | dict(zip(parameters, values, strict=True))).items())
        return function(*(value for _, value in given[:positional]), **dict(given[positional:]))

    return trace(call, parameters)


def trace(call: Callable[..., Any], parameters: dict[str, Any]) -> Endpoint:
    for spec in tf.nest.flatten(parameters):
        if type(spec) is not tf.TensorSpec and not isinstance(spec, composites.SPECS):
            raise TypeError(
                f"A model's inputs must be dense, ragged or sparse tensors, but one is {spec}."
            )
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
    keep = value is None or isinstance(value, composites.VALUES)
    return value if keep else tf.convert_to_tensor(value)


def _spec_of(value: Any) -> Any:
    return None if value is None else tf.type_spec_from_value(value)


def from_data(
    call: Callable[..., Any],
    declaration: Callable[..., Any],
    data: Any,
    tensors: int = 1,
    channels_first: bool = False,
) -> tuple[Endpoint, Any]:
    """Traces a function on the form of the data, with as many dimensions free as it allows."""
    if data is None:
        raise ValueError("The model declares no inputs, so it needs data to show their form.")
    names = _required_parameters(declaration) or ["inputs"]
    example, data = example_of(data, names, tensors)

    def parameters(fixed: slice, free_ids: bool = False) -> dict[str, Any]:
        def spec(array: Any) -> tf.TypeSpec:
            is_ids = not isinstance(array, composites.VALUES) and array.dtype.kind in "iub"
            return _spec(array, slice(0) if free_ids and is_ids and array.ndim == 2 else fixed)

        return {name: tf.nest.map_structure(spec, value) for name, value in example.items()}

    channels = slice(1, 2) if channels_first else slice(-1, None)
    tries = [parameters(channels, free_ids=True), parameters(channels), parameters(slice(1, None))]
    # Python code fails in many ways on a dimension that is None. The last try raises real faults.
    for specs, stricter in itertools.pairwise(tries):
        if specs != stricter:
            with contextlib.suppress(Exception):
                if _knows_channels((endpoint := trace(call, specs)).function.graph):
                    return endpoint, data
    return trace(call, tries[-1]), data


def _knows_channels(graph: tf.Graph) -> bool:
    """A model may move its input's second axis to the end before it convolves, as Whisper does."""
    return all(
        op.inputs[0].shape[tf.compat.as_str(op.get_attr("data_format")).index("C")] is not None
        if op.type == "Conv2D"
        else all(_knows_channels(callee.graph) for callee in _tf_private.called_functions(op))
        for op in graph.get_operations()
    )


def _required_parameters(function: Callable[..., Any]) -> list[str]:
    return [
        p.name
        for p in inspect.signature(function).parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]


def example_of(data: Any, names: list[str], tensors: int = 1) -> tuple[dict[str, Any], Any]:
    """The first batch, without labels and by parameter. Also returns all of the data."""
    count = max(len(names), tensors)
    one_each = count > 1 and isinstance(data, list) and len(data) == count
    first, data = (
        (peek(tuple(data))[0], data) if one_each and hasattr(data[0], "shape") else peek(data)
    )
    return _by_parameter(first, names, count), data


def _by_parameter(batch: Any, names: list[str], count: int) -> dict[str, Any]:
    """Drops the labels from a batch, and splits it among the parameters."""
    if isinstance(batch, tuple) and (count == 1 or tf.nest.is_nested(batch[0])):
        batch = batch[0]
    if isinstance(batch, list | tuple):
        batch = list(batch[:count] if count > 1 else batch)
    if len(names) == 1:
        return {names[0]: batch}
    if isinstance(batch, Mapping) and set(names) <= set(named := without_ports(batch, names)):
        return {name: named[name] for name in names}
    if isinstance(batch, list) and len(batch) == len(names):
        return dict(zip(names, batch, strict=True))
    raise ValueError(
        f"The model takes the inputs {names}, but the data does not give one for each."
    )


def _spec(array: Any, fixed: slice) -> tf.TypeSpec:
    if isinstance(array, composites.VALUES):
        return composites.free_spec(array)
    dtype = tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)
    shape: list[int | None] = [None] * array.ndim
    shape[fixed] = array.shape[fixed]
    return tf.TensorSpec(
        [None, *shape[1:]][: array.ndim], tf.float32 if dtype.is_floating else dtype
    )
