"""Prints each model's layers and their sum, and writes all the times."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.convolutions import mobilenet_v2, resnet50
from benchmarks.gpu.encoder import bert_layer
from benchmarks.gpu.timing import Library, Times

MODELS: dict[str, Mapping[Any, int]] = {
    "ResNet-50": resnet50(),
    "MobileNetV2": mobilenet_v2(),
    "BERT-base layer": bert_layer(),
}
COLUMNS = ["octet", "best tile", "fp16", "cuBLASLt"]


def print_row(label: str, times: Times) -> None:
    cells = (f"{times[name]:.1f}" if name in times else "-" for name in COLUMNS)
    print(f"{label:<32}" + "".join(f"{cell:>10}" for cell in cells))


def measure(library: Library, model: str, batch: int) -> dict[str, Times]:
    print(f"\n{f'{model}, batch {batch}, us':<32}" + "".join(f"{name:>10}" for name in COLUMNS))
    layers, rows = MODELS[model], {}
    for layer, count in layers.items():
        rows[layer] = layer.time(library, batch)
        print_row(f"{count} x {layer}", rows[layer])
    results = {str(layer): times for layer, times in rows.items()}
    for label, chosen in [("1x1", [x for x in rows if "cuBLASLt" in rows[x]]), ("all", list(rows))]:
        if chosen:
            complete = [name for name in COLUMNS if all(name in rows[x] for x in chosen)]
            results[label] = {n: sum(layers[x] * rows[x][n] for x in chosen) for n in complete}
            print_row(label, results[label])
    ratio = results["all"]["fp16"] / results["all"]["octet"]
    print(f"{model}, batch {batch}: {ratio:.2f} times as fast as fp16")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("json", type=Path, help="where to write the times")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 64])
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    card, cudnn = torch.cuda.get_device_name(), torch.backends.cudnn.version()
    setup = f"{card}, PyTorch {torch.__version__}, cuDNN {cudnn}"
    print(setup)
    library = Library(args.library)
    results = {m: {batch: measure(library, m, batch) for batch in args.batches} for m in MODELS}
    args.json.write_text(json.dumps({"setup": setup, "microseconds": results}, indent=1))


if __name__ == "__main__":
    main()
