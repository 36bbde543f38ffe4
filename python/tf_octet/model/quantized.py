"""What `quantize` and `load` return."""

from __future__ import annotations

import os

import keras

from tf_octet.model import keras_model
from tf_octet.model.runnable import Runnable, load_as


class QuantizedModel(Runnable):
    """An int8 model, called like the float model that it came from.

    It works eagerly and inside `tf.function`, from any number of threads. Get one from `quantize`
    or `load`. It is a `tf.Module` with the float model's other exported methods, and pickles as its
    saved folder. It has no gradient: an eager tape raises `LookupError` on its way back through it.

    A contiguous, writable NumPy input of 64 KB or more may be read in place, so other threads must
    not write to it during the call.
    """

    def to_keras(self) -> keras.Model:
        """A frozen Keras model that runs this one. It nests in others and saves to .keras."""
        return keras_model.to_keras(self)


def load(path: str | os.PathLike[str]) -> QuantizedModel:
    """Loads a folder that `QuantizedModel.save` wrote.

    Raises:
        FileNotFoundError: There is nothing at `path`.
        ValueError: It is not a quantized model, is damaged, or comes from a newer tf-octet.
    """
    return load_as(QuantizedModel, path)
