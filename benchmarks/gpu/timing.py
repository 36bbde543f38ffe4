"""Times work on the GPU, and calls the library of layers.cc."""

import ctypes
import itertools
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

DEVICE = "cuda"
INPUT_SETS = 8  # taken in turn, so that a large layer does not find its input in the cache

Times = dict[str, float]  # microseconds, by what was timed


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
    times = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return 1000 * statistics.median(times) / (2 * INPUT_SETS)


def random_bytes(*shape: int) -> torch.Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8, device=DEVICE)


def random_floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE)


def random_halves(*shape: int) -> torch.Tensor:
    return random_floats(*shape).half()


class Call(ctypes.Structure):
    """Mirrors the struct in layers.cc."""

    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("batch", "side", "kernel", "stride", "inputs")],
        *[(name, ctypes.c_int64) for name in ("outputs", "groups", "gelu", "method")],
        ("scratch_bytes", ctypes.c_int64),
        *[(name, ctypes.c_void_p) for name in ("stream", "scratch", "weights", "packed")],
        *[(name, ctypes.c_void_p) for name in ("x", "parameters", "residual", "out")],
    )


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.PackedBytes.restype = ctypes.c_int64
        self._library.MethodName.restype = ctypes.c_char_p
        self._library.Handles.restype = ctypes.c_bool
        self._scratch = random_bytes(1 << 28)

    def launch(self, name: str, call: Call) -> None:
        call.stream = torch.cuda.current_stream().cuda_stream
        call.scratch, call.scratch_bytes = self._scratch.data_ptr(), self._scratch.numel()
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if error := function(ctypes.byref(call)):
            raise RuntimeError(error.decode())

    def time(
        self, name: str, call: Call, xs: torch.Tensor, residuals: torch.Tensor | None = None
    ) -> float:
        """`xs` and `residuals` have an input set in each row."""

        def run(i: int) -> None:
            call.x = xs[i].data_ptr()
            call.residual = None if residuals is None else residuals[i].data_ptr()
            self.launch(name, call)

        return microseconds(run)

    def time_each_method(
        self,
        name: str,
        call: Call,
        xs: torch.Tensor,
        residuals: torch.Tensor | None,
        out: torch.Tensor,
    ) -> Times:
        """Times a product of random weights, with the tile that it picks and with each other."""
        weights = random_bytes(call.kernel, call.kernel, call.inputs // call.groups, call.outputs)
        packed = random_bytes(self._library.PackedBytes(ctypes.byref(call)))
        parameters = torch.rand(3, call.outputs, device=DEVICE)
        parameters[0] /= 50 * (weights.numel() / call.outputs) ** 0.5  # spreads sums over the codes
        call.weights, call.packed = weights.data_ptr(), packed.data_ptr()
        call.parameters, call.out = parameters.data_ptr(), out.data_ptr()
        self.launch("Pack", call)
        times, results = {}, []
        call.method = 0
        while method := self._library.MethodName(ctypes.byref(call)):
            if self._library.Handles(ctypes.byref(call)):
                out.fill_(call.method)
                times[method.decode()] = self.time(name, call, xs, residuals)
                results.append(out.clone())
            call.method += 1
        if not all(torch.equal(result, results[0]) for result in results):
            raise RuntimeError(f"the methods of {name} disagree on an output of shape {out.shape}")
        return times | {"best tile": min(times.values())}
