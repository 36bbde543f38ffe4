"""Einsums, attention, layer norms, embeddings and per-row scales."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import convert, noise, seeded, sqnr

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.plan import choose
from tf_octet.rewrite.prepare import prepare

L = keras.layers
WIDTH, HEADS, WORDS = 32, 4, 200


def traced(function, *shapes):
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s) for s in shapes]
    return tf.function(function, input_signature=specs, autograph=False)


def simplified(function, *inputs):
    """The kinds of the simplified graph's float nodes, once it is seen to equal `function`."""
    graph = prepare(function, None).graph
    assert sqnr(function(*inputs), execute.run(graph, inputs)) > 90
    return [node.kind for node in graph.nodes if node.output.dtype == tf.float32]


@pytest.mark.parametrize(
    ("equation", "x", "w"),
    [
        ("abc,cde->abde", (None, None, 8), (8, 3, 5)),
        ("abcd,cde->abe", (None, None, 3, 5), (3, 5, 8)),
        ("abc,dec->adbe", (None, None, 8), (3, 5, 8)),
        ("abc,bd->adc", (None, 8, None), (8, 5)),
        ("...c,dc->...d", (None, 2, None, 3, 8), (5, 8)),
        ("ab,b->a", (None, 8), (8,)),
        ("a,ab->b", (8,), (8, 5)),
        ("...bc,...cd->...bd", (None, None, 8), (1, 8, 5)),
        ("abhc,hcd->abhd", (None, None, 3, 8), (3, 8, 5)),
    ],
)
@pytest.mark.parametrize("constant_first", [False, True])
def test_an_einsum_with_a_constant_side_becomes_a_layer(equation, x, w, constant_first):
    terms, result = equation.split("->")
    order = slice(None, None, -1 if constant_first else 1)
    equation = ",".join(terms.split(",")[order]) + "->" + result
    function = traced(lambda v: tf.einsum(equation, *(v, noise(*w))[order]), x)
    kinds = simplified(function, noise(*(n or 4 + axis for axis, n in enumerate(x))))
    assert "Einsum" not in kinds
    assert kinds.count("Conv" if "h" in equation else "MatMul") == 1


@pytest.mark.parametrize(
    "product",
    [
        lambda x: tf.matmul(noise(5, 8), x),
        lambda x: tf.matmul(x, noise(8, 5), adjoint_a=True),
        lambda x: tf.matmul(noise(1, 8, 5), x, adjoint_a=True, adjoint_b=True),
        lambda x: tf.matmul(x[0], noise(5, 8), transpose_a=True, transpose_b=True),
        lambda x: tf.matmul(x, noise(2, 1, 8, 5)),
    ],
)
def test_a_matmul_with_a_constant_on_either_side_becomes_a_layer(product):
    data = noise(16, 8, 8)
    function = traced(product, (None, 8, 8))
    assert simplified(function, data[:3]).count("MatMul") == 1
    converted = convert(function, data)
    assert len(converted.plan.weights) == 1
    assert sqnr(function(data), converted(data)) > 30


def by_hand(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    deviation = tf.sqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)
    return centred / deviation * noise(WIDTH) + noise(WIDTH, seed=1)


def built(layer):
    layer.build((None, None, WIDTH))
    layer.set_weights([noise(WIDTH, seed=seed) for seed in range(len(layer.weights))])
    return layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: by_hand,
        lambda: built(L.LayerNormalization(epsilon=1e-12)),
        lambda: built(L.LayerNormalization(center=False, scale=False)),
        lambda: built(L.RMSNormalization()),
        lambda: built(tf_keras.layers.LayerNormalization(epsilon=1e-3)),  # A fused batch norm.
        lambda: built(tf_keras.layers.LayerNormalization(epsilon=1e-12)),
    ],
)
def test_a_normalization_of_the_last_axis_is_one_node(make):
    norm = make()
    function = traced(lambda x: norm(x), (None, None, WIDTH))
    for spread in (10, 1e-3):
        assert simplified(function, noise(2, 5, WIDTH) * spread) == ["LayerNorm"]


def test_a_layer_norm_may_have_channels_that_training_silenced():
    norm = built(L.LayerNormalization(epsilon=1e-12))
    for weight in norm.weights:
        weight.assign(weight * np.geomspace(1e-37, 1, WIDTH, dtype="f4"))
    function = traced(lambda x: norm(x), (None, None, WIDTH))
    assert simplified(function, noise(2, 5, WIDTH)) == ["LayerNorm"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-3),
        lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, (1, 2), keepdims=True) + 1e-3),
        lambda x: x / (tf.sqrt(tf.reduce_mean(x * x, -1, keepdims=True)) + 1e-3),
        lambda x: tf.math.l2_normalize(x, -1),
    ],
)
def test_what_only_resembles_a_layer_norm_is_left(function):
    assert "LayerNorm" not in simplified(traced(function, (None, None, WIDTH)), noise(2, 5, WIDTH))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: by_hand(x[:, 1:]),
        lambda x: by_hand(x[:, :4]),
        lambda x: by_hand(x)[:, :4],
        lambda x: tf.reshape(by_hand(x), (tf.shape(x)[1], -1, WIDTH)),
        lambda x: tf.maximum(x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1), -4),
    ],
)
def test_what_trial_inputs_could_miss_stays_outside_a_layer_norm(function):
    x = noise(2, 5, WIDTH)
    x[..., 0] = -100
    assert "LayerNorm" in simplified(traced(function, (None, None, WIDTH)), x)


def test_weights_for_each_position_stay_outside_a_layer_norm():
    function = traced(lambda x: by_hand(x) * noise(5, 1), (None, 5, WIDTH))
    assert simplified(function, noise(2, 5, WIDTH)) == ["LayerNorm", "Mul"]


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
    scores = (tf.matmul(x, x, transpose_b=True) - bias[:, None]) * 0.1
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
        lambda x, s: tf.nn.softmax(tf.where(s > 0, x @ tf.transpose(x, (0, 2, 1)), -1e4) / 1e4) @ x,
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
        scores = tf.matmul(x[:1], x, transpose_b=True) / 3 + bias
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


def test_without_data_convolutions_stay_float():
    model = seeded(keras.Sequential([keras.Input((6, 6, 3)), L.Conv2D(8, 3), L.ReLU(), L.Dense(9)]))
    q, data = octet.quantize(model), noise(4, 6, 6, 3)
    assert [row.reason for row in q.report.layers] == [
        "it needs calibration data for its ranges",
        None,
    ]
    assert sqnr(model(data), q(data)) > 35


def test_what_needs_data_says_so(encoder):
    with pytest.raises(ValueError, match="budget needs data"):
        octet.quantize(encoder, min_sqnr=30)
    with pytest.raises(ValueError, match="declares no inputs"):
        octet.quantize(tf.function(lambda x: x @ noise(8, 8)))


@pytest.mark.parametrize("batch", [(2,), (2, 3)])
def test_without_data_a_sum_may_still_broadcast(batch):
    shape = (*[None] * len(batch), None, 8)
    function = traced(lambda x, y: x @ noise(8, 8) + y, shape, shape)
    inputs = noise(*batch, 5, 8), noise(*batch, 1, 8)
    assert sqnr(function(*inputs), octet.quantize(function)(*inputs)) > 35


def test_without_data_every_function_is_converted(tmp_path):
    module = tf.Module()
    module.__call__ = traced(lambda x: x @ noise(64, 512), (None, 64))
    module.other = traced(lambda x: x @ noise(32, 512), (None, 32))
    q = octet.quantize(module)
    q.save(tmp_path)
    loaded, x = tf.saved_model.load(tmp_path), noise(3, 32)
    assert 35 < sqnr(module.other(x), loaded.other(x)) < 60
    assert "calibrated itself" not in str(q.report)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x, (None, 8)),
        (lambda x: x @ noise(8, 8), None),
        (lambda x: tf.argmax(x @ noise(8, 8), -1), (4, 8)),
        (lambda x: tf.einsum("ab->b", x @ noise(8, 2)), (None, 8)),
        (lambda x: tf.einsum("ahc,hcd->ahd", tf.reshape(x, (-1, 2, 4)), noise(2, 4, 5)), (None, 8)),
        (lambda x: tf.map_fn(tf.nn.softmax, tf.nn.relu(x @ noise(8, 8))), (None, None)),
        (lambda x: tf.gather(noise(WORDS, WIDTH), tf.size(x)), None),
    ],
)
def test_without_data_odd_models_convert(function, shape):
    q, x = octet.quantize(traced(function, shape)), noise(4, 8)
    assert sqnr(function(tf.constant(x)), q(x)) > 30
    assert "no calibration data" in str(q.report)


def test_scales_are_fixed_where_that_costs_nothing_and_per_row_where_rows_differ():
    hidden = lambda x: tf.nn.relu(x @ noise(WIDTH, WIDTH))  # noqa: E731
    bounded = traced(lambda x: tf.tanh(hidden(x) * 99) @ noise(WIDTH, 8), (None, WIDTH))
    assert len(convert(bounded, noise(64, WIDTH)).plan.smoothings) == 1
    relative = traced(lambda x: by_hand(hidden(x) @ noise(WIDTH, WIDTH)), (None, WIDTH))
    data = noise(64, WIDTH) * np.geomspace(1, 1e3, 64, dtype="f4")[:, None]
    by_row = convert(relative, data)
    fixed = convert(relative, data, choose.Effort(row_scales=False))
    assert len(by_row.plan.smoothings) == 2
    assert sqnr(relative(data), by_row(data)) > sqnr(relative(data), fixed(data)) + 15


def test_an_embedding_has_a_step_for_each_row(tmp_path):
    table = noise(2000, 64) * np.geomspace(1e-4, 1e2, 2000, dtype="f4")[:, None]
    table[7] = 0
    function = traced(lambda ids: tf.gather(table, ids), tf.TensorSpec([None], tf.int64))
    q = octet.quantize(function)
    found = q(np.arange(2000)).numpy()
    assert (np.abs(found - table).max(1) <= np.abs(table).max(1) / 250).all()
    q.save(tmp_path)
    assert sum(f.stat().st_size for f in tmp_path.rglob("*")) < 0.35 * table.nbytes
    with pytest.raises(tf.errors.InvalidArgumentError, match="2000"), tf.device("CPU"):
        q([2000])


def test_ids_outside_the_table_fare_as_in_the_float_model():
    ids = keras.Input((None,), dtype="int32")
    model = seeded(keras.Model(ids, L.Embedding(WORDS, WIDTH)(ids)))
    data = np.arange(-12, 12).reshape(8, 3)  # Keras counts negative ones from the end.
    q = octet.quantize(model, data, fast=True)
    assert q.report.layers[0].int8
    assert sqnr(model(data), q(data)) > 35
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"), tf.device("CPU"):
        q([[-WORDS - 1]])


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
    embed = lambda ids: by_hand(tf.gather(table, ids)) @ weights  # noqa: E731
    module.__call__ = traced(embed, tf.TensorSpec((None, None), tf.int32))
    module.word = traced(embed, tf.TensorSpec((None,), tf.int64))
    q = octet.quantize(module, sentences(16, 10)["ids"], fast=True)
    assert "it shares 2 of its 2 layers in int8" in str(q.report)
