"""Checks and times the CUDA kernels on a real GPU. It needs nvcc and PyTorch, not TensorFlow."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from cuda_programs import ROOT, build_for_gpu

STEPS = ["equality", "memcheck", "racecheck", "initcheck", "benchmark"]


def command_for(step, program, library, results):
    if step == "equality":
        return [program, "500", "large"]
    if step == "benchmark":
        return [sys.executable, "-u", "-m", "benchmarks.gpu", library, results]
    cases = "12" if step == "racecheck" else "40"
    return ["compute-sanitizer", f"--tool={step}", "--error-exitcode=1", program, cases]


def run(command, log, limit):
    """Gives the verdict. A step that fails or hangs does not stop the others."""
    with log.open("w") as file:
        try:
            result = subprocess.run(
                command, stdout=file, stderr=subprocess.STDOUT, timeout=limit, cwd=ROOT, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"FAILED: {error}"
    return f"FAILED with status {result.returncode}" if result.returncode else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--limit", type=float, default=180, help="seconds for each step")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="for logs and times")
    args = parser.parse_args()
    args.out = args.out.resolve()  # The steps run in ROOT.
    folder = ROOT / "build/gpu"
    for each in (folder, args.out):
        each.mkdir(parents=True, exist_ok=True)
    program, library = build_for_gpu(folder)

    verdicts = []
    for step in args.steps:
        log, start = args.out / f"{step}.log", time.monotonic()
        verdict = run(command_for(step, program, library, args.out / "times.json"), log, args.limit)
        verdicts.append(f"{step} ({time.monotonic() - start:.0f} s): {verdict}")
        lines = log.read_text(errors="replace").splitlines()
        quiet = step.endswith("check") and verdict == "passed"
        if step == "benchmark" and verdict == "passed":
            lines = [line for line in lines if "times as fast" in line]
        print(f"== {step}", *lines[-1 if quiet else -70 :], sep="\n", flush=True)
    print("==", *verdicts, sep="\n")
    return any("FAILED" in verdict for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
