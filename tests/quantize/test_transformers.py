"""Whole encoders, with and without data."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import convert, functional, layer_norm, noise, seeded, sqnr, traced

import tf_octet as octet
from tf_octet.plan import choose

L = keras.layers
WIDTH, HEADS, WORDS = 32, 4, 200


def sentences(count, length, seed=0):
    random = np.random.default_rng(seed)
    mask = np.arange(length) < random.integers(2, length + 1, (count, 1))
    return {"ids": random.integers(1, WORDS, (count, length), np.int32) * mask, "mask": mask}


@pytest.fixture(scope="module")
def encoder():
    """Like a trained one, it has a few channels that dwarf the others."""
    inputs = {
        "ids": keras.Input((None,), dtype="int32", name="ids"),
        "mask": keras.Input((None,), dtype="bool", name="mask"),
    }
    x = L.Embedding(WORDS, WIDTH, name="words")(inputs["ids"])
    for block in range(2):
        y = L.LayerNormalization(name=f"norm_{block}")(x)
        attention = L.MultiHeadAttention(HEADS, 8, name=f"attention_{block}")
        x = x + attention(y, y, attention_mask=inputs["mask"][:, None])
        y = L.Dense(64, "gelu", name=f"up_{block}")(L.LayerNormalization()(x))
        x = x + L.Dense(WIDTH, name=f"down_{block}")(y)
    model = seeded(keras.Model(inputs, L.LayerNormalization()(x)))
    loud = np.where(np.arange(WIDTH) % 16 == 3, 60, 1).astype(np.float32)
    for block in range(2):
        for weight in model.get_layer(f"norm_{block}").weights:
            weight.assign(weight * loud)
        for weight in model.get_layer(f"attention_{block}").weights[:6:2]:
            weight.assign(weight / loud[:, None, None])
    return model


@pytest.fixture(scope="module")
def calibrated(encoder):
    return octet.quantize(encoder, [sentences(16, 12), sentences(16, 20, 1)])


@pytest.fixture(scope="module")
def uncalibrated(encoder):
    return octet.quantize(encoder)


def test_an_encoder_converts_whole(encoder, calibrated, tmp_path):
    rows = {row.name: row for row in calibrated.report.layers}
    assert [name for name, row in rows.items() if not row.int8] == ["attention_0", "attention_1"]
    assert rows["words"].kind == "Embedding"
    assert rows["attention_0/query+key+value"].row_scales
    assert rows["attention_0"].multiply_adds == 2 * 12 * 12 * WIDTH
    calibrated.save(tmp_path / "model")
    loaded = octet.load(tmp_path / "model")
    assert loaded.report == calibrated.report
    for count, length in ((1, 2), (3, 50)):
        data = sentences(count, length, 2)
        assert sqnr(encoder(data), loaded(data)) > 33


def test_long_attention_runs_in_int8_and_stays_so_on_short_inputs():
    model = functional((None, 16), lambda x: x + L.MultiHeadAttention(2, 8, name="heads")(x, x))
    q = octet.quantize(model, [noise(1, 20, 16), noise(2, 512, 16)], fast=True)
    [row] = [row for row in q.report.layers if row.kind == "Attention"]
    assert row.int8
    assert 30 < row.own_sqnr < 90
    assert q.report.int8_fraction == 1
    for x in (noise(1, 600, 16, seed=1), noise(3, 5, 16, seed=2)):
        assert sqnr(model(x), q(x)) > 35


def test_a_gate_between_products_with_per_row_scales_is_not_rounded():
    def gated(x):
        return L.Dense(16, use_bias=False)(
            L.Dense(32, "sigmoid")(x) * L.Dense(32, use_bias=False)(x)
        )

    model, x = (
        functional((16,), gated),
        noise(64, 16) * np.geomspace(0.01, 1, 64, dtype="f4")[:, None],
    )
    converted = convert(model, x)
    assert converted.count("Quantize") == 0
    for factor in (0.3, 10):
        assert sqnr(model(x * factor), converted(x * factor)) > 25


def test_smoothing_tames_the_outliers(encoder, calibrated, uncalibrated):
    data = sentences(16, 16, 3)
    plain = sqnr(encoder(data), uncalibrated(data))
    assert plain > 15
    assert sqnr(encoder(data), calibrated(data)) > plain + 6


@pytest.mark.parametrize("model", ["calibrated", "uncalibrated"])
def test_a_sentence_has_the_same_bits_whatever_its_batch_and_padding(model, request):
    q, data = request.getfixturevalue(model), sentences(5, 70, 4)
    together = q(data).numpy()
    for row, length in enumerate(data["mask"].sum(1)):
        alone = q({name: array[row : row + 1, :length] for name, array in data.items()})
        np.testing.assert_array_equal(alone[0], together[row, :length])


@pytest.mark.parametrize(("declared", "given"), [("int32", bool), ("bool", np.int32)])
def test_a_mask_may_be_boolean_or_integer_as_in_keras(declared, given):
    x, mask = keras.Input((WIDTH,)), keras.Input((1,), dtype=declared)
    model = seeded(keras.Model([x, mask], L.Dense(8)(x) * keras.ops.cast(mask, "float32")))
    data = [noise(16, WIDTH), (noise(16, 1) > 0).astype(given)]
    assert sqnr(model(data), octet.quantize(model, tuple(data), fast=True)(data)) > 30


def test_without_data_the_report_says_what_data_would_add(uncalibrated):
    report = uncalibrated.report
    assert report.sqnr is None
    assert all(row.row_scales for row in report.layers if row.kind == "MatMul")
    assert all(row.own_sqnr is None for row in report.layers)
    assert "real samples would" in str(report)
    assert "int8 by row" in report._repr_html_()


def test_what_needs_data_says_so(encoder):
    with pytest.raises(ValueError, match="budget needs data"):
        octet.quantize(encoder, min_sqnr=30)
    with pytest.raises(ValueError, match="declares no inputs"):
        octet.quantize(tf.function(lambda x: x @ noise(8, 8)))


def test_scales_are_fixed_where_that_costs_nothing_and_per_row_where_rows_differ():
    hidden = lambda x: tf.nn.relu(x @ noise(WIDTH, WIDTH))  # noqa: E731
    bounded = traced(lambda x: tf.tanh(hidden(x) * 99) @ noise(WIDTH, 8), (None, WIDTH))
    assert len(convert(bounded, noise(64, WIDTH)).plan.smoothings) == 1
    relative = traced(lambda x: layer_norm(hidden(x) @ noise(WIDTH, WIDTH)), (None, WIDTH))
    data = noise(64, WIDTH) * np.geomspace(1, 1e3, 64, dtype="f4")[:, None]
    by_row = convert(relative, data)
    fixed = convert(relative, data, choose.Effort(row_scales=False))
    assert len(by_row.plan.smoothings) == 2
    assert sqnr(relative(data), by_row(data)) > sqnr(relative(data), fixed(data)) + 15


def test_the_advice_for_joined_projections_can_be_followed(encoder):
    names = [f"attention_0/{name}" for name in ("query", "key", "value")]
    data = sentences(8, 8)
    converted = convert(encoder, data, keep_float=[*names, "words"])
    floats = [n.name for n in converted.graph.nodes if n not in converted.plan.weights]
    assert {*names, "words"} <= set(floats)
    [joined] = [n for n in converted.graph.nodes if getattr(n, "joined", ())]
    assert joined.joined == tuple(name.replace("0", "1") for name in names)


def test_a_budget_can_return_tables_and_per_row_layers_to_float(encoder, calibrated):
    least = calibrated.report.sqnr + 6
    q = octet.quantize(encoder, sentences(16, 12), min_sqnr=least, fast=True)
    assert q.report.sqnr >= least
    assert 0 < q.report.int8_fraction < calibrated.report.int8_fraction


def test_an_encoder_exported_by_keras_2(tmp_path):
    layers = tf_keras.layers
    tf_keras.utils.set_random_seed(0)
    ids = tf_keras.Input((None,), dtype="int32", name="ids")
    x = layers.LayerNormalization()(layers.Embedding(WORDS, WIDTH, mask_zero=True)(ids))
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(HEADS, 8)(x, x)]))
    model = tf_keras.Model(ids, layers.Dense(WIDTH)(layers.Dense(64, "gelu")(x)))
    tf.saved_model.save(model, str(tmp_path))
    data = sentences(16, 10)["ids"]
    q = octet.quantize(tmp_path, data, fast=True)
    assert [(row.kind, row.int8) for row in q.report.layers] == [
        ("Embedding", True),
        ("MatMul", True),
        ("Attention", False),
        *[("MatMul", True)] * 3,
    ]
    # Keras 2 saves a `__call__` that loses the implicit mask, and a signature that keeps it.
    assert sqnr(tf.saved_model.load(tmp_path)(data), q(data)) > 35
    assert sqnr(model(data), q.signatures["serving_default"](ids=tf.constant(data))) > 30
    assert "it shares 5 of its 5 layers" in str(q.report)


def test_a_signature_that_the_data_does_not_fit_shares_tables_and_layers():
    module = tf.Module()
    table, weights = noise(WORDS, WIDTH), noise(WIDTH, 16)
    embed = lambda ids: layer_norm(tf.gather(table, ids)) @ weights  # noqa: E731
    module.__call__ = traced(embed, tf.TensorSpec((None, None), tf.int32))
    module.word = traced(embed, tf.TensorSpec((None,), tf.int64))
    q = octet.quantize(module, sentences(16, 10)["ids"], fast=True)
    assert "it shares 2 of its 2 layers in int8" in str(q.report)
