"""The Python side of `generate`: its arguments, and the preprocessor of strings."""

from __future__ import annotations

import base64
import functools
import importlib
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_octet.frontend.language import INPUTS


def describe(preprocessor: Any) -> dict[str, Any]:
    """A keras-hub preprocessor, or None, as JSON values."""
    if preprocessor is None:
        return {}
    with tempfile.TemporaryDirectory(prefix="tf_octet-") as folder:
        preprocessor.tokenizer.save_assets(folder)
        files = {file.name: zlib.compress(file.read_bytes()) for file in Path(folder).iterdir()}
    return {
        "config": keras.saving.serialize_keras_object(preprocessor),
        "files": {name: base64.b64encode(content).decode() for name, content in files.items()},
    }


class Generator:
    """`function` is the graph's. `description` is `describe`'s."""

    def __init__(self, function: Any, description: Mapping[str, Any]) -> None:
        self._function, self._description = function, description

    @functools.cached_property
    def _preprocessor(self) -> Any:
        try:
            importlib.import_module("keras_hub")  # It registers its classes.
        except ImportError as error:
            raise ImportError(
                "This model's generate needs keras-hub to read and write strings. Without it, "
                f'q.signatures["generate"] works on token ids. The import failed with: {error}'
            ) from error
        preprocessor = keras.saving.deserialize_keras_object(self._description["config"])
        with tempfile.TemporaryDirectory(prefix="tf_octet-") as folder:
            for name, text in self._description["files"].items():
                Path(folder, Path(name).name).write_bytes(zlib.decompress(base64.b64decode(text)))
            preprocessor.tokenizer.load_assets(folder)
        return preprocessor

    def __call__(
        self,
        inputs: Any,
        max_length: int | None = None,
        stop_token_ids: str | Iterable[int] | None = "auto",
        strip_prompt: bool = False,
    ) -> Any:
        """Continues prompts with the sampler that the float model was compiled with.

        Args:
            inputs: A string or several, if the model had a preprocessor. Otherwise a dict of
                `token_ids` and `padding_mask`, padded to the wanted length. A `tf.data.Dataset`
                of batches of either is generated batch by batch.
            max_length: Of a string's tokens with its continuation. By default, the preprocessor's.
            stop_token_ids: Each ends a sequence. `"auto"` takes the tokenizer's end tokens.
            strip_prompt: Returns the continuation alone.

        Returns:
            The same kind as `inputs`. Arrays are NumPy's, or tensors inside a `tf.function`.
        """
        stops = tf.constant(self._stops(stop_token_ids), tf.int32)
        is_dataset = isinstance(inputs, tf.data.Dataset)
        batches = inputs.as_numpy_iterator() if is_dataset else [inputs]
        if not self._description or isinstance(inputs, Mapping):
            results = [self._generate(batch, stops, strip_prompt) for batch in batches]
            joined = {name: tf.concat([each[name] for each in results], 0) for name in INPUTS}
            return tf.nest.map_structure(np.array, joined) if tf.executing_eagerly() else joined
        is_lone = not is_dataset and np.ndim(inputs) == 0
        texts = []
        for batch in [[inputs]] if is_lone else batches:
            strings = [tf.compat.as_text(text) for text in np.asarray(batch, object).ravel()]
            prompts = self._preprocessor.generate_preprocess(strings, sequence_length=max_length)
            result = self._generate(prompts, stops, strip_prompt)
            texts += list(self._preprocessor.generate_postprocess(result))
        return texts[0] if is_lone else texts

    def _stops(self, wanted: str | Iterable[int] | None) -> list[int]:
        if not isinstance(wanted, str):
            return [] if wanted is None else [int(token) for token in wanted]
        if wanted != "auto" or not self._description:
            raise ValueError(
                'stop_token_ids must be a list of ids, or None to fill the whole length. "auto" is '
                "for a model that had a preprocessor."
            )
        tokenizer = self._preprocessor.tokenizer
        names = ("end_token_id", "end_token2_id")
        return [getattr(tokenizer, name) for name in names if hasattr(tokenizer, name)]

    def _generate(self, prompts: Any, stops: tf.Tensor, strip_prompt: bool) -> dict[str, tf.Tensor]:
        if not isinstance(prompts, Mapping) or not prompts.keys() >= set(INPUTS):
            raise TypeError(
                "The model had no preprocessor, so generate takes a dict of token_ids and "
                f"padding_mask, not this {type(prompts).__name__}."
            )
        mask, tokens = (tf.cast(tf.convert_to_tensor(prompts[name]), tf.int32) for name in INPUTS)
        if tokens.shape.rank != 2 or not tokens.shape.is_compatible_with(mask.shape):
            raise ValueError(
                f"token_ids {tokens.shape} and padding_mask {mask.shape} must both be "
                "[batch, length]."
            )
        result = dict(self._function(tokens, mask, stops))
        return _without_prompt(result, mask != 0) if strip_prompt else result


def _without_prompt(result: Mapping[str, tf.Tensor], given: tf.Tensor) -> dict[str, tf.Tensor]:
    """Rolls each row's prompt to its end, and masks it there."""
    length = tf.shape(given)[1]
    places = (tf.range(length) + tf.reduce_sum(tf.cast(given, tf.int32), 1, keepdims=True)) % length
    marked = {**result, "padding_mask": result["padding_mask"] != given}
    return {name: tf.gather(x, places, batch_dims=1) for name, x in marked.items()}
