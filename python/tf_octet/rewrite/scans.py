"""Describes a loop that walks once through some sequences, as Keras's `RNN` makes it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_octet.ir.control import Loop
from tf_octet.ir.graph import Graph, Node, Tensor, constant
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import is_op


class Masked(NamedTuple):
    """`new` in the rows where the item `mask` is true. Without a mask, `otherwise` is None too."""

    mask: Tensor | None
    new: Tensor
    otherwise: Tensor | None


@dataclasses.dataclass
class Scan:
    """Sorts a loop's variables, which it names by the body's inputs.

    Attributes:
        counters: Those that count the steps from 0.
        invariants: Those that never change.
        items: The tensors that hold this step's part of a sequence, each with its list.
        carried: The float variables, each with its next value.
        written: The lists that get a row at each step, and whether they keep only the last.
    """

    body: Graph
    counters: list[Tensor] = dataclasses.field(default_factory=list)
    invariants: list[Tensor] = dataclasses.field(default_factory=list)
    items: dict[Tensor, Tensor] = dataclasses.field(default_factory=dict)
    carried: dict[Tensor, Masked] = dataclasses.field(default_factory=dict)
    written: dict[Tensor, tuple[Masked, bool]] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(loop: Loop, producers: Mapping[Tensor, Node], sizes: Sizes) -> Scan | None:
        """None unless the loop provably takes one step for each row of its float sequences."""
        return None if loop.stateful else _Reader(loop, producers, sizes).read()


class _Reader:
    def __init__(self, loop: Loop, producers: Mapping[Tensor, Node], sizes: Sizes) -> None:
        self._condition, body = loop.graphs
        self._scan, self._sizes = Scan(body), sizes
        self._outer = dict(zip(body.inputs, loop.inputs, strict=True))
        self._producers = {**producers, **body.links().producer, **self._condition.links().producer}
        # Whatever must equal the number of steps. None is unknown.
        self._lengths: set[int | None] = set()

    def read(self) -> Scan | None:
        scan = self._scan
        updates = dict(zip(scan.body.inputs, scan.body.outputs, strict=True))
        scan.invariants = [old for old, new in updates.items() if old is new]
        scan.counters = [old for old, new in updates.items() if self._counts(old, new)]
        for node in scan.body.nodes:
            if is_op(node, "TensorListGetItem") and node.inputs[1] in scan.counters:
                self._add_item(node)
        for old, new in updates.items():
            if old.dtype == tf.float32 and old is not new:
                scan.carried[old] = self._masked(new)
            elif old not in scan.invariants + scan.counters and not self._add_list(old, new):
                return None
        self._add_limits(self._condition.outputs[0])
        return scan if len(self._lengths) == 1 and None not in self._lengths else None

    def _made_by(self, tensor: Tensor, *ops: str) -> list[Tensor]:
        """The inputs of the tensor's producer, if that is one of these ops."""
        node = self._producers.get(tensor)
        return node.inputs if node and is_op(node, *ops) else []

    def _number(self, tensor: Tensor) -> int | None:
        """The value of an integer, or its stand-in among the sizes."""
        known = self._outer[tensor] if tensor in self._scan.invariants else tensor
        value = self._sizes.value(known) if known.dtype.is_integer else None
        return int(value) if value is not None and not value.ndim else None

    def _counts(self, old: Tensor, new: Tensor) -> bool:
        terms = self._made_by(new, "Add", "AddV2")
        return terms[:1] == [old] and (self._number(self._outer[old]), self._number(terms[1])) == (
            0,
            1,
        )

    def _add_item(self, read: Node) -> None:
        items = read.inputs[0]
        source = items in self._scan.invariants and self._made_by(
            self._outer[items], "TensorListFromTensor"
        )
        if source and source[0].rank == 3:
            self._scan.items[read.output] = items
            if read.output.dtype.is_floating:  # The fused op checks a mask's length itself.
                self._lengths.add(self._sizes.of(source[0])[0])

    def _add_list(self, old: Tensor, new: Tensor) -> bool:
        write = self._made_by(new, "TensorListSetItem")
        reserve = self._made_by(self._outer[old], "TensorListReserve")
        if write[:1] != [old] or not reserve:
            return False
        last_only = (self._number(write[1]), self._number(reserve[1])) == (0, 1)
        if not last_only:
            self._lengths.add(self._number(reserve[1]) if write[1] in self._scan.counters else None)
        self._scan.written[old] = self._masked(write[2]), last_only
        return True

    def _add_limits(self, flag: Tensor) -> None:
        if parts := self._made_by(flag, "LogicalAnd"):
            for part in parts:
                self._add_limits(part)
            return
        in_body = dict(zip(self._condition.inputs, self._scan.body.inputs, strict=True))
        sides = [in_body.get(side, side) for side in self._made_by(flag, "Less")]
        counts = sides and sides[0] in self._scan.counters
        self._lengths.add(self._number(sides[1]) if counts else None)

    def _masked(self, tensor: Tensor) -> Masked:
        if choice := self._made_by(tensor, "Select", "SelectV2"):
            mask, new, otherwise = choice
            if (tile := self._made_by(mask, "Tile")) and tile[1].value is not None:
                mask = tile[0] if tile[1].value.tolist() in ([1, 1], [1, new.channels]) else mask
            if self._made_by(otherwise, "ZerosLike") == [new]:
                otherwise = constant(0, new.dtype)
            if mask in self._scan.items and mask.channels == 1:
                return Masked(mask, new, otherwise)
        return Masked(None, tensor, None)
