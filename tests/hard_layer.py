"""A model with one layer that int8 cannot do well."""

import keras
from converting import chain, noise

DATA = noise(48, 24)


def model_with_hard_layer(name="hard"):
    """The layer reads one value twice, with huge weights that cancel and swamp its others."""
    dense = keras.layers.Dense
    model = chain(
        (24,),
        dense(32, activation="relu", name="first"),
        dense(32, activation="relu", name="twins"),
        dense(96, activation="relu", name=name),
        dense(32, activation="relu", name="after"),
        dense(8, name="last"),
    )
    twins, hard = model.layers[1:3]
    kernel, bias = twins.get_weights()
    kernel[:, 1], bias[1] = kernel[:, 0], bias[0]
    twins.set_weights([kernel, bias])
    kernel, bias = hard.get_weights()
    kernel[0], kernel[1] = 1000, -1000
    hard.set_weights([kernel, bias])
    return model
