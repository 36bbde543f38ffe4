"""An int8 model under tf.distribute and tf.data gives the bits that one plain call gives."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_octet as octet
from tf_octet.backend import module

ROOT = Path(__file__).parents[1]
X = np.random.default_rng(0).normal(size=(41, 8, 8, 3)).astype(np.float32)

# Devices can only be split before TensorFlow starts, so this needs a process of its own.
MIRRORED = """
import sys
import numpy as np, tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, tf_octet as octet

x, expected = np.load(sys.argv[1] + "/arrays.npz").values()
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
batches = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(x).batch(20))
outside = octet.load(sys.argv[1] + "/model")
with strategy.scope():
    inside = octet.load(sys.argv[1] + "/model")
    inside.save(sys.argv[1] + "/again")
    in_keras = inside.to_keras()
    results = {"in the scope": inside(x), "traced in the scope": tf.function(inside)(x)}
results["after the scope"] = inside(x)
results["saved again"] = octet.load(sys.argv[1] + "/again")(x)
results["predict"] = in_keras.predict(x, batch_size=20, verbose=0)
for name, q in {"outside": outside, "inside": inside}.items():
    eager = lambda batch: strategy.run(q, (batch,))
    for how, step in {"eager": eager, "traced": tf.function(eager)}.items():
        parts = [step(batch) for batch in batches]
        assert [part.backing_device[-5:] for part in parts[0].values] == ["CPU:0", "CPU:1"]
        results[name, how] = np.concatenate([strategy.gather(part, 0) for part in parts])
print(len(results), [name for name, y in results.items() if not np.array_equal(y, expected)])
"""


def float_model():
    keras.utils.set_random_seed(0)
    convolutions = [keras.layers.Conv2D(n, 3, activation="relu") for n in (4, 8)]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(5)]
    return keras.Sequential([keras.Input((None, None, 3)), *convolutions, *head])


def quantize(model):
    """Like a full-size model, it keeps some filters as constants and the others as variables."""
    with mock.patch.object(module, "_MAX_CONSTANT_BYTES", 128):
        return octet.quantize(model, X, fast=True)


@pytest.fixture(scope="module")
def q():
    return quantize(float_model())


def test_inside_a_parallel_map(q):
    scores = tf.data.Dataset.from_tensor_slices(X).batch(4).map(q, num_parallel_calls=4)
    np.testing.assert_array_equal(np.concatenate(list(scores)), q(X))


@pytest.mark.extended
def test_on_two_mirrored_devices(q, tmp_path, run_python):
    q.save(tmp_path / "model")
    np.savez(tmp_path / "arrays.npz", X, q(X))
    assert run_python(MIRRORED, tmp_path) == "9 []\n"


def test_a_conversion_under_a_strategy_keeps_its_own_weights(q):
    """On several workers, mirrored weights would be the chief's and the scales each worker's."""
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        inside = quantize(float_model())
    assert [isinstance(v, tf.distribute.DistributedValues) for v in inside.variables] == [False] * 2
    np.testing.assert_array_equal(inside(X), q(X))


@pytest.mark.extended
def test_two_workers_score_a_sharded_data_set(q, tmp_path):
    q.save(tmp_path / "model")
    # The second worker runs out of samples first.
    files = [tmp_path / f"{i}.npy" for i in range(3)]
    for file, part in zip(files, np.split(X, [19, 22]), strict=True):
        np.save(file, part)
    arguments = [tmp_path / "model", *files, "-o", tmp_path / "scores.npy"]
    result = subprocess.run(
        [sys.executable, ROOT / "examples/two_workers.py", *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT / "python"), "CUDA_VISIBLE_DEVICES": "-1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if "Cannot make a private network" in result.stderr and not os.environ.get("CI"):
        pytest.skip("needs user namespaces")
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), q(X))
