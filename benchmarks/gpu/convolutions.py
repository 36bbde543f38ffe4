"""The convolutions of two image models."""

from collections import Counter
from typing import NamedTuple

import torch

from benchmarks.gpu.timing import (
    INPUT_SETS,
    Call,
    Library,
    Times,
    microseconds,
    random_bytes,
    random_halves,
)


class Convolution(NamedTuple):
    side: int
    kernel: int
    stride: int
    inputs: int
    outputs: int
    groups: int = 1
    residual: bool = False

    def __str__(self) -> str:
        window = f"{self.side} {self.kernel}x{self.kernel}/{self.stride}"
        if self.groups > 1:
            return f"{window} depthwise {self.outputs}"
        return f"{window} {self.inputs}>{self.outputs}{'+' * self.residual}"

    def time(self, library: Library, batch: int) -> Times:
        shape = batch, self.side // self.stride, self.side // self.stride, self.outputs
        xs = random_bytes(INPUT_SETS, batch, self.side, self.side, self.inputs)
        residuals = random_bytes(INPUT_SETS, *shape) if self.residual else None
        call = Call(batch, *self[:6])
        times = library.time_each_method("Convolve", call, xs, residuals, random_bytes(*shape))

        halves = random_halves(*xs.shape).permute(0, 1, 4, 2, 3)
        w = random_halves(self.outputs, self.kernel, self.kernel, self.inputs // self.groups)
        w, window = w.permute(0, 3, 1, 2), (self.stride, self.kernel // 2, 1, self.groups)
        times["fp16"] = microseconds(lambda i: torch.conv2d(halves[i], w, None, *window))
        if self.kernel == 1:
            rows = random_bytes(INPUT_SETS, batch * shape[1] ** 2, self.inputs)
            matrix = random_bytes(self.outputs, self.inputs).t()
            try:
                times["cuBLASLt"] = microseconds(lambda i: torch._int_mm(rows[i], matrix))
            except RuntimeError as error:  # It does not take every shape.
                print(f"cuBLASLt refused {self}: {str(error)[:100]}")
        return times


def resnet50() -> Counter[Convolution]:
    """Its 53 convolutions, with the stride on the 3 x 3 ones."""
    layers = [Convolution(224, 7, 2, 3, 64)]
    side, channels = 56, 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            if block == 0:
                layers.append(Convolution(side, 1, stride, channels, 4 * width))
            layers.append(Convolution(side, 1, 1, channels, width))
            layers.append(Convolution(side, 3, stride, width, width))
            side, channels = side // stride, 4 * width
            layers.append(Convolution(side, 1, 1, width, channels, residual=True))
    return Counter(layers)


def mobilenet_v2() -> Counter[Convolution]:
    layers = [Convolution(224, 3, 2, 3, 32)]
    layers += [Convolution(112, 3, 1, 32, 32, groups=32), Convolution(112, 1, 1, 32, 16)]
    side, channels = 112, 16
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, first_stride in stages:
        for block in range(blocks):
            stride, wide = 1 if block else first_stride, 6 * channels
            layers.append(Convolution(side, 1, 1, channels, wide))
            layers.append(Convolution(side, 3, stride, wide, wide, groups=wide))
            side, channels = side // stride, outputs
            layers.append(Convolution(side, 1, 1, wide, outputs, residual=block > 0))
    return Counter([*layers, Convolution(side, 1, 1, channels, 1280)])
