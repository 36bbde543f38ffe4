"""`generate` continues a prompt as the int8 model's own logits say."""

import collections
import pickle

import numpy as np
import pytest
import tensorflow as tf
from converting import sqnr
from language_models import RunnerUpSampler, assert_continues, batch, decoder

import tf_octet as octet
from tf_octet.backend.decoding import write_in_place

PROMPTS = batch([5, 9, 3], 20, seed=1)


@pytest.fixture(scope="module")
def llama():
    model = decoder()
    return model, octet.quantize(model, batch())


def op_counts(signature):
    functions = signature.graph.as_graph_def().library.function
    return collections.Counter(node.op for function in functions for node in function.node_def)


@pytest.mark.parametrize(("lengths", "length"), [([5, 9, 3], 20), ([1], 4), ([150, 131], 156)])
def test_the_cache_changes_no_token(llama, lengths, length):
    prompts = batch(lengths, length, seed=1)
    result = llama[1].generate(prompts, stop_token_ids=None)
    assert result["padding_mask"].all()
    assert_continues(llama[1], prompts, result)


def test_the_cache_is_not_copied():
    heads = np.random.default_rng(0).random((2, 2, 3, 4), np.float32)
    expected = np.zeros((2, 3, 5, 4), np.float32)
    cache = tf.constant(expected.copy())
    result = tf.function(write_in_place)(cache, heads, tf.constant([2, 3]))
    expected[:, :, 2:4] = heads.transpose(0, 2, 1, 3)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(cache, expected)


def test_the_plain_call_gives_logits_from_fused_ops(llama):
    model, q = llama
    assert sqnr(model(PROMPTS), q(PROMPTS)) > 28
    counts = op_counts(q.signatures["generate"])
    assert counts["OctetCachedAttention"] == counts["OctetRotary"] == counts["OctetFloatMul"] == 2
    assert counts["OctetDynamicMatMul"] > 8
    assert not counts["Softmax"] + counts["MatMul"] + counts["BatchMatMulV2"] + counts["Einsum"]


def test_a_stop_token_ends_its_row_and_the_prompt_can_be_stripped(llama):
    q = llama[1]
    free = q.generate(PROMPTS, stop_token_ids=None)["token_ids"]
    stops = [free[0, 7], free[1, 9]]
    result = q.generate(PROMPTS, stop_token_ids=stops)
    stripped = q.generate(PROMPTS, stop_token_ids=stops, strip_prompt=True)
    for row, start in enumerate(PROMPTS["padding_mask"].sum(1)):
        end = next((i + 1 for i in range(start, 20) if free[row, i] in stops), 20)
        for each, expected in ((result, free[row, :end]), (stripped, free[row, start:end])):
            assert each["padding_mask"][row].tolist() == [i < len(expected) for i in range(20)]
            np.testing.assert_array_equal(each["token_ids"][row, : len(expected)], expected)


def test_a_full_prompt_stays_and_a_dataset_is_joined(llama):
    q, full = llama[1], batch()
    assert (q.generate(full, stop_token_ids=None)["token_ids"] == full["token_ids"]).all()
    batches = tf.data.Dataset.from_tensor_slices(PROMPTS).batch(2)
    assert_continues(q, PROMPTS, q.generate(batches, stop_token_ids=None))


def test_generate_survives_every_way_of_saving(llama, tmp_path):
    q = llama[1]
    expected = q.generate(PROMPTS, stop_token_ids=None)["token_ids"]
    q.save(tmp_path / "int8")
    for loaded in (octet.load(tmp_path / "int8"), pickle.loads(pickle.dumps(q))):
        assert (loaded.generate(PROMPTS, stop_token_ids=None)["token_ids"] == expected).all()
    q.save(tmp_path / "portable", portable=True)
    assert b"OctetCachedAttention" not in (tmp_path / "portable/saved_model.pb").read_bytes()
    for name, agreement in (("int8", 1), ("portable", 0.8)):
        plain = tf.saved_model.load(tmp_path / name)
        result = plain.signatures["generate"](**PROMPTS, stop_token_ids=np.zeros(0, np.int32))
        assert np.mean(result["token_ids"] == expected) >= agreement


@pytest.mark.parametrize(
    ("inputs", "stops", "error", "cause"),
    [
        (PROMPTS, "auto", ValueError, "stop_token_ids"),
        ("some text", None, TypeError, "no preprocessor"),
        (PROMPTS | {"padding_mask": np.ones((3, 4))}, None, ValueError, r"\[batch, length\]"),
        (batch([3, 0]), None, tf.errors.InvalidArgumentError, "needs a prompt"),
    ],
)
def test_a_bad_prompt_is_refused_by_name(llama, inputs, stops, error, cause):
    with pytest.raises(error, match=cause):
        llama[1].generate(inputs, stop_token_ids=stops)


def test_without_data_a_model_samples_its_own_and_keeps_its_sampler():
    model = decoder("gpt", RunnerUpSampler())
    q = octet.quantize(model, max_samples=4)
    assert any("sampled" in note for note in q.report.notes)
    assert sqnr(model(PROMPTS), q(PROMPTS)) > 28
    assert_continues(q, PROMPTS, q.generate(PROMPTS, stop_token_ids=None), rank=1)


def test_a_model_that_mixes_tokens_generates_without_a_cache_and_says_so():
    q = octet.quantize(decoder("sums"), batch(), fast=True)
    assert any("no key-value cache" in note and "Cumsum" in note for note in q.report.notes)
    assert_continues(q, PROMPTS, q.generate(PROMPTS, stop_token_ids=None))


def test_four_bit_weights_generate_too(llama):
    q = octet.quantize(llama[0], batch(), weight_bits=4)
    assert sqnr(llama[0](PROMPTS), q(PROMPTS)) > 12
    assert_continues(q, PROMPTS, q.generate(PROMPTS, stop_token_ids=None))
