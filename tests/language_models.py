"""Small seeded decoders with the interface of keras-hub's `CausalLM`, and their samplers."""

import keras
import numpy as np
import tensorflow as tf
from converting import seeded
from keras import layers as L
from keras import ops

WORDS, WIDTH, HEADS, SIZE = 96, 64, 4, 16


class GreedySampler:
    temperature, variables = 1.0, ()


class RunnerUpSampler(GreedySampler):
    def compute_probabilities(self, logits):
        return tf.nn.softmax(logits)

    def get_next_token(self, probabilities):
        return tf.math.top_k(probabilities, 2).indices[:, 1]


class CausalLM(keras.Model):
    preprocessor = generate_step = None


def rotated(x, positions):
    angles = positions[:, None] * np.float32(100.0 ** -np.linspace(0, 1, SIZE // 2))
    angles = ops.concatenate([angles, angles], -1)[None, :, None]
    first, second = ops.split(x, 2, -1)
    return x * ops.cos(angles) + ops.concatenate([-second, first], -1) * ops.sin(angles)


class Attention(L.Layer):
    def __init__(self, key_heads, rotary):
        super().__init__()
        self.rotary, self.group = rotary, HEADS // key_heads
        counts = (HEADS, key_heads, key_heads)
        self.projections = [L.EinsumDense("btw,whs->bths", (None, n, SIZE)) for n in counts]
        self.merge = L.EinsumDense("bths,hsw->btw", (None, WIDTH))

    def build(self, shape):
        for layer in self.projections:
            layer.build(shape)
        self.merge.build((None, None, HEADS, SIZE))

    def call(self, x, padding):
        query, key, value = (layer(x) for layer in self.projections)
        positions = tf.range(tf.shape(x)[1])
        if self.rotary:
            query, key = (rotated(each, tf.cast(positions, tf.float32)) for each in (query, key))
        if self.group > 1:
            key, value = (ops.repeat(each, self.group, 2) for each in (key, value))
        seen = (positions[:, None] >= positions) & (padding[:, None, None] != 0)
        scores = ops.einsum("bqhs,bkhs->bhqk", query, key) / SIZE**0.5
        weights = ops.softmax(scores + tf.cast(~seen, tf.float32) * -1e9)
        return self.merge(ops.einsum("bhqk,bkhs->bqhs", weights, value))


class Table(L.Embedding):
    """With `reverse`, it is the tied output layer."""

    def call(self, x, reverse=False):
        return x @ ops.transpose(self.embeddings) if reverse else super().call(x)

    def compute_output_spec(self, x, reverse=False):
        return keras.KerasTensor((None, None, WORDS if reverse else WIDTH))


def decoder(style="llama", sampler=None):
    """ "llama" has grouped heads, rotary positions and gates. "sums" adds up earlier tokens."""
    keras.utils.set_random_seed(0)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batch()}
    table, is_llama = Table(WORDS, WIDTH), style == "llama"
    norm = L.RMSNormalization if is_llama else L.LayerNormalization
    x = table(inputs["token_ids"])
    for _ in range(2):
        x += Attention(2 if is_llama else HEADS, is_llama)(norm()(x), inputs["padding_mask"])
        y = norm()(x)
        if is_llama:
            hidden = L.Dense(96, "silu", use_bias=False)(y) * L.Dense(96, use_bias=False)(y)
        else:
            hidden = L.Dense(96, "gelu")(ops.cumsum(y, 1) if style == "sums" else y)
        x += L.Dense(WIDTH)(hidden)
    model = seeded(CausalLM(inputs, table(norm()(x), reverse=True)))
    model.sampler = sampler or GreedySampler()
    return model


def batch(lengths=(24,) * 8, length=24, seed=0):
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int32)
    tokens = np.random.default_rng(seed).integers(1, WORDS, mask.shape, np.int32)
    return {"padding_mask": mask, "token_ids": tokens * mask}


def assert_continues(q, prompts, result, rank=0):
    """Each new token has this rank among the logits that the plain call gives for it."""
    tokens, given = np.asarray(result["token_ids"]), prompts["padding_mask"] != 0
    logits = np.asarray(q({"token_ids": tokens, "padding_mask": np.ones_like(tokens)}))
    chosen = np.roll(np.argsort(-logits, kind="stable")[..., rank], 1, 1)
    np.testing.assert_array_equal(tokens, np.where(given, prompts["token_ids"], chosen))
