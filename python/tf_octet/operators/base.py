"""What the stages ask of a converted op. Images are NHWC."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tf_octet.ir.editor import Editor
from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.plan import Encoding, Plan, Weights
from tf_octet.ir.scheme import Coding, Scheme
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.ir.stock import ELEMENTWISE, Stock
from tf_octet.operators.activation import Grid

# Replaces a stock op with an operator, or returns None.
Rule = Callable[[Stock, Editor], Tensor | None]
# A model op in stock ops, for portable models. It takes its op's inputs and attributes by name, and
# may know no shapes. Codes are float32 and unrounded. Weights are float32 and include `scale`.
Form = Callable[..., tf.Tensor]

# For a node that only computes, and is part of no graph.
LOOSE: dict[str, Any] = {"name": "", "inputs": [], "outputs": []}
FLOAT_OP = "it is a fused float32 op, with the same bits on every machine"


class Route(NamedTuple):
    """Codes of channel `source_channels[i]` can end up in channel `target_channels[i]`.

    Without the two arrays, any channel can end up in any other.
    """

    source: Tensor
    target: Tensor
    source_channels: Array | None = None
    target_channels: Array | None = None


class Lowering(Protocol):
    """The int8 graph so far. A tensor of the float graph stands for its own real form."""

    plan: Plan

    def producer(self, tensor: Tensor) -> Node | None:
        """In the float graph."""

    def real(self, tensor: Tensor) -> Tensor:
        """`tensor`, dequantized first if it exists only as codes."""

    def codes(self, tensor: Tensor) -> Tensor:
        """The codes of `tensor`, quantized first if need be."""

    def either(self, tensor: Tensor) -> tuple[Tensor, Encoding]:
        """The form in which the producer wrote `tensor`."""

    def write(self, tensor: Tensor) -> Tensor:
        """New codes, for the producer of `tensor` to write."""

    def encoding(self, tensor: Tensor) -> Encoding:
        """The plan's, with a scalar where one will do."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Call(Node):
    """A node of a lowered graph. `function` holds its final numbers."""

    function: Callable[..., tf.Tensor]
    label: str

    @property
    def kind(self) -> str:
        return self.label

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self.function(*inputs)]


@dataclasses.dataclass(eq=False, kw_only=True)
class Operator(Node):
    """A float node that the converter understands. `compute` is its float function.

    Attributes:
        codings: The schemes that its int8 form accepts, the usual ones first.
        narrow_coding: Its schemes with 4-bit weights, if it can have those.
        by_row: Whether each row of its output follows from the same row of its inputs, which
            broadcast. A row is the last axis.
        writes_codes: Whether that form can write codes.
        writes_floats: Whether it can write float32, with no rounding of its result.
        per_tensor: Whether each of its tensors must have one scale for all channels.
        averages: Whether its core gives averages of its input, which lie within that one's range.
    """

    codings: ClassVar[tuple[Coding, ...]] = (Coding(),)
    narrow_coding: ClassVar[Coding | None] = None
    by_row: ClassVar[bool] = False
    writes_codes: ClassVar[bool] = True
    writes_floats: ClassVar[bool] = False
    per_tensor: ClassVar[bool] = False
    averages: ClassVar[bool] = False

    @property
    def has_weights(self) -> bool:
        return self.codings[0].weights is not None

    @property
    def rangeless_coding(self) -> Coding | None:
        """The first of its codings that needs no calibration."""
        return next((coding for coding in self.codings if not coding.needs_ranges), None)

    @property
    def grid(self) -> Grid | None:
        """The encoding that training gave its output."""
        return None

    def output_sizes(self, sizes: Sizes) -> Found:
        """Its output's dimensions, as far as they follow from those of its inputs."""
        return None

    def obstacle(self) -> str | None:
        """Why it cannot be int8, whatever its neighbours are."""
        return None

    def too_small(self, shapes: Sequence[Any] | None) -> str | None:
        """Why int8 does not pay for inputs of these shapes, which are None without data."""
        return None

    def coded_inputs(self) -> list[Tensor]:
        """The inputs that its int8 form takes as codes with fixed scales."""
        return self.inputs[:1]

    def prefers_floats(self, tensor: Tensor) -> bool:
        """Whether it reads this input unrounded, though it could take codes."""
        return False

    def routes(self) -> list[Route]:
        """Where it passes codes on unchanged. An op that computes new ones has no routes."""
        return []

    def uses_per_input(self) -> float:
        """For a node with weights: how many products each element of its input goes into."""
        return np.inf

    def nearest(self, scheme: Scheme, input_scale: Array) -> Weights:
        """For a node with weights: each rounded to its nearest code."""
        raise NotImplementedError

    def emulate(self, weights: Weights | None, scale: Array, *inputs: tf.Tensor) -> tf.Tensor:
        """Its int8 form's result before rounding. The first input is in units of `scale`."""
        return self.compute(inputs[0] * scale, *inputs[1:])[0]

    def multiply_adds(self, shapes: Sequence[Any]) -> int | None:
        """For the shapes of its inputs and then its output. None if it is no layer of a report."""
        return None

    def lower(self, lowering: Lowering) -> Node:
        """Its int8 form."""
        raise NotImplementedError

    def lower_float(self, lowering: Lowering) -> Node:
        """Its form when it stays float."""
        for tensor in self.inputs:
            lowering.real(tensor)
        return self

    def quantizing(self, lowering: Lowering, codes: Tensor) -> Node | None:
        """When it stays float: one node that does its work and quantizes the result, if any can."""
        return None

    def call(
        self,
        function: Callable[..., tf.Tensor],
        inputs: list[Tensor],
        output: Tensor,
        label: str | None = None,
    ) -> Call:
        """A lowered node under this one's name."""
        return Call(
            name=self.name,
            inputs=inputs,
            outputs=[output],
            function=function,
            label=label or self.kind,
        )


@dataclasses.dataclass(eq=False, kw_only=True)
class OnFloats(Operator):
    """An op whose int8 form reads and writes float32, and so needs no ranges."""

    writes_codes = False
    writes_floats = True

    def coded_inputs(self) -> list[Tensor]:
        return []

    def prefers_floats(self, tensor: Tensor) -> bool:
        return True


def works_by_row(node: Node) -> bool:
    """`Operator.by_row`, for stock ops too."""
    return (isinstance(node, Operator) and node.by_row) or node.kind in ELEMENTWISE


def vector(values: Any) -> Array:
    """A per-channel input: float32, and a scalar where one will do."""
    array = np.asarray(values, np.float32)
    return np.asarray(array.flat[0]) if (array == array.flat[0]).all() else array
