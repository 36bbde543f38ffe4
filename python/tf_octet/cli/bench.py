"""Time a float or int8 model on the CPU."""

import argparse
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.cli import data_files, layer_table
from tf_octet.cli.models import Model
from tf_octet.cli.output import Result
from tf_octet.cli.profile import Profiler, peak_macs
from tf_octet.frontend.data import batches
from tf_octet.ir.graph import Array
from tf_octet.ops.library import isa

_ROUNDS = 5
_MIN_CALLS = 2


def run(args: argparse.Namespace) -> Result:
    if not 0 <= args.seconds < math.inf:
        raise ValueError(f"--seconds must be a number from 0 up, not {args.seconds}.")
    threads = args.threads or len(os.sched_getaffinity(0))
    if args.threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    with tf.device("CPU"):
        model, data = data_files.open_with_data(args.model, args, limit=1)
        inputs = _inputs(model, data, args)
        profiler = _profiler(model, inputs, threads) if args.layers else None
        ms = _measure(lambda: model.predict(inputs), profiler, args.seconds)

    low, median, high = np.percentile(ms, [10, 50, 90]).tolist()
    shapes = [list(array.shape) for array in inputs]
    figures: dict[str, Any] = {"ms": median, "ms_p10": low, "ms_p90": high, "calls": len(ms)}
    figures |= {"input_shapes": shapes, "threads": threads, "isa": isa()}
    text = (
        f"{median:.2f} ms a call (10% to 90%: {low:.2f} to {high:.2f}) over {len(ms)} calls. "
        f"Input {', '.join(map(str, shapes))}, threads {threads}, "
        f"{isa() if model.is_int8 else 'float'} kernels."
    )
    if profiler is None:
        return Result(text, figures)
    layers = layer_table.summarize(profiler.nodes(), median, threads * peak_macs())
    return Result(f"{layers.text}\n\n{text}", {**figures, **layers.figures})


def _measure(call: Callable[[], Any], profiler: Profiler | None, seconds: float) -> list[float]:
    """Times of untraced calls, in ms. Traced calls take turns with them, to share any drift."""
    ms = []
    for _ in range(_ROUNDS):
        call()
        ms += _repeat(call, seconds / _ROUNDS)
        if profiler:
            profiler.warm_up()
            _repeat(profiler.sample, seconds / _ROUNDS)
    return ms


def _repeat(call: Callable[[], Any], seconds: float) -> list[float]:
    ms: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(ms) < _MIN_CALLS:
        call()
        ms.append(1000 * (time.perf_counter() - start))
    return ms


def _inputs(model: Model, data: Any, args: argparse.Namespace) -> list[Array]:
    """One batch: the first sample of the data, or random values, repeated to the batch size."""
    specs = model.interface.flat_specs
    if data is None:
        first = [_made_up(spec, args.size) for spec in specs]
    else:
        first = next(batches(data, model.interface.keyed_specs, 1))
    free = [spec.shape.rank != 0 and spec.shape[0] is None for spec in specs]
    if args.batch and not any(free) and np.shape(first[0])[:1] != (args.batch,):
        raise ValueError(f"--batch cannot change the model's fixed input shape {specs[0].shape}.")
    return [
        np.repeat(array, args.batch or 1, axis=0) if repeat else array
        for array, repeat in zip(first, free, strict=True)
    ]


def _made_up(spec: tf.TensorSpec, size: Sequence[int] | None) -> Array:
    if spec.shape.rank is None or spec.dtype == tf.string:
        raise ValueError(f"Input {spec.name!r} cannot be made up. Give --data.")
    dims = spec.shape.as_list()
    free = dims[1:].count(None)
    if free and len(size or ()) not in (1, free):
        raise ValueError(
            f"Input {spec.name!r} has shape {spec.shape}. Give --data, or --size with a value for "
            "each free dimension after the first, as in --size 224x224."
        )
    sizes = iter(np.resize(size or (), free))
    shape = [dim or (next(sizes) if axis else 1) for axis, dim in enumerate(dims)]
    # Integers are 0, which is a valid index into any table.
    values = np.random.default_rng(0).random(shape) if spec.dtype.is_floating else np.zeros(shape)
    return np.asarray(values, spec.dtype.as_numpy_dtype)


def _profiler(model: Model, inputs: list[Array], threads: int) -> Profiler:
    """Profiles the signature that takes the same inputs as a call of the model."""
    if not model.is_int8:
        raise ValueError(
            f"--layers needs a model that tf-octet saved, and {model.path} is not one."
        )
    signatures = model.loaded.signatures
    by_name = {spec.name: x for spec, x in zip(model.interface.flat_specs, inputs, strict=True)}
    for key in sorted(signatures, key=lambda key: key != "serving_default"):
        specs = signatures[key].structured_input_signature[1]
        feeds = dict.fromkeys(specs, inputs[0]) if len(specs) == len(inputs) == 1 else by_name
        if set(feeds) == set(specs) and all(_fits(feeds[name], specs[name]) for name in specs):
            return Profiler(model.path, key, feeds, threads)
    raise ValueError(f"No signature of {model.path} takes the inputs {list(by_name)}.")


def _fits(array: Array, spec: tf.TensorSpec) -> bool:
    return bool(spec.is_compatible_with(tf.convert_to_tensor(array)))
