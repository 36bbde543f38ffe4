"""Fuzzes every op through TensorFlow: its shape function, an eager call and a traced function.

Each must give a result or a clear error, and they must agree with each other.
"""

import math
import random

import fuzz_process
import op_calls
import tensorflow as tf

SPARE_BYTES = 2**28
# Larger calls stop after shape inference. These admit real tensors just past a limit of 2^24.
MOST_INPUT_BYTES = 2**26 + 64
MOST_SUMMARIES = 2**13
MOST_PRODUCTS = 2**28

# Python's own are from TensorFlow's checks of types and attributes, and from shape functions.
REFUSALS = (tf.errors.InvalidArgumentError, ValueError, TypeError, OverflowError)


def attempt(function):
    """The function's result, or the name of a clear error."""
    try:
        return function()
    except tf.errors.ResourceExhaustedError:
        return "out of memory"
    except REFUSALS as error:
        assert str(error), "the error has no message"
        return "refused"


def blur(rng, shape):
    return None if rng.random() < 0.15 else [None if rng.random() < 0.3 else n for n in shape]


def infer(call, shapes):
    with tf.Graph().as_default():
        pairs = zip(call.arrays, shapes, strict=True)
        results = [y.shape for y in call([tf.compat.v1.placeholder(a.dtype, s) for a, s in pairs])]
    for shape in results:
        # The graph optimizer would abort.
        assert not shape.is_fully_defined() or op_calls.is_possible(shape), f"inferred {shape}"
    return results


def is_affordable(call, shapes):
    """Whether the inputs can be made, and the call is either quick or bound to be refused."""
    if any(a.size * a.dtype.size > MOST_INPUT_BYTES for a in call.arrays):
        return False
    if any(a.dtype == tf.string and a.size > MOST_SUMMARIES for a in call.arrays):
        return False
    if isinstance(shapes, str) or not shapes[0].rank:
        return True
    arrays = {name: a for name, a in call.inputs.items() if isinstance(a, op_calls.Array)}
    batch = max((a.shape[0] for a in call.arrays if a.shape), default=1)
    outputs = math.prod(batch if n is None else n for n in shapes[0])
    terms = max(
        4,
        min(math.prod(call.attrs.get("ksize", [])), arrays["x"].size if "x" in arrays else 1),
        *(math.prod(arrays[name].shape[:-1]) for name in ("filter", "weights") if name in arrays),
        math.prod(arrays["key"].shape[1:]) if "key" in arrays else 1,
    )
    return outputs * terms <= MOST_PRODUCTS or outputs > SPARE_BYTES


def run_traced(call, tensors, shapes, as_constants):
    if as_constants:  # The graph optimizer then runs the kernel, to fold it.
        specs, constants, tensors = [], tensors, []
        body = lambda: call([tf.constant(c.numpy(), c.dtype) for c in constants])  # noqa: E731
    else:
        specs = [tf.TensorSpec(shape, t.dtype) for shape, t in zip(shapes, tensors, strict=True)]
        body = lambda *inputs: call(inputs)  # noqa: E731
    return tf.function(body, autograph=False).get_concrete_function(*specs)(*tensors)


def bits(tensor):
    if tensor.shape.num_elements() == 0:  # NumPy cannot hold every empty shape.
        return tensor.shape, b""
    return tensor.shape, tensor.numpy() if tensor.dtype == tf.string else tensor.numpy().tobytes()


def assert_compatible(loose, exact):
    assert not isinstance(loose, str), f"shape inference refused a call that gives {exact}"
    pairs = zip(loose, exact, strict=True)
    assert all(a.is_compatible_with(b) for a, b in pairs), f"inferred {loose}, but gives {exact}"


def check(call):
    rng = random.Random(call.seed)
    exact = [array.shape for array in call.arrays]
    blurred = [blur(rng, shape) for shape in exact]
    inferred = attempt(lambda: infer(call, exact))
    loosely = attempt(lambda: infer(call, blurred))
    if not is_affordable(call, inferred):
        return f"{call.op} inferred only"

    tensors = [array.tensor() for array in call.arrays]
    with fuzz_process.memory_limit(SPARE_BYTES):
        result = call(tensors) if call.is_valid else attempt(lambda: call(tensors))
    if not isinstance(result, str):
        for shapes in (inferred, loosely):
            assert_compatible(shapes, [y.shape for y in result])

    sizes = tf.nest.flatten([exact, call.attrs])
    is_extreme = any(isinstance(n, int) and n >= 2**23 for n in sizes)
    if rng.random() < (0.5 if is_extreme else 0.1):
        small = not is_extreme and all(0 < a.size < 2**16 for a in call.arrays)
        shapes, as_constants = rng.choice([exact, blurred]), small and rng.random() < 0.3
        with fuzz_process.memory_limit(SPARE_BYTES):
            traced = attempt(lambda: run_traced(call, tensors, shapes, as_constants))
        a, b = (r if isinstance(r, str) else list(map(bits, r)) for r in (result, traced))
        assert a == b or "out of memory" in (a, b), f"eager gave {result}, a graph {traced}"
    return f"{call.op} {result if isinstance(result, str) else 'ran'}"


if __name__ == "__main__":
    # Even on one core, so that the kernels have helpers.
    tf.config.threading.set_intra_op_parallelism_threads(3)
    fuzz_process.serve(op_calls.make_call, check)
