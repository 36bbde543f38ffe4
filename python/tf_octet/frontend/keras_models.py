"""Opens a Keras model, of Keras 3 or of Keras 2."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend import composites
from tf_octet.frontend.endpoint import Endpoint, Source, from_data, trace
from tf_octet.frontend.errors import brief
from tf_octet.frontend.interface import CALL, Key, with_batch
from tf_octet.frontend.language import language_of, with_equal_shapes
from tf_octet.ir.stock import op_name


def open_keras(model: keras.Layer, data: Any) -> tuple[Source, Any]:
    language = language_of(model)

    def call(*inputs: Any) -> Any:
        return model(*(map(with_equal_shapes, inputs) if language else inputs), training=False)

    notes = []
    if hasattr(model, "generate_step") and not language:
        notes.append(
            "generate was left out, since the model takes more than tokens and their mask."
        )
    with _traceable_names(model) as layers:
        if getattr(model, "inputs", None):
            declared = model.inputs if isinstance(model, keras.Sequential) else model.input
            endpoint = trace(call, {"inputs": _keras_specs(declared)})
        else:
            first = any(getattr(x, "data_format", "") == "channels_first" for x in layers.values())
            endpoint, data = from_data(call, model.call, data, _built_inputs(model), first)
        endpoints = {CALL: endpoint}
        if _has_own_predict_step(model):
            try:
                endpoints[Key("predict")] = _predict(model, endpoint)
            except Exception as error:  # The model's code is free to need eager execution.
                notes.append(f"predict cannot be traced, and was left out: {brief(error)}")
    recurrent = [x for x in _tf_private.all_layers(model) if _is_stateful_rnn(x)]
    if recurrent:
        endpoints[Key("reset_states")] = trace(lambda: _reset(recurrent), {})
    return Source(model, endpoints, layers, notes=notes, language=language), data


def _has_own_predict_step(model: keras.Layer) -> bool:
    """A detector decodes and suppresses its boxes there."""
    step = getattr(type(model), "predict_step", None)
    return step is not None and step.__module__.partition(".")[0] not in ("keras", "tf_keras")


def _predict(model: keras.Model, call: Endpoint) -> Endpoint:
    """A keras-hub task's `predict` starts with its preprocessor, which takes images of any size."""
    [(name, specs)] = call.interface.parameters.items()
    preprocessor = getattr(model, "preprocessor", None)
    if preprocessor is not None:
        specs = tf.TensorSpec([None, None, None, specs.shape[3]], specs.dtype, specs.name)

    def step(x: Any) -> Any:
        x = x if preprocessor is None else preprocessor(x)
        return model.predict_step((x,) if isinstance(x, list) else x)  # A list may hold labels.

    with contextlib.suppress(Exception):
        return trace(step, {name: specs})
    # keras-hub's box suppression needs to know the batch size.
    single = trace(step, {name: tf.nest.map_structure(lambda spec: with_batch(spec, 1), specs)})
    by_sample = all(y.shape[:1] == [1] for y in single.function.outputs)
    return dataclasses.replace(
        single, interface=dataclasses.replace(single.interface, by_sample=by_sample)
    )


def _is_stateful_rnn(layer: keras.Layer) -> bool:
    return hasattr(layer, "cell") and getattr(layer, "stateful", False)


def _reset(layers: list[keras.Layer]) -> None:
    for layer in layers:
        layer.reset_states()


def _keras_specs(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {key: _keras_specs(value) for key, value in inputs.items()}
    if isinstance(inputs, list | tuple):
        specs = [_keras_specs(value) for value in inputs]
        return specs[0] if len(specs) == 1 else specs
    if isinstance(spec := getattr(inputs, "type_spec", None), composites.SPECS):  # Keras 2
        return spec
    if getattr(inputs, "sparse", False):
        return tf.SparseTensorSpec(inputs.shape, inputs.dtype)
    if getattr(inputs, "ragged", False):
        free = [axis for axis, size in enumerate(inputs.shape) if size is None]
        return tf.RaggedTensorSpec(inputs.shape, inputs.dtype, max(1, *free))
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
