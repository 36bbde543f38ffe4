"""One version of a model, in a session of its own as in Serving. Dropping it frees everything."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.frontend import paths
from tf_octet.ir.graph import Array
from tf_octet.model import folder
from tf_octet.ops import devices
from tf_octet.serve import subgraphs
from tf_octet.serve.batching import Batching, batched, can_batch
from tf_octet.serve.errors import error
from tf_octet.serve.runner import Runner

DEFAULT_SIGNATURE = "serving_default"


class Settings(NamedTuple):
    """For all models. With 0 threads TensorFlow chooses."""

    most_bytes: int
    intra_op_threads: int = 0
    inter_op_threads: int = 0
    batching: Batching | None = None
    warms_up: bool = True


class Servable:
    """`signatures` has its `SignatureDef`s by key."""

    def __init__(self, name: str, version: int, path: Path, settings: Settings) -> None:
        self.name, self.version, self.path, self.settings = name, version, path, settings
        if (path / folder.METADATA).exists():
            folder.verify(path)
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            device_count={"GPU": 0} if devices.gpu_is_refused() else {},
            intra_op_parallelism_threads=settings.intra_op_threads,
            inter_op_parallelism_threads=settings.inter_op_threads,
        )
        self._repeatable: list[str] = []
        self._batched: dict[str, Mapping[str, str]] = {}
        with tf.Graph().as_default():
            session = tf.compat.v1.Session(config=config)
            self._runner = Runner(session)
            meta = tf.compat.v1.saved_model.load(session, ["serve"], paths.literal(path))
            # Copies, since a part of a message keeps all of it in memory.
            self.signatures = {
                key: type(each).FromString(each.SerializeToString())
                for key, each in meta.signature_def.items()
            }
            for key, signature in self.signatures.items():
                part = subgraphs.part_for(signature, meta.graph_def)
                if key.startswith("__saved_model") or subgraphs.changes_state(part):
                    continue
                self._repeatable.append(key)
                if settings.batching and can_batch(signature, part):
                    self._batched[key] = batched(signature, part, settings.batching)

    @property
    def batched_signatures(self) -> list[str]:
        return sorted(self._batched)

    def signature(self, key: str, refusal: type = tf.errors.InvalidArgumentError) -> Any:
        if key not in self.signatures:
            raise error(refusal, f'Serving signature key "{key}" not found.')
        return self.signatures[key]

    def run(self, key: str, inputs: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
        """The outputs of these names."""
        signature, names = self.signatures[key], list(names)
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        if key in self._batched and all(x.ndim and len(x) for x in inputs.values()):
            try:
                return self._runner.run({name: self._batched[key][name] for name in names}, feeds)
            except tf.errors.UnavailableError:  # The queue is full.
                raise
            except tf.errors.OpError:
                pass  # The fault may be another request's.
        return self._runner.run({name: signature.outputs[name].name for name in names}, feeds)

    def run_on_zeros(self) -> None:
        """Has TensorFlow optimize each signature, and the ops pack their weights."""
        for key in self._repeatable:
            signature = self.signatures[key]
            with contextlib.suppress(tf.errors.OpError, TypeError, ValueError):  # They may not fit.
                zeros = {name: _zeros(info) for name, info in signature.inputs.items()}
                self.run(key, zeros, signature.outputs)


def _zeros(info: Any) -> Array:
    shape = [1 if size is None else size for size in tf.TensorShape(info.tensor_shape).as_list()]
    dtype = tf.as_dtype(info.dtype)
    return np.full(shape, b"" if dtype == tf.string else 0, dtype.as_numpy_dtype)
