"""The model ops that read floats, also in `ops.int8`. See docs/reference/model-ops.md."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_octet.ops.epilogue import Epilogue
from tf_octet.ops.operand import Operand, TensorLike, build
from tf_octet.ops.registry import operator
from tf_octet.ops.scope import Scope


@operator(name="dynamic_matmul", group="int8")
class DynamicMatMul(Operand):
    """A product with a matrix of weights, which quantizes each row of its input by itself."""

    @staticmethod
    def create(
        scope: Scope,
        x: TensorLike,
        weights: TensorLike,
        epilogue: Epilogue,
        *,
        input_scale: TensorLike = 1.0,
        input_bias: TensorLike = 0.0,
    ) -> DynamicMatMul:
        """Multiplies float32 `x * input_scale + input_bias` by int8 `weights` of shape `[k, n]`."""
        output = build(
            scope,
            "DynamicMatMul",
            x=x,
            weights=weights,
            input_scale=input_scale,
            input_bias=input_bias,
            **epilogue.as_arguments(),
        )
        return DynamicMatMul(output)


@operator(group="int8")
class LayerNorm(Operand):
    """Layer normalization in float32."""

    @staticmethod
    def create(
        scope: Scope,
        x: TensorLike,
        scale: TensorLike,
        bias: TensorLike,
        epsilon: float,
        *,
        center: bool = True,
    ) -> LayerNorm:
        """Normalizes the last axis. Without `center` the mean stays, as in RMS normalization."""
        return LayerNorm(
            build(scope, "LayerNorm", x=x, scale=scale, bias=bias, epsilon=epsilon, center=center)
        )


@operator(group="int8")
class Attention(Operand):
    """Multi-head attention of float32 tensors."""

    @staticmethod
    def create(
        scope: Scope,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        *,
        heads: int,
        key_size: int,
        value_size: int,
        scale: float = 1.0,
        bias: TensorLike | None = None,
        starts: Sequence[int] = (0, 0, 0),
        gate: TensorLike | None = None,
        quantized: bool = False,
    ) -> Attention:
        """Computes `softmax(query @ key.T * scale + bias) @ value` for each head.

        The three are `[batch, tokens, channels]`, with their heads side by side from the channels
        `starts` on. `bias` broadcasts to `[batch, heads, queries, keys]`. `gate` has the
        shape of `bias`, and where it is 0 a score is the bias alone. With `quantized`, both
        products are in int8, with scales found at run time.
        """
        output = build(
            scope,
            "Attention",
            query=query,
            key=key,
            value=value,
            bias=[tf.convert_to_tensor(t, tf.float32) for t in (bias, gate) if t is not None],
            gated=gate is not None,
            heads=heads,
            key_size=key_size,
            value_size=value_size,
            scale=scale,
            starts=starts,
            quantized=quantized,
        )
        return Attention(output)
