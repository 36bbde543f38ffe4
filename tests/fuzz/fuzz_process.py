"""Runs a fuzzer's cases in a child process, so that a crash or a hang names its case.

A fuzzer is a script that calls `serve`. A case depends only on its seed.
"""

import argparse
import collections
import contextlib
import faulthandler
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A case that computes for longer counts as a hang. A busy machine does not add to CPU time.
CPU_SECONDS_PER_CASE = 60


class Finding(AssertionError):
    pass


def supervise(script, first, count, seconds=None):
    """Returns how often each outcome occurred. Raises `Finding`, with the command to repeat it."""
    limit = [] if seconds is None else [f"--seconds={seconds}"]
    command = [sys.executable, str(Path(__file__).parent / script), str(first), str(count)]
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("python", "tests/fuzz"))
    environment = {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    result = subprocess.run(
        command + limit, env=os.environ | environment, capture_output=True, check=False
    )
    lines = result.stdout.decode(errors="replace").splitlines()
    if result.returncode == 0:
        return collections.Counter(json.loads(lines[-1]))
    case = next((line for line in reversed(lines) if line.startswith("case ")), f"case {first}: ?")
    seed = int(re.match(r"case (\d+)", case)[1])
    code = result.returncode
    end = f"died of {signal.Signals(-code).name}" if code < 0 else "failed"
    raise Finding(
        f"{result.stderr.decode(errors='replace')[-4000:]}\n{script} {end} in {case}\n"
        f"Repeat it with: PYTHONPATH={paths} {' '.join(command[:2])} {seed} 1\n"
        f"For the cases before it too, end with: {first} {seed - first + 1}"
    )


def serve(make_case, check):
    """The child's side. `check(make_case(seed))` names the outcome, and raises on a finding."""
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    args = parser.parse_args()
    faulthandler.enable()
    outcomes, deadline = collections.Counter(), time.monotonic() + args.seconds
    for seed in range(args.first, args.first + args.count):
        case = make_case(seed)
        print(f"case {seed}: {case}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
        outcomes[check(case)] += 1
        if time.monotonic() > deadline:
            break
    print(json.dumps(outcomes))


@contextlib.contextmanager
def memory_limit(spare_bytes):
    """Makes allocations fail once this process has grown by `spare_bytes`."""
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
