"""The base of all Keras layers over the ops."""

from typing import Any

import keras

# The names under which layers are stored in .keras files start with this.
register = keras.saving.register_keras_serializable(package="tf_octet")


class Layer(keras.layers.Layer):
    """A layer over the plugin's ops, which need TensorFlow and which XLA cannot compile."""

    def __init__(self, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs KERAS_BACKEND=tensorflow, "
                f"not {keras.backend.backend()}"
            )
        # Under a mixed-precision policy, autocast would round inputs and scales to 16 bits.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = False
