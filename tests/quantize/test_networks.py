"""Small whole networks, through the public API with its defaults."""

import keras
import numpy as np
import pytest
from converting import convert, noise, seeded, sqnr
from keras import layers as L

import tf_octet as octet


def block(x, filters, strides=1):
    x = L.Conv2D(filters, 3, strides, "same", use_bias=False)(x)
    return L.ReLU()(L.BatchNormalization()(x))


def u_net():
    image = keras.Input((None, None, 3))
    top = block(image, 8)
    middle = block(L.MaxPooling2D()(top), 12)
    x = L.UpSampling2D()(block(middle, 16, 2))
    x = L.Conv2DTranspose(8, 2, 2)(block(L.Concatenate()([x, middle]), 12))
    return keras.Model(image, L.Conv2D(3, 1)(block(L.Concatenate()([x, top]), 8))), noise(
        16, 16, 16, 3
    )


def detector():
    image = keras.Input((16, 16, 3))
    fine = block(image, 8, 2)
    coarse = block(fine, 8, 2)
    levels = [fine + L.UpSampling2D()(coarse), coarse]

    def head(size, activation):
        shared = L.Conv2D(2 * size, 3, padding="same", activation=activation)
        return L.Concatenate(1)([L.Reshape((-1, size))(shared(level)) for level in levels])

    outputs = {"scores": head(3, "sigmoid"), "boxes": head(4, None)}
    return keras.Model(image, outputs), noise(16, 16, 16, 3)


def audio_net():
    wave = keras.Input((None, 1))
    x = L.Conv1D(8, 9, 4, activation="relu")(wave)
    for rate in (1, 2):
        gated = (
            L.Conv1D(8, 3, padding="causal", dilation_rate=rate, activation=a)(x)
            for a in ("tanh", "sigmoid")
        )
        x = x + L.Multiply()(list(gated))
    x = L.GlobalAveragePooling1D()(L.AveragePooling1D(2)(x))
    return keras.Model(wave, L.Dense(5, "softmax")(x)), noise(16, 200, 1)


@pytest.mark.parametrize(("offset", "fused"), [(-1, True), (-1e4, False)])
def test_a_shifted_input_is_quantized_in_one_op_unless_the_shift_cancels_digits(offset, fused):
    layers = [keras.Input((6, 6, 3)), L.Rescaling(-0.5, offset), L.Conv2D(8, 3, padding="same")]
    model, x = keras.Sequential(layers), noise(16, 6, 6, 3) + 2 * offset
    converted = convert(model, x)
    assert converted.count("Affine") == (not fused)
    assert sqnr(model(x), converted(x)) > 35


def lstm_classifier():
    tokens = keras.Input((None,), dtype="int32")
    x = L.LSTM(8, return_sequences=True, dropout=0.1)(L.Embedding(20, 8, mask_zero=True)(tokens))
    model = keras.Model(tokens, L.Dense(4)(L.Dense(8, "relu")(L.GRU(8)(x))))
    return model, np.random.default_rng(0).integers(0, 20, (16, 7))


@pytest.mark.parametrize("make", [u_net, detector, audio_net])
def test_a_network_is_all_int8_and_tracks_float(make):
    model, x = make()
    q = octet.quantize(seeded(model), x)
    assert q.report.int8_fraction == 1
    assert sqnr(model(x), q(x)) > 26  # Up to a dozen roundings, at about 40 dB each.


def test_recurrent_layers_are_listed_and_save(tmp_path):
    model, x = lstm_classifier()
    octet.quantize(seeded(model), x).save(tmp_path)
    q = octet.load(tmp_path)
    assert [row.kind for row in q.report.layers if row.kind != "MatMul"] == ["LSTM", "GRU"]
    assert q.report.int8_fraction == 1
    assert sqnr(model(x[:, :5]), q(x[:, :5])) > 26
