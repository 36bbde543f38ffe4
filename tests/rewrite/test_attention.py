"""Attention becomes one node, with its masks and biases."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import (
    noise,
    seeded,
    simplified,
    sqnr,
    traced,
)
from keras import layers as L

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.rewrite.prepare import prepare

WIDTH, HEADS = 32, 4


def padding_mask(batch, length):
    """Its first row is all padding."""
    return np.arange(length) < np.linspace(0, length, batch)[:, None]


@pytest.mark.parametrize("length", [None, 6])
@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize("masking", ["none", "keys", "causal", "both", "square"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_multi_head_attention_is_three_ops(library, masking, dropout, length):
    if library is tf_keras and (dropout or length):
        pytest.skip("Keras 2 has one spelling")
    layer = library.layers.MultiHeadAttention(HEADS, 8, dropout=dropout)

    def attend(x, mask):
        masks = {
            "keys": mask[:, None],
            "both": mask[:, None],
            "square": mask[:, None] & mask[..., None],
        }
        causal = masking in ("causal", "both")
        return layer(x, x, attention_mask=masks.get(masking), use_causal_mask=causal)

    inputs = noise(3, 6, WIDTH), padding_mask(3, 6)
    attend(*map(tf.constant, inputs))
    layer.set_weights([noise(*w.shape, seed=i) / 4 for i, w in enumerate(layer.weights)])
    function = traced(attend, (None, length, WIDTH), tf.TensorSpec((None, length), tf.bool))
    kinds = simplified(function, *inputs)
    assert [kind for kind in kinds if kind in ("MatMul", "Attention", "Reshape", "Transpose")] == [
        "MatMul",
        "Attention",
        "MatMul",
    ]
    assert "Softmax" not in kinds


def test_cross_attention_joins_keys_and_values():
    queries, memory = keras.Input((None, WIDTH)), keras.Input((None, 12))
    model = seeded(keras.Model([queries, memory], L.MultiHeadAttention(2, 8, 5)(queries, memory)))
    data = [noise(8, 3, WIDTH), noise(8, 7, 12)]
    q = octet.quantize(model, tuple(data), fast=True)
    assert [row.name.split("/")[-1] for row in q.report.layers if row.int8] == [
        "query",
        "key+value",
        "attention_output",
    ]
    assert sqnr(model(data), q(data)) > 28
    one_memory = data[1][:1]  # The op broadcasts the batch axes.
    np.testing.assert_array_equal(q([data[0], one_memory]), q([data[0], one_memory.repeat(8, 0)]))


def heads_first(x, bias):
    """As Hugging Face spells it."""
    batch = tf.shape(x)[0]

    def heads(seed):
        projected = x @ noise(WIDTH, WIDTH, seed=seed) / 5 + noise(WIDTH, seed=seed)
        return tf.transpose(tf.reshape(projected, (batch, -1, HEADS, 8)), (0, 2, 1, 3))

    scores = tf.matmul(heads(0), heads(1), transpose_b=True) / 8**0.5
    mixed = tf.matmul(tf.nn.softmax(scores + bias[:, None, None] * -1e4), heads(2))
    return tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (batch, -1, WIDTH))


def one_head(x, bias):
    scores = (tf.matmul(x, x, transpose_b=True) - tf.tanh(bias[:, None])) * 0.1
    return tf.nn.softmax(tf.where(bias[:, :, None] > 0, -1e9, scores)) @ x


@pytest.mark.parametrize("attend", [heads_first, one_head])
def test_attention_written_by_hand_is_fused(attend):
    function = traced(attend, (None, None, WIDTH), (None, None))
    kinds = simplified(function, noise(3, 6, WIDTH), 1 - padding_mask(4, 6)[1:].astype("f4"))
    assert kinds.count("Attention") == 1
    assert kinds.count("MatMul") <= 1
    assert not {"Softmax", "BatchMatMulV2"} & set(kinds)


@pytest.mark.parametrize(
    "attend",
    [
        lambda x, s: tf.nn.softmax(s, 1) @ x * 1 + tf.nn.softmax(tf.tanh(s)) @ x,
        lambda x, s: tf.matmul(tf.nn.softmax(s), x, transpose_a=True),
        lambda x, s: tf.nn.softmax(tf.where(s > 0, s, -2.0)) @ x,
        lambda x, s: (tf.nn.softmax(s) @ x, tf.nn.softmax(s)),
        lambda x, s: (tf.nn.softmax(s) @ x, s),
    ],
)
def test_what_only_resembles_attention_is_left(attend):
    function = traced(lambda x: attend(x, tf.matmul(x, x, transpose_b=True)), (None, None, 8))
    assert "Attention" not in simplified(function, noise(2, 5, 8) / 2)


@pytest.mark.parametrize(
    ("heads", "queries", "bias"), [(1, 5, (3, 5, 5)), (2, 1, (5, 5))], ids=["heads", "queries"]
)
def test_a_bias_that_enlarges_the_scores_is_left(heads, queries, bias):
    def attend(q, k):
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + noise(*bias)) @ k

    function = traced(attend, (None, heads, queries, 8), (None, heads, 5, 8))
    assert "Attention" not in simplified(
        function, noise(2, heads, queries, 8), noise(2, heads, 5, 8)
    )


@pytest.mark.parametrize("shape", [(), (6,), (6, 1), (6, 6), (HEADS, 1, 6), (3, 1, 1, 6)])
def test_masks_and_biases_of_any_rank_broadcast(shape):
    def attend(x, bias, mask):
        return keras.ops.dot_product_attention(x, x, x, bias=bias, mask=mask, is_causal=True)

    def spelled(x, bias, mask):  # Its one batch of queries broadcasts too.
        scores = tf.matmul(x[:1], x, transpose_b=True) / 3 + tf.tanh(bias)
        return tf.nn.softmax(tf.where(mask, scores, -1e9)) @ x

    terms = noise(*shape), noise(*shape, seed=1) < 0.5
    specs = shape, tf.TensorSpec(shape, tf.bool)
    function = traced(attend, (None, None, HEADS, 8), *specs)
    assert simplified(function, noise(3, 6, HEADS, 8), *terms).count("Attention") == 1
    function = traced(spelled, (None, HEADS, None, 8), *specs)
    assert simplified(function, noise(3, HEADS, 6, 8), *terms).count("Attention") == 1


def test_attention_behind_a_tensor_of_unknown_rank():
    def attend(anything, x):
        keys = tf.transpose(anything, (1, 0, 2))
        return tf.nn.softmax(tf.matmul(x, keys, transpose_b=True)) @ x

    function = traced(attend, None, (None, None, 8))
    assert "Attention" in simplified(function, noise(5, 2, 8), noise(2, 5, 8))


@pytest.mark.parametrize(
    ("groups", "policy"), [(1, "float32"), (2, "float32"), (4, "mixed_float16")]
)
def test_grouped_query_attention(groups, policy):
    x, mask = keras.Input((None, WIDTH)), keras.Input((1, None), dtype="bool")
    layer = L.GroupQueryAttention(8, HEADS, groups, dtype=policy)
    y = layer(x, x, attention_mask=mask, use_causal_mask=True)
    model = seeded(keras.Model([x, mask], L.LayerNormalization(dtype=policy)(y)))
    data = [noise(3, 6, WIDTH), padding_mask(4, 6)[1:, None]]
    q = octet.quantize(model)
    assert [row.kind for row in q.report.layers if not row.int8] == ["Attention"]
    assert "LayerNorm" in str(q.report)
    assert sqnr(model(data), q(data)) > 30


@pytest.mark.parametrize("fills", [(-1e4, -1e9), (-1e9, -1e4), (-1e4, -1e4), (-1e4, -10001.0)])
def test_two_masks_stay_different(fills):
    def attend(x, keep):
        order = tf.range(tf.shape(x)[1])
        scores = tf.where(keep[:, None], tf.matmul(x, x, transpose_b=True), fills[0])
        return tf.nn.softmax(tf.where(order[:, None] >= order, scores, fills[1])) @ x

    function = traced(attend, [None, None, 16], tf.TensorSpec([None, None], tf.bool))
    inputs = noise(2, 8, 16), np.tile(np.arange(8) >= 3, (2, 1))
    graph = prepare(function, None).graph
    assert sqnr(function(*inputs), execute.run(graph, inputs)) > 90
    [attention] = (node for node in graph.nodes if node.kind == "Attention")
    assert len(attention.inputs) == 4 + (fills[1] == -10001)


@pytest.mark.parametrize(
    ("bias_of", "fill"),
    [(tf.identity, -1e4), (tf.tanh, -1e4), (tf.identity, -3e38), (tf.tanh, -1.0)],
)
def test_a_bias_may_outweigh_a_mask(bias_of, fill):
    def attend(x, bias, keep):
        scores = tf.matmul(x, x, transpose_b=True) + bias_of(bias)
        return tf.nn.softmax(tf.where(keep, scores, fill)) @ x

    function = traced(attend, (None, 6, 8), (6,), tf.TensorSpec((6,), tf.bool))
    keep = np.arange(6) < 3
    kinds = simplified(function, noise(2, 6, 8), np.float32(-1e6) * keep, keep)
    assert "Attention" in kinds


@pytest.mark.parametrize("length", [None, 6])
def test_a_mask_that_is_multiplied_in_holds_for_queries_that_see_only_padding(length):
    def attend(x, keep):
        order = tf.range(tf.shape(x)[1])
        causal = tf.expand_dims(tf.cast(order[:, None] >= order, tf.float32), 0)
        scores = tf.matmul(x, x, transpose_b=True) * causal - 1e4 * (1 - causal)
        return tf.nn.softmax(scores + (1 - keep[:, None]) * -1e4) @ x

    function = traced(attend, (None, length, 8), (None, length))
    inputs = noise(2, 6, 8), np.float32([np.arange(6) >= 2, np.arange(6) < 4])
    q = octet.quantize(function)
    assert [row.kind for row in q.report.rows] == ["Attention"]
    assert sqnr(function(*inputs), q(*inputs)) > 60


def packed_first(qkv, rows):
    """As timm spells it. TensorFlow does not work out the -1."""
    return tf.unstack(tf.transpose(tf.reshape(qkv, (*rows, 3, HEADS, -1)), (2, 0, 3, 1, 4)))


def packed_indexed(qkv, rows):
    parts = tf.transpose(tf.reshape(qkv, (*rows, 3, HEADS, 8)), (2, 0, 3, 1, 4))
    return parts[2], parts[0], parts[-2, ..., ::-1]


def packed_in_thirds(qkv, rows):
    """As GPT-2 does."""
    parts = (tf.reshape(part, (*rows, HEADS, 8)) for part in tf.split(qkv, 3, -1))
    return [tf.transpose(part, (0, 2, 1, 3)) for part in parts]


def packed_by_head(qkv, rows):
    """As GPT-NeoX does, but with smaller queries and keys."""
    heads = tf.transpose(tf.reshape(qkv, (*rows, HEADS, 24)), (0, 2, 1, 3))
    return tf.split(heads, [4, 4, 16], -1)


def with_packed(cut, also=lambda *parts: ()):
    def attend(x):
        qkv = x @ (noise(WIDTH, 3 * WIDTH) / 5) + noise(3 * WIDTH)
        query, key, value = cut(qkv, tf.unstack(tf.shape(x))[:2])
        weights = tf.nn.softmax(tf.matmul(query * 0.3, key, transpose_b=True))
        mixed = tf.transpose(weights @ value, (0, 2, 1, 3))
        shape = tf.shape(mixed)[0], -1, HEADS * value.shape[-1] if value.shape[-1] else WIDTH
        return tf.reshape(mixed, shape), *also(query, key, value)

    return attend


@pytest.mark.parametrize("length", [None, 6])
@pytest.mark.parametrize("cut", [packed_first, packed_indexed, packed_in_thirds, packed_by_head])
def test_attention_reads_a_packed_projection_in_place(cut, length):
    function = traced(with_packed(cut), (None, length, WIDTH))
    assert simplified(function, noise(3, 6, WIDTH)) == ["MatMul", "Attention"]


@pytest.mark.parametrize(
    "change",
    [
        lambda qkv: qkv[:, ::-1],
        lambda qkv: qkv[::-1],
        lambda qkv: tf.transpose(qkv, (1, 0, 2)),
        lambda qkv: tf.reshape(qkv, (3, 12, -1)),
        lambda qkv: tf.split(qkv, 2, 1)[1],
        lambda qkv: qkv[:, 1:],
    ],
)
def test_a_move_of_the_tokens_behind_a_packed_projection_stays(change):
    def cut(qkv, rows):
        moved = change(qkv)
        return packed_in_thirds(moved, moved.shape[:2])

    kinds = simplified(traced(with_packed(cut), (6, 6, WIDTH)), noise(6, 6, WIDTH))
    assert kinds.count("MatMul") == kinds.count("Attention") == 1


def test_a_packed_projection_that_is_also_returned_is_computed_once():
    attend = with_packed(packed_first, lambda query, key, value: (key,))
    kinds = simplified(traced(attend, (None, None, WIDTH)), noise(3, 6, WIDTH))
    assert kinds.count("MatMul") == kinds.count("Attention") == 1


@pytest.mark.parametrize("mask", [(1, 2, 1, 6, 6), (2, HEADS, 1, 6), (3, 1, 1, 6, 6), (6,)])
@pytest.mark.parametrize("batch", [None, 6])
def test_attention_in_shifted_windows_is_fused(batch, mask):
    def attend(x):
        scores = tf.matmul(x, x, transpose_b=True) / 3 + noise(HEADS, 6, 6)
        windows = tf.reshape(scores, (tf.shape(x)[0] // 2, 2, HEADS, 6, 6))
        windows += (noise(*mask) > 0) * np.float32(-100)
        return tf.nn.softmax(tf.reshape(windows, (-1, HEADS, 6, 6))) @ x

    function = traced(attend, (batch, HEADS, 6, 8))
    kinds = simplified(function, noise(6, HEADS, 6, 8))
    enlarges = not batch and mask[0] == 3  # It would, if there were one image.
    assert ("Attention" in kinds) == ("BatchMatMulV2" not in kinds) == (not enlarges)
