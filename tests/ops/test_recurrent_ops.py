"""The recurrent ops against docs/internals/arithmetic.md, in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.ops import Epilogue, Ops, library

F = np.float32
GATES = {"OctetLSTM": 4, "OctetGRU": 3}


def sigmoid(v):
    t = np.clip(v * F(-1.44269504), -100, 100)
    fraction = np.polyval(
        F([0.00959272031, 0.0558990426, 0.240238085, 0.693124712, 1]), t - np.rint(t)
    )
    return 1 / (np.ldexp(fraction, np.rint(t).astype(int)) + 1)


def tanh(v):
    return sigmoid(v * 2) * 2 - 1


def arguments(op, steps=4, batch=3, units=5):
    rng, width = np.random.default_rng(steps), GATES[op] * units
    shapes = {"x": (steps, batch, width), "bias": (width,), "h": (batch, units), "c": (1, units)}
    found = {name: rng.normal(size=shape).astype(F) for name, shape in shapes.items()}
    found |= {"weights": rng.integers(-128, 128, (units, width), np.int8), "scale": F(0.01)}
    found["mask"] = [rng.integers(0, 3, (steps, batch), np.uint8)]
    return {name: value for name, value in found.items() if name != "c" or op == "OctetLSTM"}


def expected(x, weights, scale, bias, mask, h, c=None):
    rows, states = [], [h] if c is None else [h, np.broadcast_to(c, h.shape)]
    for step, live in zip(x, mask[0], strict=True):
        product = Ops.create().int8.dynamic_matmul(
            states[0], weights, Epilogue(scale, bias, out_type=tf.float32)
        )
        a, r = (np.split(np.asarray(v), 2 + len(states), 1) for v in (step, product))
        first, second = sigmoid(a[0] + r[0]), sigmoid(a[1] + r[1])
        if c is None:
            new = [first * states[0] + (1 - first) * tanh(a[2] + second * r[2])]
        else:
            carry = second * states[1] + first * tanh(a[2] + r[2])
            new = [sigmoid(a[3] + r[3]) * tanh(carry), carry]
        states = list(np.where(live[:, None], new, states))
        rows.append(states[0])
    return np.stack(rows + states)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("steps", [0, 1, 6])
def test_the_written_arithmetic(op, steps):
    given, call = arguments(op, steps), getattr(library.load(), op)
    np.testing.assert_array_equal(call(**given), expected(**given), strict=True)
    traced = tf.function(lambda: call(**given), autograph=False).get_concrete_function()
    assert traced.output_shapes == expected(**given).shape


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("batch", [1, 7])
def test_the_bits_stay_once_the_states_have_been_observed(op, batch):
    given = arguments(op, batch=batch, units=96)
    call = tf.function(lambda x: getattr(library.load(), op)(**given | {"x": x}), autograph=False)
    x = tf.constant(given["x"])
    np.testing.assert_array_equal([call(x) for _ in range(4)], [expected(**given)] * 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.ones((4, 3, 15), F)}, r"must be \[steps, batch, 4 n\]"),
        ({"c": np.ones((3, 4), F)}, r"a state \[3,4\]"),
        ({"h": np.ones((2, 5), F)}, "batch sizes 3 and 2 do not broadcast"),
        ({"mask": [np.ones((5, 3), np.uint8)]}, r"mask must be \[4, batch\]"),
        ({"mask": [np.ones((4, 3), np.uint8)] * 2}, "at most 1 tensor"),
        ({"scale": F("nan")}, "scale must be finite"),
    ],
)
def test_refusals(change, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        library.load().OctetLSTM(**arguments("OctetLSTM") | change)
