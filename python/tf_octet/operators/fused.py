"""The base of the ops that end in the epilogue."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.ir.graph import Array, Node, Tensor
from tf_octet.ir.plan import REAL, Encoding, Plan
from tf_octet.ir.scheme import ACTIVATION_CODES
from tf_octet.ir.stock import Stock
from tf_octet.operators.activation import FAST_FORMS, LINEAR, Activation, Grid, prelu
from tf_octet.operators.base import Lowering, Operator, vector
from tf_octet.operators.cast import clamped
from tf_octet.ops import Epilogue, Ops
from tf_octet.ops.operand import Operand, build

ARITHMETIC = ("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg")


def _scalar(value: float) -> Array:
    return np.array(value, np.float32)


@dataclasses.dataclass(eq=False, kw_only=True)
class Fused(Operator):
    """A node with an epilogue: `activation(core * scale + bias + residual * residual_scale)`.

    The three vectors are float32, and each is a scalar or has one entry per output channel. The
    residual, if there is one, is the last input.
    """

    writes_floats = True

    scale: Array = dataclasses.field(default_factory=lambda: _scalar(1))
    bias: Array = dataclasses.field(default_factory=lambda: _scalar(0))
    has_residual: bool = False
    residual_scale: Array = dataclasses.field(default_factory=lambda: _scalar(1))
    activation: Activation = LINEAR

    @property
    def residual(self) -> Tensor | None:
        return self.inputs[-1] if self.has_residual else None

    @property
    def operands(self) -> list[Tensor]:
        """The inputs without the residual."""
        return self.inputs[:-1] if self.has_residual else self.inputs

    @property
    def is_bare(self) -> bool:
        """Whether the epilogue does nothing."""
        changes = self.has_residual or self.bias.any() or (self.scale != 1).any()
        return not changes and self.activation == LINEAR

    @property
    def grid(self) -> Grid | None:
        return self.activation.grid

    def core(self, *operands: tf.Tensor) -> tf.Tensor:
        """The result before the epilogue."""
        raise NotImplementedError

    def finish(self, v: tf.Tensor, residual: tf.Tensor | None = None) -> tf.Tensor:
        """The rest of the epilogue, for a `v` that has its scale and bias already."""
        if residual is not None:
            v = v + _times(residual, self.residual_scale)
        return self.activation(v)

    def add_bias(self, v: tf.Tensor) -> tf.Tensor:
        return v + self.bias

    def compute(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        v = _times(self.core(*inputs[: len(self.operands)]), self.scale)
        if self.bias.any():
            v = self.add_bias(v)
        return [self.finish(v, inputs[-1] if self.has_residual else None)]

    def model_op(self, ops: Any, *operands: tf.Tensor, **arguments: Any) -> Any:
        """Builds its op from `ops`, which is `Ops.int8`. The arguments include the epilogue."""
        raise NotImplementedError

    @staticmethod
    def by_name(op: str, epilogue: Epilogue, **arguments: Any) -> Operand:
        """For a model op that `Ops` does not offer."""
        return Operand(build(Ops.create().scope, op, **epilogue.as_arguments(), **arguments))

    def lower_operands(
        self, lowering: Lowering
    ) -> tuple[list[Tensor], dict[str, Any], Array, Array]:
        """The op's operands, the arguments that describe them, and its real scale and bias."""
        x, encoding = lowering.codes(self.inputs[0]), lowering.encoding(self.inputs[0])
        scale = self.scale.astype(np.float64) * encoding.scale
        return [x], {"input_zero_point": encoding.zero_point}, scale, self.bias

    def lower(self, lowering: Lowering) -> Node:
        inputs, arguments, scale, bias = self.lower_operands(lowering)
        count, residual_encoding = len(inputs), REAL
        if self.residual is not None:
            residual, residual_encoding = lowering.either(self.residual)
            inputs.append(residual)
        coded = self._writes_codes(lowering.plan)
        output = lowering.encoding(self.output) if coded else REAL
        epilogue = _make_epilogue(self, scale, bias, residual_encoding, output)
        if self in lowering.plan.fast_activations:
            epilogue = dataclasses.replace(
                epilogue, activation=FAST_FORMS[epilogue.activation].name
            )

        def function(*values: tf.Tensor) -> tf.Tensor:
            whole = (
                dataclasses.replace(epilogue, residual=values[-1])
                if self.has_residual
                else epilogue
            )
            return self.model_op(
                Ops.create().int8, *values[:count], epilogue=whole, **arguments
            ).output

        return self.call(function, inputs, lowering.write(self.output) if coded else self.output)

    def _writes_codes(self, plan: Plan) -> bool:
        encoding = plan.encodings.get(self.output)
        if encoding is None or self.output in plan.placement.unrounded:
            return False
        # The op has one pair of bounds for all channels. Where that is not enough, it clamps real
        # values, and a second op rounds them.
        low, high = (
            bound / encoding.scale for bound in (self.activation.low, self.activation.high)
        )
        codes = functools.partial(ACTIVATION_CODES.round, zero_point=int(encoding.zero_point))
        return bool(((codes(low) == codes(low.min())) & (codes(high) == codes(high.max()))).all())


def _times(x: tf.Tensor, factor: Array) -> tf.Tensor:
    return x if (factor == 1).all() else x * factor


def _make_epilogue(
    node: Fused, scale: Array, bias: Array, residual: Encoding, output: Encoding
) -> Epilogue:
    activation = node.activation
    inverse = 1 / output.scale.astype(np.float64)
    early, late = (inverse, 1) if activation.name == "none" else (1, inverse)
    if activation.slopes:  # A positive factor passes through PReLU.
        early, late = inverse, np.array(activation.slopes)
    elif {activation.low, activation.high} - {-np.inf, 0, np.inf}:
        late = inverse  # Even where the op ignores it, it tells `q.check` a clamp from clipping.
    return Epilogue(
        scale=vector(scale * early),
        bias=vector(bias * early),
        residual_scale=vector(node.residual_scale * residual.scale * early * node.has_residual),
        residual_zero_point=residual.zero_point,
        activation=activation.name,
        alpha=activation.alpha,
        activation_scale=vector(late),
        output_min=float(np.min(activation.low * inverse)),
        output_max=float(np.max(activation.high * inverse)),
        output_zero_point=output.zero_point,
        out_type=tf.float32 if output is REAL else tf.uint8,
    )


def varying_operands(node: Stock) -> list[Tensor]:
    """The inputs that are not constant, the largest first. None may be a scalar."""
    varying = [tensor for tensor in node.inputs if tensor.value is None]
    if not all(tensor.rank for tensor in varying):
        return []
    # The larger operand leads, because it is the one that is always read as codes.
    return sorted(varying, key=lambda t: (-(t.rank or 0), (t.shape or ()).count(1)))


def portable_epilogue(
    t: tf.Tensor,
    *,
    scale: tf.Tensor | None = None,
    bias: tf.Tensor,
    residual: Sequence[tf.Tensor],
    residual_scale: tf.Tensor,
    activation_scale: tf.Tensor,
    out_type: tf.DType,
    residual_zero_point: int,
    output_zero_point: int,
    activation: str,
    alpha: float,
    output_min: float,
    output_max: float,
) -> tf.Tensor:
    """Adds all that it can at once, which TensorFlow fuses with a convolution and a ReLU."""
    shift = float(output_zero_point if out_type == tf.uint8 else 0)
    is_linear = activation == "none"
    if residual and residual_zero_point:
        bias -= float(residual_zero_point) * residual_scale
    if is_linear and shift:
        bias += shift
    v = t if scale is None else t * scale
    is_vector = v.shape.rank == 4 and bias.shape.rank == 1 and (bias.shape[0] or 1) > 1
    v = tf.nn.bias_add(v, bias) if is_vector else v + bias
    for r in residual:
        v += r * residual_scale
    if activation == "prelu":
        v = prelu(v, activation_scale) + shift
    elif not is_linear:
        v = Activation(activation, alpha)(v) * activation_scale + shift
    if out_type == tf.float32:
        return Activation(low=output_min, high=output_max)(v)
    return clamped(v, output_zero_point, output_min, output_max)
