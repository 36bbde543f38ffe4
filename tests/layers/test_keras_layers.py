"""The Keras layers and `to_keras`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import Conv2D, Dense

import tf_octet as octet
from tf_octet.layers import (
    Dequantize,
    Quantize,
    QuantizedConv2D,
    QuantizedConv2DAndRelu,
    QuantizedReluX,
)

X = np.random.default_rng(0).uniform(-1, 3, [16, 9, 8, 4]).astype(np.float32)
GEOMETRIES = [{}, {"strides": (2, 1), "padding": "same"}, {"dilation_rate": 2, "groups": 2}]
ACTIVATIONS = [None, "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid", "swish"]
ACTIVATIONS += ["hard_swish", "tanh", "gelu"]


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def trained(**options):
    layer = Conv2D(
        6, (3, 2), bias_initializer="he_normal", kernel_initializer="he_normal", **options
    )
    layer.build(X.shape)
    return layer


def assert_close(got, want, steps=3):
    """One step is for the output's rounding; the inputs' and weights' add up over 24 taps."""
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= steps * np.ptp(want) / 255


def chain(conv):
    return keras.Sequential([Quantize(conv.input_range), conv, Dequantize(conv.output_range)])


@pytest.mark.parametrize("options", GEOMETRIES + [{"activation": name} for name in ACTIVATIONS])
def test_conv_from_float(options):
    layer = trained(**options)
    steep = options.get("activation") in ("tanh", "sigmoid", "relu6")  # for their small range
    assert_close(chain(QuantizedConv2D.from_float(layer, X))(X), layer(X), 6 if steep else 3)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_conv_and_relu_from_float(geometry):
    layer = trained(activation="relu", use_bias=False, **geometry)
    layer.kernel.assign(layer.kernel * np.array([1, 0, 1, 1, 1e-3, 1], np.float32))
    got = QuantizedConv2DAndRelu.from_float(layer, (-1, 3))(Quantize((-1, 3))(X))
    for channel in range(6):
        assert_close(got[..., channel], layer(X)[..., channel])


def test_a_dead_layer_gives_its_bias():
    layer = trained(activation="relu")
    layer.kernel.assign(np.zeros(layer.kernel.shape))
    assert_close(chain(QuantizedConv2D.from_float(layer, 0 * X))(0 * X), layer(X))


@pytest.mark.parametrize("max_value", [None, 0, 1.7])
@pytest.mark.parametrize("ends", [(-1, 3), (-3, 3), (0.5, 3)])
def test_relu_x_from_float(max_value, ends):
    layer = keras.layers.ReLU(max_value)
    got = Dequantize(ends)(QuantizedReluX.from_float(layer, ends)(Quantize(ends)(X)))
    assert np.abs(got - layer(X)).max() <= 0.501 * (3 - min(ends[0], 0)) / 255
    assert not got.numpy()[X < 0].any()


def test_mixed_precision_changes_nothing():
    layer = trained()
    x = X.astype(np.float16)  # Sequential itself casts its input to this.
    expected = chain(QuantizedConv2D.from_float(layer, X))(x)
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = chain(QuantizedConv2D.from_float(layer, X))
        np.testing.assert_array_equal(model.predict(x, verbose=0), expected)
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantize((1, 0)), "min <= max"),
        (lambda: Quantize((0, np.nan)), "finite"),
        (lambda: Quantize(6), "a range is"),
        (lambda: Dequantize((0, 1))(X), "takes uint8 codes"),
        (lambda: QuantizedReluX((0, 1), -1), "max_value"),
        (lambda: QuantizedReluX.from_float(keras.layers.ReLU(threshold=1), (0, 1)), "threshold"),
        (lambda: QuantizedConv2D.from_float(Dense(1), X), "not Dense"),
        (lambda: QuantizedConv2D.from_float(Conv2D(1, 1), X), "no weights"),
        (lambda: QuantizedConv2D.from_float(trained(), X[0]), "batch of finite images"),
        (lambda: QuantizedConv2D.from_float(trained(activation="elu"), X), "elu has no int8"),
        (lambda: QuantizedConv2D.from_float(trained(data_format="channels_first"), X), "_first"),
        (lambda: QuantizedConv2DAndRelu.from_float(trained(activation="relu"), (0, 1)), "no bias"),
    ],
)
def test_bad_requests(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.fixture(scope="module")
def q():
    keras.utils.set_random_seed(0)
    layers = [trained(activation="relu"), keras.layers.GlobalAvgPool2D()]
    return octet.quantize(keras.Sequential([keras.Input([None, None, 4]), *layers]), X)


def test_to_keras_predicts_and_evaluates(q):
    model = q.to_keras()
    np.testing.assert_array_equal(model.predict(X, batch_size=5, verbose=0), q(X))
    model.compile(loss="mse")
    assert not model.jit_compile
    assert model.evaluate(X, q(X) + 2, verbose=0) == pytest.approx(4)
    np.testing.assert_array_equal(keras.models.clone_model(model)(X), q(X))


def test_a_float_head_trains_on_the_frozen_backbone(q):
    backbone, before = q.to_keras(), q(X)
    model = keras.Sequential([backbone, Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    losses = model.fit(X, np.full(len(X), 9.0), epochs=5, batch_size=2, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
    np.testing.assert_array_equal(backbone(X), before)


def test_a_config_alone_says_what_is_missing(q):
    config = q.to_keras().get_config()
    config["layers"][1]["config"]["key"] = "from another process"
    with pytest.raises(ValueError, match="does not hold its int8 model"):
        keras.Model.from_config(config)(X)


def test_several_arguments_and_results_become_lists():
    weights = X[0, :8, :, 0]

    @tf.function(input_signature=[tf.TensorSpec([None, 8])] * 2)
    def source(z, a):
        return tf.matmul(z, weights), tf.matmul(a, weights) + 1

    data = X[:, 0, :, 0], X[:, 1, :, 0]
    quantized = octet.quantize(source, [data])
    model, (first, second) = quantized.to_keras(), quantized(*data)
    model.compile(loss=["mae", "mae"], metrics=[["mse"], ["mse"]])
    scores = model.evaluate(list(data), (first + 1, second + 2), verbose=0)
    assert sorted(scores) == pytest.approx([1, 1, 2, 3, 4])


def test_structures_and_vocabularies_survive(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    word, size = keras.Input([], dtype="string", name="word"), keras.Input([8], name="size")
    index = keras.layers.StringLookup(vocabulary=str(tmp_path / "words.txt"))(word)
    hidden = Dense(8)(keras.layers.Embedding(3, 8)(index) + size)
    source = keras.Model({"word": word, "size": size}, {"b": hidden, "a": Dense(2)(hidden)})
    data = {"word": tf.constant(["dog", "cat", "emu"]), "size": tf.constant(X[:3, 0, :, 0])}
    quantized = octet.quantize(source, [data])
    model, expected = quantized.to_keras(), quantized(data)
    for name in ("first.keras", "second.keras"):
        model.save(tmp_path / name)
        model = keras.saving.load_model(tmp_path / name)
    model.compile(loss={"a": "mse", "b": "mae"})
    targets = {"a": expected["a"] + 3, "b": expected["b"] + 1}
    scores = model.evaluate(data, targets, verbose=0, return_dict=True)
    assert scores == pytest.approx({"a_loss": 9, "b_loss": 1, "loss": 10})
    model.export(str(tmp_path / "exported"), verbose=False)
    exported = tf.saved_model.load(str(tmp_path / "exported"))
    for outputs in (model(data), exported.serve(data)):
        tf.nest.map_structure(np.testing.assert_array_equal, dict(outputs), dict(expected))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, backbone, **kwargs):
        super().__init__(**kwargs)
        self.backbone, self.head = backbone, Dense(2)

    def call(self, x):
        return self.head(self.backbone(x))

    def get_config(self):
        return {"backbone": keras.saving.serialize_keras_object(self.backbone)}

    @classmethod
    def from_config(cls, config):
        config["backbone"]["config"]["layers"][1]["config"]["key"] = "from another process"
        return cls(keras.saving.deserialize_keras_object(config["backbone"]))


def test_a_subclassed_parent_reloads(q, tmp_path):
    model = Subclassed(q.to_keras())
    expected = model(X)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(X), expected)


def test_everything_reloads_in_a_new_process(q, tmp_path, run_python):
    conv = QuantizedConv2D.from_float(trained(activation="swish", groups=2), X)
    fused = QuantizedConv2DAndRelu.from_float(trained(activation="relu", use_bias=False), (-1, 3))
    x = keras.Input(X.shape[1:])
    codes = QuantizedReluX(conv.output_range, 2.0)(conv(Quantize(conv.input_range)(x)))
    outputs = [Dequantize(conv.output_range)(codes), fused(Quantize((-1, 3))(x))]
    model = keras.Model(x, [*outputs, Dense(2)(q.to_keras()(x))])
    model.save(tmp_path / "model.keras")
    model.export(str(tmp_path / "exported"), verbose=False)
    np.save(tmp_path / "x.npy", X)
    script = """
import os, sys, keras, numpy as np, tensorflow as tf, tf_octet
os.chdir(sys.argv[1])
x, exported = np.load("x.npy"), tf.saved_model.load("exported")
np.savez("y.npz", *keras.saving.load_model("model.keras")(x), *exported.serve(x))
"""
    run_python(script, tmp_path)
    for got, want in zip(np.load(tmp_path / "y.npz").values(), [*model(X)] * 2, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)  # The Dense head is stock float.
