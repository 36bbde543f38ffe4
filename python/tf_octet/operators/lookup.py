"""A function of one element, as a table. `rewrite/activations.py` finds it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.plan import Encoding
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.sizes import Found, Sizes
from tf_octet.operators.base import Form, Lowering, Operator
from tf_octet.operators.cast import rounded
from tf_octet.ops import Ops


@dataclasses.dataclass(eq=False, kw_only=True)
class Lookup(Operator):
    """Any function of one element. In int8 it is a table of its 256 results.

    Attributes:
        spelling: The ops and constants of `function`, for telling it from others.
        abrupt: It has a jump or a pole, so its input must not be rounded.
        partial: It gives NaN for some finite inputs.
        inverts: It takes an inverse root.
    """

    by_row = True
    per_tensor = True

    function: Callable[[tf.Tensor], tf.Tensor]
    spelling: Hashable
    abrupt: bool = False
    partial: bool = False
    inverts: bool = False

    def output_sizes(self, sizes: Sizes) -> Found:
        return sizes.of(self.inputs[0])

    def unrounded_inputs(self) -> list[Tensor]:
        return self.inputs if self.abrupt else []

    def bounded_inputs(self) -> list[Tensor]:
        return self.inputs if self.partial else []

    def fingerprint(self) -> Hashable:
        return self.spelling

    def obstacle(self) -> str | None:
        return "it has a jump or a pole, which needs unrounded values" if self.abrupt else None

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        return [self.function(inputs[0])]

    def lower(self, lowering: Lowering) -> Node:
        table = self._table(lowering.encoding(self.inputs[0]), lowering.encoding(self.output))

        def function(x: tf.Tensor) -> tf.Tensor:
            return Ops.create().int8.lookup(x, table).output

        return self.call(function, [lowering.codes(self.inputs[0])], lowering.write(self.output))

    def _table(self, before: Encoding, after: Encoding) -> Array:
        codes = np.arange(ACTIVATION_CODES.largest + 1)
        values = ACTIVATION_CODES.restore(codes, before.scale, before.zero_point)
        results = self.function(tf.constant(values)).numpy()
        # Some codes can lie just outside the function's domain, as negative ones do for a root.
        defined = ~np.isnan(results)
        results = np.interp(values, values[defined], results[defined].clip(-1e30, 1e30))
        return ACTIVATION_CODES.round(results / after.scale, after.zero_point)


def _portable(x: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, rounded(x, tf.int32))


FORMS: dict[str, Form] = {"OctetLookup": _portable}
