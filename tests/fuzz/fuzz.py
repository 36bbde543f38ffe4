"""The long fuzz: the ops, saved models and the sanitized core take turns, one process at a time."""

import argparse
import collections
import random
import resource
import subprocess
import sys
import time

import fuzz_process
import sanitized

SHARES = {"ops": 0.4, "saved": 0.2, "address": 0.25, "thread": 0.15}
# Eager calls keep a kernel for each set of attributes, so a process must not run for long.
MOST_SECONDS = 180
CORE_SEEDS_PER_PROCESS = 50


def fuzz_core(program, first, count, seconds):
    """Has the form of `supervise`. Each seed makes one case for every function of the core."""
    deadline = time.monotonic() + seconds
    for done in range(0, count, CORE_SEEDS_PER_PROCESS):
        if time.monotonic() > deadline:
            break
        command = [str(program), f"{CORE_SEEDS_PER_PROCESS}@{first + done}", *sanitized.FAMILIES]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise fuzz_process.Finding(
                f"{result.stdout}{result.stderr}\nRepeat it with: {' '.join(command)}"
            )
    return collections.Counter(seeds=done)


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name, seed, seconds):
    if name in sanitized.SANITIZERS:
        folder = fuzz_process.ROOT / "build" / f"sanitized-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        run, target = fuzz_core, sanitized.build(name, folder)[0]
    else:
        run, target = fuzz_process.supervise, f"fuzz_{name}.py"
    start, cpu, cases = time.monotonic(), children_cpu(), 0
    while (left := start + seconds - time.monotonic()) > 0:
        cases += run(target, seed + cases, 10**8, min(left, MOST_SECONDS)).total()
    print(
        f"{name}: no finding in {cases} seeds from {seed}, in {time.monotonic() - start:.0f} s "
        f"and {children_cpu() - cpu:.0f} s of CPU time",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", type=float, help="for all fuzzers together, compiling apart")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first")
    parser.add_argument("--only", nargs="+", choices=SHARES, default=list(SHARES))
    args = parser.parse_args()
    total = sum(SHARES[name] for name in args.only)
    try:
        for name in args.only:
            fuzz(name, args.seed, 60 * args.minutes * SHARES[name] / total)
    except fuzz_process.Finding as finding:
        sys.exit(str(finding))


if __name__ == "__main__":
    main()
