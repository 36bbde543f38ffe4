"""What each technique gains, and the models and data that trouble quantizers.

Accuracy is always measured on samples that calibration did not see.
"""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import chain, convert, functional, noise, sqnr
from keras import layers

from tf_octet.plan.choose import FAST, FULL

BOTH_MODES = pytest.mark.parametrize("effort", [FAST, FULL], ids=["fast", "full"])


def accuracy(model, data, unseen, effort=FULL, **changes):
    converted = convert(model, data, dataclasses.replace(effort, **changes))
    return sqnr(model(unseen), converted(unseen))


def gain(technique, model, data, unseen, **changes):
    with_it = accuracy(model, data, unseen, **changes)
    return with_it - accuracy(model, data, unseen, **changes, **{technique: False})


def smooth(count, seed):
    """Images whose pixels are correlated and exact in 8 bits, as those of photos are."""
    coarse = np.random.default_rng(seed).uniform(-60, 315, (count, 3, 3, 3))
    return np.rint(tf.image.resize(coarse, (12, 12)).numpy().clip(0, 255))


def rescale(layer, outputs=1, inputs=1):
    kernel, bias = layer.get_weights()
    kernel = kernel * np.reshape(inputs, (-1, 1))
    by_output = np.broadcast_to(outputs, bias.shape)
    depthwise = isinstance(layer, layers.DepthwiseConv2D)
    layer.set_weights([kernel * (by_output[:, None] if depthwise else by_output), bias * by_output])


def test_compensated_rounding_gains_on_correlated_inputs():
    model = chain((12, 12, 3), layers.Conv2D(16, 5))
    assert gain("compensate", model, smooth(40, 0), smooth(40, 1)) > 10


@pytest.mark.parametrize(
    "make", [lambda: layers.Conv2D(16, 3), lambda: layers.DepthwiseConv2D(3, depth_multiplier=4)]
)
def test_bias_correction_gains_on_inputs_with_a_mean(make):
    model = chain((12, 12, 3), make())
    assert gain("correct_bias", model, smooth(40, 0), smooth(40, 1), compensate=False) > 4


def test_bias_correction_makes_up_for_small_inputs_that_round_to_zero():
    def features(seed):
        random = np.random.default_rng(seed)
        x = random.uniform(0, 0.015, (64, 256))
        x[np.arange(64), random.integers(0, 256, 64)] = 10
        return x.astype(np.float32)

    model = chain((256,), layers.Dense(16))
    model.set_weights([np.ones((256, 16)), np.zeros(16)])  # These round without error.
    one_step = {"per_channel": False, "row_scales": False}
    assert gain("correct_bias", model, features(0), features(1), **one_step) > 10


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv2D(8, 1),
        lambda: layers.Conv2D(8, 3, strides=2, groups=2),
        lambda: layers.DepthwiseConv2D(5, depth_multiplier=2),
    ],
    ids=["pointwise", "grouped", "depthwise"],
)
def test_bias_correction_makes_up_for_small_pixels_in_some_channels(make):
    def images(seed):
        x = np.random.default_rng(seed).uniform(0, 0.015, (64, 6, 6, 32)) * (np.arange(32) % 3 > 0)
        x[:, 0, 0, 0] = 10
        return x.astype(np.float32)

    model = chain((6, 6, 32), make())
    kernel, bias = model.get_weights()
    model.set_weights([np.sign(kernel + 0.5 * kernel.std()), 0 * bias])  # They round exactly.
    assert gain("correct_bias", model, images(0), images(1), per_channel=False) > 4


def test_compensation_is_not_kept_where_it_only_fits_noise():
    model = chain((256,), layers.Dense(64))
    converted = convert(model, noise(12, 256), FULL)
    nearest = convert(model, noise(12, 256), dataclasses.replace(FULL, compensate=False))
    [ours], [theirs] = converted.plan.weights.values(), nearest.plan.weights.values()
    np.testing.assert_array_equal(ours.codes, theirs.codes)


@BOTH_MODES
def test_channels_that_differ_in_size_keep_their_signal(effort):
    """Rescaling channels across ReLUs is what cross-layer equalization undoes."""
    model = chain(
        (8, 8, 4),
        layers.Conv2D(16, 1, activation="relu"),
        layers.DepthwiseConv2D(3, activation="relu"),
        layers.Conv2D(8, 1),
    )
    data, unseen = noise(64, 8, 8, 4), noise(64, 8, 8, 4, seed=1)
    balanced = accuracy(model, data, unseen, effort)
    first, second = np.geomspace(0.1, 10, 16), np.geomspace(10, 0.1, 16)
    rescale(model.layers[0], outputs=first)
    rescale(model.layers[1], outputs=second, inputs=1 / first)
    rescale(model.layers[2], inputs=1 / second)
    assert accuracy(model, data, unseen, effort) > max(balanced - 1, 33)
    assert accuracy(model, data, unseen, effort, per_channel=False) < balanced - 10


def test_scales_differ_by_channel_along_a_residual_chain():
    def body(x):
        x = layers.Conv2D(16, 1, activation="relu", name="stem")(x)
        for index in range(3):
            x = layers.ReLU()(x + layers.Conv2D(16, 3, padding="same", name=f"block{index}")(x))
        return layers.Conv2D(8, 1, name="head")(x)

    model, sizes = functional((6, 6, 4), body), np.geomspace(0.1, 10, 16)
    rescale(model.get_layer("stem"), outputs=sizes)
    for index in range(3):
        rescale(model.get_layer(f"block{index}"), outputs=sizes, inputs=1 / sizes)
    rescale(model.get_layer("head"), inputs=1 / sizes)
    assert gain("per_channel", model, noise(48, 6, 6, 4), noise(48, 6, 6, 4, seed=1)) > 15


def test_a_small_costly_shortcut_stays_float32():
    def body(x):
        shortcut = layers.Conv2D(4, 1, name="shortcut")(x)
        wide = layers.Conv2D(64, 1, activation="relu")(x)
        return layers.Conv2D(4, 1, name="branch")(wide) + shortcut

    model = functional((12, 12, 3), body)
    rescale(model.get_layer("branch"), outputs=0.02)
    assert gain("float_shortcuts", model, smooth(40, 0), smooth(40, 1)) > 2


@pytest.mark.parametrize("count", [1, 3, 10])
def test_few_samples_are_safe(count):
    model = chain(
        (12, 12, 3),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(10),
    )
    data, unseen = smooth(count, 0), smooth(64, 1)
    plain = accuracy(
        model, data, unseen, ranges_by_error=False, correct_bias=False, compensate=False
    )
    assert accuracy(model, data, unseen) > plain - 0.5


@BOTH_MODES
def test_a_lone_outlier_does_not_stretch_the_ranges(effort):
    model = chain((16,), layers.Dense(32, activation="relu"), layers.Dense(8))
    data, unseen = noise(200, 16), noise(200, 16, seed=1)
    clean = accuracy(model, data, unseen, effort)
    data[2, 3] = 1000
    assert accuracy(model, data, unseen, effort) > max(clean - 1, 30)


@BOTH_MODES
def test_rare_large_values_of_both_signs_are_kept(effort):
    def spiky(seed):
        x = noise(64, 50, 4, seed=seed)
        x[::4, 7, 0], x[1::4, 9, 1] = 40, -40
        return x

    model = chain((50, 4), layers.Dense(8))
    assert accuracy(model, spiky(0), spiky(1), effort) > 30


@BOTH_MODES
def test_dead_channels_and_dead_tensors_yield_their_bias(effort):
    model = chain(
        (6,), layers.Dense(8, activation="relu"), layers.Dense(8), layers.Dense(4, name="last")
    )
    kernel, bias = model.layers[0].get_weights()
    model.layers[0].set_weights([kernel, bias - 100])
    kernel, bias = model.layers[2].get_weights()
    kernel[:, 0] = 0
    model.layers[2].set_weights([kernel, bias])
    converted, x = convert(model, noise(16, 6), effort), noise(16, 6, seed=1)
    for encoding in converted.plan.encodings.values():
        assert np.isfinite(encoding.scale).all()
        assert (encoding.scale > 0).all()
    assert (converted(x)[0][:, 0].numpy() == bias[0]).all()
    assert sqnr(model(x), converted(x)) > 35


def test_a_channel_that_wakes_after_calibration_is_not_lost():
    model = chain((8, 16), layers.Dense(32))
    data, unseen = abs(noise(64, 8, 16)), abs(noise(64, 8, 16, seed=1))
    data[..., 0] = 0
    unseen[..., 0] *= 0.1
    assert accuracy(model, data, unseen) > 30


@BOTH_MODES
def test_tiny_weights_keep_a_large_bias(effort):
    model = chain((6, 6, 4), layers.Conv2D(8, 3), layers.Conv2D(8, 1, activation="relu"))
    kernel, _ = model.layers[0].get_weights()
    model.layers[0].set_weights([kernel * 1e-7, np.linspace(4, 6, 8)])
    assert accuracy(model, 30 * noise(16, 6, 6, 4), 30 * noise(16, 6, 6, 4, seed=1), effort) > 40


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_size_of_the_data_does_not_matter(size):
    model = chain((16,), layers.Dense(32, use_bias=False), layers.Dense(8, use_bias=False))
    data, unseen = noise(64, 16), noise(64, 16, seed=1)
    scaled = accuracy(model, size * data, size * unseen)
    assert scaled == pytest.approx(accuracy(model, data, unseen), abs=0.5)


@pytest.mark.parametrize("activation", ["swish", "hard_swish"])
def test_the_dip_of_swish_survives_a_wide_range(activation):
    model = chain(
        (8, 8, 4),
        layers.Conv2D(16, 1, activation=activation),
        layers.DepthwiseConv2D(3, activation=activation),
        layers.Conv2D(8, 1),
    )
    rescale(model.layers[0], outputs=np.geomspace(1, 30, 16))
    rescale(model.layers[1], inputs=1 / np.geomspace(1, 30, 16))
    assert accuracy(model, noise(64, 8, 8, 4), noise(64, 8, 8, 4, seed=1)) > 32


def test_relu6_needs_no_second_op():
    model = chain((8, 8, 4), layers.Conv2D(16, 3), layers.ReLU(6.0), layers.Conv2D(8, 1))
    rescale(model.layers[0], outputs=np.geomspace(0.2, 1.4, 16))
    assert convert(model, noise(16, 8, 8, 4), FULL).round_trips == 0


def test_a_layer_that_meets_infinity_stays_float():
    weights = noise(8, 8)

    @tf.function(input_signature=[tf.TensorSpec((None, 8))], autograph=False)
    def masked(x):
        return tf.nn.softmax(x @ weights + tf.math.log(tf.cast(x > -1, tf.float32)))

    converted, x = convert(masked, noise(16, 8), FULL), noise(16, 8, seed=1)
    assert any("infinity" in reason for reason in converted.plan.placement.reasons.values())
    assert sqnr(masked(x), converted(x)) > 30


def test_the_same_inputs_give_the_same_plan():
    model = keras.Sequential([keras.Input((12, 12, 3)), layers.Conv2D(8, 3), layers.Conv2D(8, 3)])
    one, other = (convert(model, smooth(80, 0), FULL).plan for _ in range(2))
    for part in ("weights", "encodings"):
        first, second = (map(vars, getattr(plan, part).values()) for plan in (one, other))
        np.testing.assert_equal(list(first), list(second))


def test_ten_squeeze_and_excite_blocks_in_a_row():
    def body(x):
        x = layers.Conv2D(8, 1)(x)
        for _ in range(10):
            gate = layers.Dense(4, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(x))
            x = x * layers.Dense(8, "sigmoid")(gate)
        return x

    model = functional((8, 8, 8), body)
    x = noise(32, 8, 8, 8)
    q = convert(model, x)
    assert (q.round_trips, len(q.plan.weights)) == (0, 21)
    assert sqnr(model(x), q(x)) > 28  # Eleven roundings, at about 40 dB each.


def test_full_scale_inputs_and_weights_do_not_saturate():
    dense = layers.Dense(4, use_bias=False)
    model, x = chain((4096,), dense), np.ones((2, 4096), np.float32)
    dense.kernel.assign(np.tile([1, -1, 1, -1], (4096, 1)))
    np.testing.assert_allclose(convert(model, x)(x)[0], model(x), rtol=1e-5)


def test_features_far_from_zero_are_normalized_before_they_are_rounded():
    mean, spread = np.array([2000, 0, -5e4, 1e-3]), np.array([10, 1e4, 30, 1e-4])
    model = chain((4,), layers.Normalization(mean=mean, variance=spread**2), layers.Dense(8))
    x = (noise(64, 4) * spread + mean).astype(np.float32)
    assert sqnr(model(x), convert(model, x)(x)) > 30
