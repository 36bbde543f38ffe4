"""Group norm, resizing and PReLU against stock TensorFlow, and attention's gate."""

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.ops import library

raw = library.load()
PLAIN = {"scale": 1.0, "bias": 0.0, "residual": [], "residual_scale": 1.0, "activation_scale": 1.0}
FLOATS = PLAIN | {"out_type": tf.float32, "input_zero_point": 100}
X = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 18), np.uint8)
VALUES = X.astype(np.float32) - 100
STEP = np.linspace(0.01, 0.1, 18, dtype=np.float32)


@pytest.mark.parametrize("groups", [1, 3, 18])
def test_group_norm(groups):
    grouped = (VALUES.astype(np.float64) * STEP).reshape(2, -1, groups, 18 // groups)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    expected = centred / np.sqrt((centred**2).mean((1, 3), keepdims=True) + 1e-3)
    actual = raw.OctetGroupNorm(x=X, step=STEP, groups=groups, epsilon=1e-3, **FLOATS)
    np.testing.assert_allclose(actual, expected.reshape(X.shape), atol=1e-6)
    alone = raw.OctetGroupNorm(x=X[1:], step=STEP, groups=groups, epsilon=1e-3, **FLOATS)
    np.testing.assert_array_equal(alone, actual[1:])


@pytest.mark.parametrize("size", [(10, 14), (3, 2), (1, 1), (5, 23)])
@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize(size, mode):
    resize = tf.function(lambda x: raw.OctetResizeBilinear(x=x, size=size, **mode, **FLOATS))
    expected = tf.raw_ops.ResizeBilinear(images=VALUES, size=size, **mode)
    assert resize.get_concrete_function(X).output_shapes == expected.shape
    np.testing.assert_allclose(resize(X), expected, atol=1e-3)


def test_prelu_takes_its_slopes_from_the_activation_scale():
    slopes = STEP * 20 - 1
    actual = raw.OctetAdd(x=X, **FLOATS | {"activation": "prelu", "activation_scale": slopes})
    np.testing.assert_array_equal(actual, np.where(VALUES > 0, VALUES, VALUES * slopes))


def test_a_closed_gate_leaves_the_bias_alone():
    x, bias = VALUES[:, 0] / 100, np.float32(np.arange(49).reshape(7, 7) % 3)
    gate = np.tri(7, dtype=np.float32)
    sizes = {"heads": 1, "key_size": 18, "value_size": 18}
    actual = raw.OctetAttention(query=x, key=x, value=x, bias=[bias, gate], gated=True, **sizes)
    expected = tf.nn.softmax(x @ x.swapaxes(1, 2) * gate + bias) @ x
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    for terms, cause in ([bias], "a bias and a gate"), ([bias, gate[0]], "the bias's shape"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            raw.OctetAttention(query=x, key=x, value=x, bias=terms, gated=True, **sizes)


NORM = {"x": X, "step": STEP, "groups": 3, "epsilon": 1e-3}
RESIZE = {"x": X, "size": [2, 2]}


@pytest.mark.parametrize(
    ("op", "arguments", "cause"),
    [
        ("OctetGroupNorm", NORM | {"groups": 4}, "multiple of the 4 groups"),
        ("OctetGroupNorm", NORM | {"epsilon": 0.0}, "epsilon"),
        ("OctetGroupNorm", NORM | {"step": -STEP}, "step must be positive"),
        ("OctetGroupNorm", NORM | {"x": X[0, 0, 0]}, "two axes"),
        ("OctetResizeBilinear", RESIZE | {"size": [0, 2]}, "at least 1"),
        ("OctetResizeBilinear", RESIZE | {"size": [2, 2**24 + 1]}, "at most"),
        ("OctetResizeBilinear", RESIZE | {"x": X[:, :0]}, "at least 1"),
        ("OctetResizeBilinear", RESIZE | {"size": [2]}, "size must have shape"),
        (
            "OctetResizeBilinear",
            RESIZE | {"align_corners": True, "half_pixel_centers": True},
            "exclude",
        ),
    ],
)
def test_bad_input_is_refused_by_name(op, arguments, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        getattr(raw, op)(**arguments, **FLOATS)
