"""How much a small error in each tensor changes the model's outputs.

Send a vector of random signs back from the outputs, and let `g` be its gradient at a tensor. An
error `e` in that tensor then costs `sum(g * e) ** 2` of squared output error, on average over the
signs. So one backward pass prices the errors of all tensors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_octet.calibrate import samples
from tf_octet.calibrate.gradients import send_back
from tf_octet.ir import execute
from tf_octet.ir.control import Handover
from tf_octet.ir.graph import Array, Graph, Node, Tensor


class Probe(NamedTuple):
    """A computed tensor or an input, with its value on one batch and the gradient there.

    `inputs` are the values that the tensor's producer read. `is_end` says that the tensor counts
    as an output.
    """

    tensor: Tensor
    value: tf.Tensor
    gradient: tf.Tensor
    producer: Node | None
    inputs: list[tf.Tensor]
    is_end: bool = False


def probes(
    graph: Graph, batch: samples.Batch, random: np.random.Generator, logits: bool = False
) -> Iterator[Probe]:
    """Yields the float tensors from last to first.

    Errors are relative to the size of each output. A tensor that no gradient reaches, such as the
    input of an ArgMax, counts as an output itself. One in a loop comes once for each iteration.
    If the outputs are `logits`, an error costs what it adds to the cross-entropy.
    """
    visits = list(execute.walk(graph, batch))
    gradients: dict[Tensor, tf.Tensor] = {}
    ends = set(graph.outputs)

    def gradient_at(tensor: Tensor, value: tf.Tensor) -> tf.Tensor:
        gradient = gradients.pop(tensor, None)
        if gradient is None:
            return (_surprise if logits and tensor in ends else _signs)(value, random)
        return gradient + _signs(value, random) if tensor in ends else gradient

    while visits:
        node, inputs, outputs = visits.pop()
        arriving = {}
        for index, (tensor, value) in enumerate(zip(node.outputs, outputs, strict=True)):
            # A loop's variable that nothing reads stands for no output.
            idle = isinstance(node, Handover) and tensor not in gradients and tensor not in ends
            if tensor.dtype.is_floating and not idle:
                is_end = tensor not in gradients or tensor in ends
                arriving[index] = gradient_at(tensor, value)
                yield Probe(tensor, value, arriving[index], node, inputs, is_end)
            elif tensor in gradients:
                arriving[index] = gradients.pop(tensor)
        for tensor, gradient in send_back(node, inputs, outputs, arriving):
            known = gradients.get(tensor)
            gradients[tensor] = gradient if known is None else tf.add_n([known, gradient])
    for tensor, array in zip(graph.inputs, batch, strict=True):
        if tensor.dtype.is_floating:
            value = tf.convert_to_tensor(array, tensor.dtype)
            yield Probe(tensor, value, gradient_at(tensor, value), None, [])


def _signs(value: tf.Tensor, random: np.random.Generator) -> tf.Tensor:
    array = np.asarray(value, np.float64)
    norm = np.linalg.norm(array[np.isfinite(array)]) or 1.0
    return tf.cast(random.choice([-1 / norm, 1 / norm], array.shape), value.dtype)


def _surprise(logits: tf.Tensor, random: np.random.Generator) -> tf.Tensor:
    """A vector whose covariance is the Fisher information of each row's distribution."""
    chances = tf.nn.softmax(logits)
    signs = tf.cast(random.integers(0, 2, logits.shape, np.int8) * 2 - 1, logits.dtype)
    noise = tf.sqrt(chances) * signs
    return noise - chances * tf.reduce_sum(noise, -1, keepdims=True)


class Sensitivity:
    """Sums over the probed samples, for each channel of one tensor.

    Attributes:
        samples: The number of samples.
        positions: The number of elements that each sum covers.
        anywhere: The squared gradient.
        nonzero: The squared gradient where the value is not 0. Zeros are coded without error.
        scatter: The squared distance of the values from their batch's mean.
    """

    def __init__(self, channels: int) -> None:
        self.samples = 0
        self.positions = 0
        self.anywhere: Array = np.zeros(channels)
        self.nonzero: Array = np.zeros(channels)
        self.scatter: Array = np.zeros(channels)

    def add(self, probe: Probe, count: int) -> None:
        values = samples.by_sample(probe.tensor, probe.value, 1)[0]
        gradient = samples.by_sample(probe.tensor, probe.gradient, 1)[0]
        self.samples += count
        self.positions += len(values)
        if len(values):
            with np.errstate(over="ignore", invalid="ignore"):
                self.anywhere += _squares(gradient)
                self.nonzero += _squares(gradient * (values != 0))
                self.scatter += _squares(values - values.mean(0))


def _squares(rows: Array) -> Array:
    sums: Array = np.nan_to_num(np.einsum("pc,pc->c", rows, rows))
    return sums
