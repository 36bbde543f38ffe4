"""Short seeded runs of the fuzzers, and what they found."""

import fuzz_process
import op_calls
import pytest
import tensorflow as tf

from tf_octet.ops import library


def test_every_op_has_a_recipe_for_valid_calls():
    assert sorted(op_calls.RECIPES) == sorted(op_calls.OPS)


def test_every_op_gives_a_result_or_a_clear_error():
    outcomes = fuzz_process.supervise("fuzz_ops.py", 0, 40 * len(op_calls.OPS))
    for op in op_calls.OPS:
        assert outcomes[f"{op} ran"] >= 5 and outcomes[f"{op} refused"] >= 2, op


@pytest.mark.extended
def test_a_damaged_model_gives_an_error_or_the_right_bits():
    outcomes = fuzz_process.supervise("fuzz_saved.py", 0, 150)
    assert sum(count >= 10 for name, count in outcomes.items() if name.endswith("refused")) == 5


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("os.abort()", "died of SIGABRT"),
        ("any(iter(int, 1))", "died of SIGPROF"),
        ("[].pop()", "(?s)IndexError.* failed"),
    ],
)
def test_a_crash_hang_or_exception_names_its_case(tmp_path, fault, report):
    script = tmp_path / "faulty.py"
    script.write_text(
        "import os, fuzz_process\n"
        "fuzz_process.CPU_SECONDS_PER_CASE = 0.2\n"
        f"fuzz_process.serve(hex, lambda case: {fault} if case == '0xc' else 'fine')\n"
    )
    with pytest.raises(fuzz_process.Finding, match=f"{report} in case 12: 0xc\n.*faulty.py 12 1\n"):
        fuzz_process.supervise(script, 10, 5)


BIG = 2**40
PADDED = {"padding": "EXPLICIT", "explicit_paddings": [2**24] * 4}


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("OctetMaxPool", {"x": [BIG, 0, 0, 4]}, {"ksize": [1, 1], **PADDED}),
        ("OctetAvgPool", {"x": [BIG, 0, 0, 4]}, {"ksize": [1, 1], **PADDED}),
        ("OctetConv2D", {"x": [BIG, 0, 0, 1], "filter": [1, 1, 1, 1]}, PADDED),
        ("OctetDepthwiseConv2D", {"x": [BIG, 0, 0, 1], "filter": [1, 1, 1, 1]}, PADDED),
        ("OctetGlobalAvgPool", {"x": [BIG, 0, 0, BIG]}, {}),
        ("OctetMatMul", {"x": [BIG, 0], "weights": [0, BIG]}, {}),
        ("OctetAdd", {"x": [BIG, 1, 0], "residual": [1, BIG, 0]}, {}),
        ("OctetMul", {"x": [BIG, 1, 0], "y": [1, BIG, 0]}, {}),
    ],
)
def test_an_output_shape_that_overflows_never_reaches_the_graph_optimizer(op, shapes, attrs):
    with tf.Graph().as_default():
        inputs = {}
        for arg in op_calls.OPS[op].input_arg:
            x = tf.compat.v1.placeholder(arg.type or tf.uint8, shapes.get(arg.name, []))
            inputs[arg.name] = [x] if arg.type_list_attr else x
        with pytest.raises(ValueError, match="too large to count"):
            getattr(library.load(), op)(**inputs, **attrs)
