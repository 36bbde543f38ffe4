"""Every form of calibration data gives the same batches, or an error that names the fault."""

import collections
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_octet.frontend.data import batches, peek

X = np.random.default_rng(0).normal(size=(10, 4, 3)).astype(np.float32)
Y = np.arange(10)
SPEC = tf.TensorSpec([None, 4, 3], name="x")
Z_SPEC, A_SPEC = (tf.TensorSpec([None, 4, 3], name=name) for name in "za")


class Pairs(keras.utils.PyDataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return X[2 * index : 2 * index + 2], Y[2 * index : 2 * index + 2]


def joined(data, specs, limit=None):
    return [np.concatenate(column) for column in zip(*batches(data, specs, limit), strict=True)]


def litert_style():
    for sample in X:
        yield [sample[None]]


ONE_INPUT = {
    "array": lambda: X,
    "float64": lambda: X.astype(np.float64),
    "tensor": lambda: tf.constant(X),
    "nested lists": X.tolist,
    "array and labels": lambda: (X, Y),
    "array, labels and weights": lambda: (X, Y, Y),
    "labels shaped like the input": lambda: (X, -X),
    "list of samples": lambda: list(X),
    "list of batches": lambda: [X[:3], X[3:]],
    "list of pairs": lambda: [(X[:3], Y[:3]), (X[3:], Y[3:])],
    "pairs as lists": lambda: [[X[:3], Y[:3]], [X[3:], Y[3:]]],
    "samples with labels shaped like them": lambda: zip(X, -X, strict=True),
    "dict": lambda: {"x": X},
    "dict with labels": lambda: {"image": X, "label": Y},
    "generator": lambda: (sample for sample in X),
    "generator function": lambda: litert_style,
    "dataset of samples": lambda: tf.data.Dataset.from_tensor_slices((X, Y)),
    "dataset of batches": lambda: tf.data.Dataset.from_tensor_slices(({"x": X}, Y)).batch(3),
    "PyDataset": Pairs,
}


@pytest.mark.parametrize("form", ONE_INPUT)
@pytest.mark.parametrize("specs", [SPEC, [SPEC], {"x": SPEC}, ((SPEC,), {})])
def test_every_form_gives_the_same_batches(form, specs):
    result = list(batches(ONE_INPUT[form](), specs, 100))
    assert [batch.dtype for (batch,) in result] == [np.float32] * 2
    np.testing.assert_array_equal(result[0][0], X[:8])
    np.testing.assert_array_equal(result[1][0], X[8:])


@pytest.mark.parametrize("form", ONE_INPUT)
def test_peeking_loses_nothing(form):
    first, data = peek(ONE_INPUT[form]())
    assert tf.nest.flatten(first)[0].shape[-2:] == (4, 3)
    np.testing.assert_array_equal(joined(data, SPEC), [X])


TWO_INPUTS = {
    "list": lambda: [X, -X],
    "tuple": lambda: (X, -X),
    "dict": lambda: {"a": -X, "z": X},
    "list and labels": lambda: ([X, -X], Y),
    "dict and labels": lambda: ({"a": -X, "z": X, "label": Y}, Y),
    "two batches": lambda: [(X[:5], -X[:5]), (X[5:], -X[5:])],
    "two batches as lists": lambda: [[X[:5], -X[:5]], [X[5:], -X[5:]]],
    "dataset": lambda: tf.data.Dataset.from_tensor_slices(((X, -X), Y)).batch(4),
    "samples": lambda: zip(X, -X, strict=True),
}


@pytest.mark.parametrize("form", TWO_INPUTS)
def test_lists_follow_the_declared_order_and_dicts_go_by_name(form):
    np.testing.assert_array_equal(joined(TWO_INPUTS[form](), [Z_SPEC, A_SPEC]), [X, -X])
    for mapping in (dict, collections.OrderedDict):
        specs = mapping(z=Z_SPEC, a=A_SPEC)
        expected = tf.nest.flatten(mapping(z=X, a=-X))
        np.testing.assert_array_equal(joined(TWO_INPUTS[form](), specs), expected)


def test_an_endless_source_is_read_only_to_the_limit():
    counter = itertools.count()
    (result,) = joined((X[0] + index for index in counter), SPEC, limit=11)
    assert len(result) == 11
    assert next(counter) == 11


def test_mixed_sizes_are_batched_apart():
    sizes = [(1, 32, 32, 3), (2, 48, 40, 3), (48, 40, 3)]
    arrays = [np.ones(size, np.uint8) for size in sizes]
    for data in (arrays, np.array(arrays, dtype=object)):
        result = batches(data, tf.TensorSpec([None, None, None, 3]), None)
        assert [batch.shape for (batch,) in result] == [(1, 32, 32, 3), (3, 48, 40, 3)]


def test_a_fixed_batch_size_is_filled_with_repeats():
    result = [batch for (batch,) in batches(X, tf.TensorSpec([4, 4, 3]), None)]
    np.testing.assert_array_equal(result, X[[[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 8, 9]]])
    np.testing.assert_array_equal(joined(X[:, None], tf.TensorSpec([1, 4, 3])), [X])


def test_large_samples_travel_in_small_batches():
    result = batches(np.zeros((3, 2**20), np.uint8), tf.TensorSpec([None, 2**20]), None)
    assert [len(batch) for (batch,) in result] == [2, 1]


def test_a_missing_channel_axis_is_added():
    np.testing.assert_array_equal(joined(X, tf.TensorSpec([None, 4, 3, 1])), [X[..., None]])


def test_inputs_without_a_batch_axis_are_passed_whole():
    specs = [SPEC, tf.TensorSpec([]), tf.TensorSpec([3])]
    result = list(batches([(X[:2], 0.5, X[0, 0]), (X[2:4], 2, X[0, 0])], specs, None))
    assert [(x.shape, float(scale), row.shape) for x, scale, row in result] == [
        ((2, 4, 3), 0.5, (3,)),
        ((2, 4, 3), 2.0, (3,)),
    ]


def test_text_and_integers_keep_their_values():
    (texts,) = joined(["a", "né"], tf.TensorSpec([None], tf.string))
    assert texts.tolist() == [b"a", "né".encode()]
    (ids,) = joined(np.array([[1.0, 70000.0]]), tf.TensorSpec([None, 2], tf.int32))
    assert ids.dtype == np.int32
    assert ids.tolist() == [[1, 70000]]


def with_value(value):
    data = X.astype(np.float64)
    data[7, 0, 0] = value
    return data


@pytest.mark.parametrize(
    ("data", "specs", "message"),
    [
        (X[:, :2], SPEC, r"Expected x: float32\[None, 4, 3\], received float32\[10, 2, 3\]"),
        ([X, X[:, :2]], SPEC, r"sample 10: input 'x' has the wrong shape"),
        (with_value(np.nan), SPEC, "sample 7: input 'x' holds NaN or infinity"),
        (with_value(1e300), SPEC, "NaN or infinity as float32"),
        (X, tf.TensorSpec([None, 4, 3], tf.int32), "values that are not int32"),
        (np.full((2, 4, 3), "1"), SPEC, "wrong dtype"),
        (X * 1j, SPEC, "wrong dtype"),
        ([], SPEC, "empty"),
        (X[:0], SPEC, r"empty.*received float32\[0, 4, 3\]"),
        (iter([]), SPEC, "read only once"),
        (itertools.repeat(X[:0]), SPEC, "empty"),
        (None, SPEC, "received NoneType"),
        ("photos/", SPEC, "received str"),
        (X, [Z_SPEC, A_SPEC], "takes 2 inputs"),
        ([X, X, X], [Z_SPEC, A_SPEC], "takes 2 inputs"),
        ({"z": X, "b": X}, [Z_SPEC, A_SPEC], "input 'a' is missing, 'b' is not an input"),
    ],
)
def test_bad_data_names_the_fault(data, specs, message):
    with pytest.raises(ValueError, match=message):
        list(batches(data, specs, 100))
