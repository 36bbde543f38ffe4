"""Calibration data waits in a file."""

import tracemalloc

import numpy as np
from converting import mlp, traced

from tf_octet.rewrite.prepare import prepare


def test_data_that_can_be_read_once_is_kept_whole_and_not_in_memory():
    def batches():
        for index in range(64):
            yield np.full((8, 2048, 16), index, np.float32)  # 1 MiB

    function = traced(mlp, [None, None, 16])
    prepare(function, None)
    tracemalloc.start()
    try:
        kept = prepare(function, batches()).batches
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 2**20
    assert [batch[0][-1, -1, -1] for batch in kept] == list(range(64))
