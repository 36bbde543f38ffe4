"""The recorded results: a folder for each CPU, with the times from files that --json wrote."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("results")

_TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnet50_v1": "Keras ResNet50",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_lite0": "EfficientNet-Lite0",
    "mobilenet_v3_large": "MobileNetV3",
    "efficientnet_b0": "EfficientNetB0",
    "inception_v3": "InceptionV3",
    "densenet121": "DenseNet121",
    "resnet50_v2": "ResNet50V2",
    "mobilenet": "MobileNet",
    "efficientnet_v2_b0": "EfficientNetV2B0",
    "xception": "Xception",
    "nasnet_mobile": "NASNetMobile",
    "convnext_tiny": "ConvNeXtTiny",
    "vgg16": "VGG16",
    "minilm": "MiniLM",
    "distilbert": "DistilBERT",
    "vit": "ViT",
}


@dataclass(frozen=True)
class Results:
    """One CPU's. `models` has a row for each runtime, under each model's title."""

    machine: dict[str, Any]
    models: dict[str, dict[str, Any]]

    def settings(self) -> list[str]:
        rows = (rows["octet"] for rows in self.models.values())
        return list(dict.fromkeys(setting for row in rows for setting in row["ms"]))


def read(folder: Path = FOLDER) -> list[Results]:
    found = []
    for cpu in sorted(path for path in folder.iterdir() if path.is_dir()):
        runs = [json.loads(file.read_text()) for file in sorted(cpu.glob("*.json"))]
        if any(run["machine"] != runs[0]["machine"] for run in runs):
            raise SystemExit(f"error: the files in {cpu} are from different machines or versions.")
        models = {
            _TITLES.get(name, name): rows for run in runs for name, rows in run["models"].items()
        }
        found.append(Results(runs[0]["machine"], models))
    return found


def replace(cpu: Path, files: Sequence[Path]) -> None:
    """Makes `files` the CPU's only ones. Their other figures may be from an earlier conversion."""
    runs = {file.name: json.loads(file.read_text()) for file in files}
    cpu.mkdir(exist_ok=True)
    for old in cpu.glob("*.json"):
        old.unlink()
    for name, run in runs.items():
        for rows in run["models"].values():
            rows.update({runtime: {"ms": row["ms"]} for runtime, row in rows.items()})
        (cpu / name).write_text(json.dumps(run, indent=2) + "\n")
