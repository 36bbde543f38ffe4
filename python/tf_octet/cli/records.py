"""Reads a TFRecord file as samples for a model's inputs."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_octet.cli.images import ImageReader
from tf_octet.frontend.errors import brief

# With a shard's number, perhaps, as in train.tfrecord-00000-of-00010.gz.
_NAME = re.compile(r".*\.(tfrecords?|tfrec|records?)\b.*|.*-\d+-of-\d+(\.gz)?", re.IGNORECASE)


def is_file_of_records(path: Path) -> bool:
    return (
        path.is_file() and path.suffix not in (".npy", ".npz") and bool(_NAME.fullmatch(path.name))
    )


def read(
    file: Path, specs: Sequence[tf.TensorSpec], key: str | None, images: Callable[[], ImageReader]
) -> Iterator[Any]:
    """A model with one string input gets the records. Otherwise they are `tf.Example`s.

    Each input is then the feature of its name. A lone input may be that of `key`, or the only one.
    """
    images = functools.cache(images)
    whole = key is None and [spec.dtype for spec in specs] == [tf.string]
    compression = "GZIP" if file.suffix == ".gz" else ""
    try:
        for record in tf.data.TFRecordDataset(str(file), compression).as_numpy_iterator():
            yield np.array([record], object) if whole else _sample(record, specs, key, images)
    except (tf.errors.OpError, DecodeError) as error:
        raise ValueError(
            f"{file} is damaged, or holds no tf.Example records: {brief(error)}"
        ) from None


def _sample(
    record: bytes,
    specs: Sequence[tf.TensorSpec],
    key: str | None,
    images: Callable[[], ImageReader],
) -> dict[str, Any]:
    features = tf.train.Example.FromString(record).features.feature
    sample = {}
    for spec in specs:
        name = (
            key or next(iter(features))
            if len(specs) == 1 and (key or len(features) == 1)
            else spec.name
        )
        if name not in features:
            hint = " Choose one with --key." if len(specs) == 1 else ""
            raise ValueError(
                f"A record has no feature {name!r}, only {sorted(features)[:20]}.{hint}"
            )
        values = list(
            getattr(features[name], features[name].WhichOneof("kind") or "float_list").value
        )
        if features[name].HasField("bytes_list") and values and spec.dtype != tf.string:
            try:
                sample[spec.name] = images().read_bytes(values[0])
            except OSError:
                raise ValueError(f"Feature {name!r} holds bytes that are not an image.") from None
        else:
            sample[spec.name] = _shaped(values, spec, name)
    return sample


def _shaped(values: list[Any], spec: tf.TensorSpec, name: str) -> Any:
    array = np.array(values, object if spec.dtype == tf.string else None)
    sizes = [None] if spec.shape.rank is None else spec.shape.as_list()[1:]
    try:
        return array.reshape([1, *(size or -1 for size in sizes)] if spec.shape.rank != 0 else [])
    except ValueError:
        raise ValueError(
            f"Feature {name!r} has {len(values)} values, which do not fill shape {spec.shape}."
        ) from None
