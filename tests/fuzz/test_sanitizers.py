"""Runs the core's tests, and fails its allocations, under the sanitizers."""

import pytest
import sanitized
from core_programs import PATHS, assert_covered, run

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module", params=sanitized.SANITIZERS)
def programs(request, tmp_path_factory):
    return sanitized.build(request.param, tmp_path_factory.mktemp(request.param))


def test_the_core_equals_the_reference(programs):
    assert_covered(run(programs[0], "50", *sanitized.FAMILIES), sanitized.FAMILIES, PATHS)


def test_the_core_survives_each_failed_allocation(programs):
    failures = dict(line.split(": ") for line in run(programs[1]).splitlines())
    assert all(int(failures[name]) > 0 for name in ("affine", "attention", "chain", "helpers"))
    assert sum(name.startswith("method") for name in failures) >= 2  # direct and depthwise
