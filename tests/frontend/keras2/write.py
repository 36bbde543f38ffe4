"""Writes the files beside it, with seeded weights. It needs TensorFlow 2.12."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent
L = tf.keras.layers


def backbone():
    return tf.keras.Sequential(
        [
            L.Conv2D(8, 3, name="stem", input_shape=(8, 8, 3)),
            L.BatchNormalization(name="norm"),
            L.LeakyReLU(0.1),
        ],
        name="backbone",
    )


def network():
    """Holds the layers whose saved form Keras 3 changed."""
    image = tf.keras.Input((8, 8, 3), name="image")
    x = backbone()(image / 2 - 0.5)
    y = L.DepthwiseConv2D(3, padding="same", name="depthwise")(x)
    x = x + y * tf.nn.relu6(y + 3) * (1 / 6)
    x = L.SeparableConv2D(8, 3, activation="hard_sigmoid", name="separable")(x)
    x = L.Conv2DTranspose(4, 2, 2, name="up")(x)
    x = L.LSTM(4, name="lstm")(L.Reshape((8, 32))(x))
    return tf.keras.Model(image, L.Dense(3, name="head")(L.Dropout(0.5)(x)))


if __name__ == "__main__":
    tf.keras.utils.set_random_seed(0)
    model = network()
    x = np.random.default_rng(0).normal(size=(8, 8, 8, 3)).astype(np.float32)
    np.savez(HERE / "expected.npz", x=x, y=model(x))
    model.save(HERE / "model.h5")
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        shutil.make_archive(str(HERE / "saved_model"), "zip", folder)
