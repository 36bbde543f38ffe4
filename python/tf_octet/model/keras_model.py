"""A converted model as a Keras model."""

import shutil
import uuid
import weakref
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_octet.keras_base import Layer, register
from tf_octet.model import gradient
from tf_octet.model.runnable import Runnable, interface_of, load_copy

_FOLDER = "int8_model"
# A config cannot hold a model, so a layer that `clone_model` makes from one finds it here.
_models: weakref.WeakValueDictionary[str, Runnable] = weakref.WeakValueDictionary()


def to_keras(model: Runnable) -> keras.Model:
    """A functional model around one frozen layer. Several arguments become a list of inputs."""
    interface = interface_of(model)
    inputs = interface.specs[0] if len(interface.specs) == 1 else interface.specs
    for spec in tf.nest.flatten([inputs, interface.outputs]):
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
            raise TypeError(
                f"Keras needs dense inputs and outputs of known rank, but one is {spec}"
            )
    names = [spec.name.replace("/", "_") for spec in interface.flat_specs]
    placeholders = [
        keras.Input(
            batch_shape=spec.shape.as_list(),
            dtype=spec.dtype.name,
            name=name if names.count(name) == 1 else None,
        )
        for name, spec in zip(names, interface.flat_specs, strict=True)
    ]
    key = uuid.uuid4().hex
    _models[key] = model
    specs = [(spec.shape.as_list(), spec.dtype.name) for spec in tf.nest.flatten(interface.outputs)]
    outputs = Int8Model(key, specs)(placeholders)
    # Keras names an output after its layer, and would mix up the losses of outputs of one name.
    outputs = [
        keras.layers.Identity(name=f"int8_output_{i}", autocast=False)(output)
        for i, output in enumerate(outputs)
    ]
    return keras.Model(_pack(inputs, placeholders), _pack(interface.outputs, outputs))


def _pack(structure: Any, flat: list[Any]) -> Any:
    return tf.nest.pack_sequence_as(structure, list(flat))


@register
class Int8Model(Layer):
    """Runs a converted model from a flat list of tensors to another.

    A .keras file holds the model as a SavedModel among its assets.

    Args:
        key: Finds the model in this process, until `load_assets` supplies it.
        output_specs: The shape and dtype of each output. Keras needs them before it loads assets.
    """

    def __init__(self, key: str, output_specs: list[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._key = key
        self._output_specs = tuple((tuple(shape), dtype) for shape, dtype in output_specs)
        self._model = _models.get(key)

    def compute_output_spec(self, inputs: list[Any]) -> list[keras.KerasTensor]:
        return [keras.KerasTensor(shape, dtype) for shape, dtype in self._output_specs]

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        if self._model is None and not tf.executing_eagerly():
            # A subclassed parent is built by tracing it, before the assets are loaded.
            return [
                tf.compat.v1.placeholder(dtype, shape, "int8_model_was_not_loaded")
                for shape, dtype in self._output_specs
            ]
        model = self._loaded()
        frozen = gradient.stopped(inputs)  # Layers before it can then be trained by other paths.
        return list(tf.nest.flatten(model(*interface_of(model).pack_inputs(frozen))))

    def get_config(self) -> dict[str, Any]:
        specs = [[list(shape), dtype] for shape, dtype in self._output_specs]
        return {**super().get_config(), "key": self._key, "output_specs": specs}

    def save_assets(self, dir_path: str) -> None:
        self._loaded().save(Path(dir_path, _FOLDER))

    def load_assets(self, dir_path: str) -> None:
        # Keras deletes its folder, but a vocabulary file is read again by the next save.
        model = load_copy(Runnable, lambda to: shutil.copytree(Path(dir_path, _FOLDER), to))
        self._key = uuid.uuid4().hex
        self._model = _models[self._key] = model

    def _loaded(self) -> Runnable:
        if self._model is None:
            raise ValueError(
                f"{self.name} was made from a config, which does not hold its int8 model. "
                "Save to a .keras file and load that."
            )
        return self._model
