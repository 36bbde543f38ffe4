"""Times ResNet-50's convolutions on a GPU beside cuDNN and cuBLASLt. It needs no TensorFlow.

tests/cuda/on_gpu.py builds the library that it takes, and runs it.
docs/internals/gpu.md has the method.
"""

import argparse
import ctypes
import json
import statistics
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

DEVICE = "cuda"
METHODS = ["octet", "dp4a", "64x64", "128x64", "128x128"]  # in the order of cuda::Method
COLUMNS = [*METHODS, "best tile", "cuDNN", "fused", "cuBLASLt"]
INPUT_SETS = 8  # taken in turn, so that a large layer does not find its input in the cache


class Layer(NamedTuple):
    side: int
    kernel: int
    stride: int
    inputs: int
    outputs: int
    residual: bool = False

    def output_shape(self, batch: int) -> tuple[int, ...]:
        return batch, self.side // self.stride, self.side // self.stride, self.outputs

    def __str__(self) -> str:
        window = f"{self.side} {self.kernel}x{self.kernel}/{self.stride}"
        return f"{window} {self.inputs}>{self.outputs}{'+' * self.residual}"


def resnet50() -> Counter[Layer]:
    """Its 53 convolutions, with the stride on the 3 x 3 ones."""
    layers = [Layer(224, 7, 2, 3, 64)]
    side, channels = 56, 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            if block == 0:
                layers.append(Layer(side, 1, stride, channels, 4 * width))
            layers += [Layer(side, 1, 1, channels, width), Layer(side, 3, stride, width, width)]
            side, channels = side // stride, 4 * width
            layers.append(Layer(side, 1, 1, width, channels, residual=True))
    return Counter(layers)


class Call(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("batch", *Layer._fields[:5])],
        *[(name, ctypes.c_int64) for name in ("method", "scratch_bytes")],
        *[(name, ctypes.c_void_p) for name in ("stream", "scratch", "weights", "packed")],
        *[(name, ctypes.c_void_p) for name in ("x", "parameters", "residual", "out")],
    )


def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    library.LayerPackedBytes.restype = ctypes.c_int64
    library.LayerHandles.restype = ctypes.c_bool
    library.LayerPack.restype = library.LayerRun.restype = ctypes.c_char_p
    return library


def launch(function: Any, call: Call) -> None:
    call.stream = torch.cuda.current_stream().cuda_stream
    if error := function(ctypes.byref(call)):
        raise RuntimeError(error.decode())


def microseconds(run: Callable[[int], object]) -> float:
    """The median time of run(input set), replayed from a CUDA graph to leave out launch costs."""
    for _ in range(3):  # cuDNN searches for its best algorithm here
        run(0)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        for i in range(2 * INPUT_SETS):
            run(i % INPUT_SETS)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(16)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = [events[i].elapsed_time(events[i + 1]) for i in range(len(events) - 1)]
    return 1000 * statistics.median(times) / (2 * INPUT_SETS)


def random_bytes(*shape: int) -> torch.Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8, device=DEVICE)


def time_octet(library: ctypes.CDLL, layer: Layer, batch: int) -> dict[str, float]:
    shape = layer.output_shape(batch)
    xs = [random_bytes(batch, layer.side, layer.side, layer.inputs) for _ in range(INPUT_SETS)]
    residuals = [random_bytes(*shape) for _ in range(INPUT_SETS * layer.residual)]
    weights = random_bytes(layer.kernel, layer.kernel, layer.inputs, layer.outputs)
    parameters = torch.rand(3, layer.outputs, device=DEVICE)
    parameters[0] /= 50 * layer.kernel * layer.inputs**0.5  # spreads the sums over the codes
    out, scratch = random_bytes(*shape), random_bytes(32 * xs[0].numel() // layer.inputs)
    call = Call(batch, *layer[:5], 0, scratch.numel(), scratch=scratch.data_ptr())
    packed = random_bytes(library.LayerPackedBytes(ctypes.byref(call)))
    call.weights, call.packed = weights.data_ptr(), packed.data_ptr()
    call.parameters, call.out = parameters.data_ptr(), out.data_ptr()
    launch(library.LayerPack, call)

    def run(i: int) -> None:
        call.x = xs[i].data_ptr()
        call.residual = residuals[i].data_ptr() if residuals else None
        launch(library.LayerRun, call)

    times, results = {}, []
    for call.method, name in enumerate(METHODS):
        if library.LayerHandles(ctypes.byref(call)):
            out.fill_(call.method)
            times[name] = microseconds(run)
            results.append(out.clone())
    if not all(torch.equal(result, results[0]) for result in results):
        raise RuntimeError(f"the methods disagree on {layer} at batch {batch}")
    return times | {"best tile": min(times.values())}


def time_peers(layer: Layer, batch: int) -> dict[str, float]:
    def halves(*nhwc: int) -> torch.Tensor:
        return torch.randn(nhwc, dtype=torch.half, device=DEVICE).permute(0, 3, 1, 2)

    shape = layer.output_shape(batch)
    xs = [halves(batch, layer.side, layer.side, layer.inputs) for _ in range(INPUT_SETS)]
    zs = [halves(*shape) for _ in range(INPUT_SETS * layer.residual)]
    w = halves(layer.outputs, layer.kernel, layer.kernel, layer.inputs)
    bias = torch.randn(layer.outputs, dtype=torch.half, device=DEVICE)
    window = [layer.stride] * 2, [layer.kernel // 2] * 2, [1, 1], 1

    def fused(i: int) -> torch.Tensor:
        if layer.residual:
            return torch.cudnn_convolution_add_relu(xs[i], w, zs[i], 1.0, bias, *window)
        return torch.cudnn_convolution_relu(xs[i], w, bias, *window)

    times = {"cuDNN": microseconds(lambda i: torch.conv2d(xs[i], w, None, *window))}
    extras: dict[str, Callable[[int], object]] = {"fused": fused}
    if layer.kernel == 1:
        rows = [random_bytes(batch * shape[1] ** 2, layer.inputs) for _ in range(INPUT_SETS)]
        matrix = random_bytes(layer.outputs, layer.inputs).t()
        extras["cuBLASLt"] = lambda i: torch._int_mm(rows[i], matrix)
    for name, run in extras.items():
        try:
            times[name] = microseconds(run)
        except RuntimeError as error:  # These two do not take every shape.
            print(f"{name} refused {layer}: {str(error)[:100]}")
    return times


def print_row(label: str, times: dict[str, float]) -> None:
    cells = (f"{times[name]:.1f}" if name in times else "-" for name in COLUMNS)
    print(f"{label:<26}" + "".join(f"{cell:>10}" for cell in cells))


def measure(library: ctypes.CDLL, batch: int) -> dict[str, dict[str, float]]:
    print(f"\n{f'batch {batch}, microseconds':<26}" + "".join(f"{name:>10}" for name in COLUMNS))
    layers, rows = resnet50(), {}
    for layer, count in layers.items():
        rows[layer] = time_octet(library, layer, batch) | time_peers(layer, batch)
        print_row(f"{count} x {layer}", rows[layer])
    results = {str(layer): times for layer, times in rows.items()}
    for label, chosen in [("1x1", [x for x in layers if x.kernel == 1]), ("all", list(layers))]:
        complete = [name for name in COLUMNS if all(name in rows[x] for x in chosen)]
        results[label] = {name: sum(layers[x] * rows[x][name] for x in chosen) for name in complete}
        print_row(label, results[label])
    ratio = results["all"]["cuDNN"] / results["all"]["octet"]
    print(f"batch {batch}: {ratio:.2f} times as fast as cuDNN fp16")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("json", type=Path, help="where to write the times")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    setup = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
    print(setup)
    library = open_library(args.library)
    results = {batch: measure(library, batch) for batch in (1, 64)}
    args.json.write_text(json.dumps({"setup": setup, "microseconds": results}, indent=1))


if __name__ == "__main__":
    main()
