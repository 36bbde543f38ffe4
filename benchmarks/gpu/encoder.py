"""The ops of one of BERT-base's layers. Ours read and write float32, as converted models do."""

from collections import Counter
from typing import NamedTuple

import torch
from torch.nn import functional

from benchmarks.gpu.timing import (
    INPUT_SETS,
    Call,
    Library,
    Times,
    microseconds,
    random_floats,
    random_halves,
)

TOKENS, WIDTH, HEADS = 128, 768, 12


class Dense(NamedTuple):
    inputs: int
    outputs: int
    residual: bool = False
    gelu: bool = False

    def __str__(self) -> str:
        return f"dense {self.inputs}>{self.outputs}{'+' * self.residual}{' GELU' * self.gelu}"

    def time(self, library: Library, batch: int) -> Times:
        xs = random_floats(INPUT_SETS, batch * TOKENS, self.inputs)
        zs = random_floats(INPUT_SETS, batch * TOKENS, self.outputs)
        call = Call(batch, TOKENS, 1, 1, self.inputs, self.outputs, 1, self.gelu)
        residuals, out = zs if self.residual else None, torch.empty_like(zs[0])
        times = library.time_each_method("Multiply", call, xs, residuals, out)
        x16, z16 = xs.half(), zs.half()
        w, bias = random_halves(self.outputs, self.inputs), random_halves(self.outputs)

        def peer(i: int) -> torch.Tensor:
            y = functional.linear(x16[i], w, bias)
            return functional.gelu(y) if self.gelu else y.add_(z16[i]) if self.residual else y

        return times | {"fp16": microseconds(peer)}


class LayerNorm(NamedTuple):
    width: int

    def __str__(self) -> str:
        return "layer norm"

    def time(self, library: Library, batch: int) -> Times:
        xs = random_floats(INPUT_SETS, batch, TOKENS, self.width)
        parameters = random_floats(2, self.width)
        out, x16, (scale, bias) = torch.empty_like(xs[0]), xs.half(), parameters.half()
        call = Call(batch, TOKENS, outputs=self.width)
        call.parameters, call.out = parameters.data_ptr(), out.data_ptr()
        peer = microseconds(lambda i: functional.layer_norm(x16[i], [self.width], scale, bias))
        return {"octet": library.time("Normalize", call, xs), "fp16": peer}


class Attention(NamedTuple):
    heads: int
    size: int

    def __str__(self) -> str:
        return "attention"

    def time(self, library: Library, batch: int) -> Times:
        xs = random_floats(INPUT_SETS, batch, TOKENS, 3, self.heads, self.size)
        out, x16 = random_floats(batch, TOKENS, self.heads, self.size), xs.half()
        call = Call(batch, TOKENS, inputs=self.size, groups=self.heads, out=out.data_ptr())
        by_head = x16.permute(0, 3, 1, 4, 2, 5)
        peer = microseconds(lambda i: functional.scaled_dot_product_attention(*by_head[i]))
        return {"octet": library.time("Attend", call, xs), "fp16": peer}


def bert_layer() -> Counter[Dense | LayerNorm | Attention]:
    norm = LayerNorm(WIDTH)
    mixing = Dense(WIDTH, 3 * WIDTH), Attention(HEADS, WIDTH // HEADS), Dense(WIDTH, WIDTH, True)
    feeding = Dense(WIDTH, 4 * WIDTH, gelu=True), Dense(4 * WIDTH, WIDTH, residual=True)
    return Counter([*mixing, norm, *feeding, norm])
