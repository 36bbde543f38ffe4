"""Converts and times every model of the speed tables on this CPU, and publishes the results."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import publish, results
from benchmarks.models import APPLICATIONS, MAIN
from benchmarks.runtimes import FLOAT, SIGNATURE, cores

# tf2onnx cannot convert ConvNeXt's Erfc and grouped convolutions, and needs over 23 GB for VGG16.
_WITHOUT_ONNX = ["convnext_tiny", "vgg16"]
_OTHERS = ["efficientnet_lite0", *(m for m in APPLICATIONS if m not in MAIN + _WITHOUT_ONNX)]


def _runs() -> dict[str, list[str]]:
    """Each file's name, and the benchmark that writes it with its options."""
    everything = ["--threads", str(cores()), "1", "--batch", "1", "16", "--concurrent"]
    runtimes = ["--runtimes", FLOAT, "octet", SIGNATURE]
    transformers = ["transformers", *runtimes, "openvino-transformer"]
    transformers += [f"onnxruntime-{form}" for form in ("dynamic", "reduced", "plain")]
    return {
        "1-peers": ["peers", "--models", *MAIN, *everything],
        "2-applications": ["peers", "--models", *_OTHERS],
        "2-without-onnx": ["peers", "--models", *_WITHOUT_ONNX, *runtimes, "openvino", "litert"],
        "3-transformers": [*transformers, *everything],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder with calibration/ and validation/ inside")
    add("name", help=f"of the CPU's folder in benchmarks/{results.FOLDER.name}")
    add("--cpu", required=True, help="the CPU's name in the tables")
    add("--cache", type=Path, default=Path("build"), help="holds peers/ and transformers/")
    add("--reconvert", action="store_true", help="convert with tf-octet again")
    args = parser.parse_args()
    runs = []
    for file, (benchmark, *options) in _runs().items():
        runs.append(args.cache / args.name / f"{file}.json")
        command = [sys.executable, "-m", f"benchmarks.{benchmark}", args.photos, *options]
        command += ["--no-accuracy", "--cpu", args.cpu, "--cache", args.cache / benchmark]
        command += ["--json", runs[-1]]
        if subprocess.run(command + ["--reconvert"] * args.reconvert, check=False).returncode:
            raise SystemExit(f"error: a step of {file} failed, so nothing is published.")
    results.replace(results.FOLDER / args.name, runs)
    publish.main()


if __name__ == "__main__":
    main()
