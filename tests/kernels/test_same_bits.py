"""A saved model gives the same bits in any process, kernel family, thread count and batch size."""

import keras
import numpy as np
import pytest
from keras import layers

import tf_octet as octet
from tf_octet.ops.library import supported_isas

RUN = """
import sys
import numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[2]))
import tf_octet
model, x = tf.saved_model.load(sys.argv[1] + "/model"), np.load(sys.argv[1] + "/x.npy")
rows = np.concatenate([model(row[None]) for row in x])
print(tf_octet.isa(), model(x).numpy().tobytes().hex(), rows.tobytes().hex())
"""

REFUSE = """
import numpy as np, tensorflow as tf, tf_octet
quantize = lambda: tf_octet.Ops.create().int8.quantize(np.float32([1]), 1.0)
for call, error in (tf_octet.isa, ValueError), (quantize, tf.errors.InvalidArgumentError):
    try:
        call()
    except error as refusal:
        print(refusal)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    keras.utils.set_random_seed(0)
    image = keras.Input((40, 40, 3))
    x = layers.MaxPooling2D()(layers.Conv2D(32, 5, padding="same", activation="relu")(image))
    x = layers.ReLU()(x + layers.Conv2D(32, 3, padding="same")(x))
    x = layers.DepthwiseConv2D(3, strides=2, activation="swish")(x)
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(72, 1, activation="gelu")(x))
    data = np.random.default_rng(0).normal(size=(5, 40, 40, 3)).astype(np.float32)
    q = octet.quantize(keras.Model(image, layers.Dense(10)(x)), data, fast=True)
    assert q.report.int8_fraction == 1
    folder = tmp_path_factory.mktemp("same_bits")
    q.save(folder / "model")
    np.save(folder / "x.npy", data)
    return folder, q(data).numpy().tobytes().hex()


@pytest.mark.parametrize(("index", "isa"), list(enumerate(supported_isas())))
def test_every_family_and_thread_count_gives_the_same_bits(saved, run_python, index, isa):
    folder, bits = saved
    assert run_python(RUN, folder, 1 + 4 * index, TF_OCTET_ISA=isa).split() == [isa, bits, bits]


def test_an_unknown_family_is_refused_with_the_choices(run_python):
    output = run_python(REFUSE, TF_OCTET_ISA="avx9")
    assert output.count("TF_OCTET_ISA=avx9") == output.count(",".join(supported_isas())) == 2
