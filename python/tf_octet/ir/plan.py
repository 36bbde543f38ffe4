"""What runs in int8, and with which numbers. Lowering needs a graph and a plan, nothing else."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from tf_octet.ir.blocks import Levels
from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.scheme import Coding


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """Code `q` stands for `(q - zero_point) * scale`.

    Attributes:
        scale: Positive float32: a scalar, or one for each channel of the last axis.
        zero_point: The code of 0.
    """

    scale: Array
    zero_point: int


# Stands in for the encoding of a float32 tensor.
REAL = Encoding(np.array(1, np.float32), 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """A layer's int8 form: `sum(codes * (q - zero_point)) * scale + bias`, for input codes `q`.

    The input's scales are part of the weights, so `codes * scale` is to approximate
    `node.times_inputs(input_scale)`. An embedding has a scale for each row instead, and no bias.

    Attributes:
        codes: int8, shaped like the node's weights.
        scale: float32, one for each output channel.
        bias: float32, one for each output channel. It replaces the node's bias.
        column_scale: Only for a table that shares a product's codes, and so is stored transposed.
        levels: Only for 4-bit weights, whose `codes` lie on them. A table's are its transpose's.
    """

    codes: Array
    scale: Array
    bias: Array
    column_scale: Array | None = None
    levels: Levels | None = None


class Smoothing(NamedTuple):
    """A layer with per-row scales quantizes `(x - shift) / scale`. Each is float32, per channel."""

    scale: Array
    shift: Array


NO_SMOOTHING = Smoothing(np.array(1, np.float32), np.array(0, np.float32))


@dataclasses.dataclass(frozen=True, eq=False)
class Tie:
    """Tensors whose encodings are chosen together, because codes pass unchanged between them.

    They share one zero point and `size` independent scales. Most ties hold one tensor and have a
    scale for each of its channels. The two sides of a lookup are separate ties of size 1.

    Attributes:
        slots: For each tensor, the index of each channel's scale. A tensor whose channels must all
            have one scale has a scalar index. Tensors are in the order in which they are computed.
        size: The number of scales.
        sources: The tensors at which values are rounded. The others only hold moved codes.
        optional: The tie is one tensor that is only read as a residual or as the second operand of
            a product. A plan may give it no encoding, and it then stays float32.
    """

    slots: dict[Tensor, Array]
    size: int
    sources: tuple[Tensor, ...]
    optional: bool = False

    def encodings(self, scales: Array, zero_point: int) -> dict[Tensor, Encoding]:
        """Spreads one scale, or `size` of them, over the tensors."""
        scales = np.broadcast_to(np.asarray(scales, np.float32), self.size)
        return {t: Encoding(np.asarray(scales[i]), zero_point) for t, i in self.slots.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """Which nodes run in int8 and which tensors need codes. `plan.place.place` makes it.

    Attributes:
        int8: The nodes that run on codes or have int8 weights, each with its schemes.
        reasons: Why each of the other nodes stays float.
        ties: Every tensor that needs an encoding is in exactly one. They are in the order of their
            first tensors.
        unrounded: Tensors that exist in float32 before any rounding: inputs, results of float
            nodes, and results of epilogues that a float node or the caller reads. Float nodes,
            residuals and the second operands of products read that form. If such a tensor has an
            encoding too, the other readers get it quantized.
    """

    int8: dict[Node, Coding]
    reasons: dict[Node, str]
    ties: list[Tie]
    unrounded: frozenset[Tensor]


@dataclasses.dataclass(eq=False)
class Plan:
    """A placement with its numbers.

    Attributes:
        placement: What runs in int8.
        encodings: One for each tensor in the placement's ties, but for optional ones left float.
        weights: One for each weighted node and embedding in `placement.int8`.
        smoothings: One for each node whose coding is dynamic.
        fast_activations: The int8 nodes whose activation runs in its fast form.
    """

    placement: Placement
    encodings: dict[Tensor, Encoding]
    weights: dict[Node, Weights]
    smoothings: dict[Node, Smoothing]
    fast_activations: frozenset[Node] = frozenset()
