"""Checks an installed tf-octet by converting a model in the current folder, as a user would."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_octet as octet

assert Path(octet.library_path()).is_relative_to(Path(sys.prefix).resolve()), octet.library_path()
assert any(f"=={tf.__version__}" in line for line in metadata.requires("tf-octet") or [])
assert any(file.name == "LICENSE" for file in metadata.files("tf-octet") or [])

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(16, 3, activation="relu"), keras.layers.GlobalAveragePooling2D()]
model = keras.Sequential([keras.Input((16, 16, 3)), *layers, keras.layers.Dense(10)])
x = np.random.default_rng(0).normal(size=(32, 16, 16, 3)).astype(np.float32)
q = octet.quantize(model, x)
assert q.report.int8_fraction == 1
assert np.abs(q(x) - model(x)).max() < 0.02 * np.abs(model(x)).max()
q.report.write_html("report.html")

model.save("float.keras")
np.save("x.npy", x)
command = Path(sys.executable).with_name("tf-octet")
subprocess.run([command, "quantize", "float.keras", "--data", "x.npy", "-o", "int8"], check=True)
assert np.array_equal(octet.load("int8")(x), q(x))
print(f"Works with TensorFlow {tf.__version__}, Keras {keras.__version__} and {octet.isa()}.")
