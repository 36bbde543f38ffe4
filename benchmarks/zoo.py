"""Converts other people's trained models as they saved them, with default options."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import machine
from benchmarks import zoo_inputs as inputs
from benchmarks.isolation import StepError, run_step
from benchmarks.tables import cell, print_table
from benchmarks.timing import in_turns

_ROUNDS = 3


class Entry(NamedTuple):
    """A model's task, its GitHub repository, its path in there, and what makes its inputs."""

    task: str
    repository: str
    path: str
    data: Callable[[inputs.Folders], inputs.Batches]
    # The outputs that list detections, which are paired before they are compared.
    unordered: tuple[int, ...] = ()


_DEEPLAB = (
    "anilsathyan7/Portrait-Segmentation",
    "models/deeplab_dm05_513/frozen_{}inference_graph.pb",
)
ZOO = {
    "DTLN": Entry(
        "Speech enhancement",
        "breizhn/DTLN",
        "pretrained_model/dtln_saved_model",
        inputs.noisy_speech,
    ),
    "Basic Pitch": Entry(
        "Music transcription",
        "spotify/basic-pitch",
        "basic_pitch/saved_models/icassp_2022/nmp",
        inputs.singing,
    ),
    "FSRCNN": Entry(
        "Super-resolution", "Saafke/FSRCNN_Tensorflow", "models/FSRCNN_x2.pb", inputs.luminance
    ),
    "LapSRN": Entry(
        "Super-resolution", "fannymonori/TF-LapSRN", "export/LapSRN_x2.pb", inputs.luminance
    ),
    "Mask SSD": Entry(
        "Detection", "AIZOOTech/FaceMaskDetection", "models/face_mask_detection.pb", inputs.people
    ),
    "MTCNN": Entry("Detection", "blaueck/tf-mtcnn", "mtcnn.pb", inputs.groups, (0, 1, 2)),
    "DeepLab": Entry("Segmentation", _DEEPLAB[0], _DEEPLAB[1].format(""), inputs.portraits),
    "DeepLab QAT": Entry(
        "Segmentation", _DEEPLAB[0], _DEEPLAB[1].format("quant_"), inputs.portraits
    ),
    "mini-Xception": Entry(
        "Emotion",
        "oarriaga/face_classification",
        "trained_models/emotion_models/fer2013_mini_XCEPTION.102-0.66.hdf5",
        inputs.faces,
    ),
    "Captcha": Entry("OCR", "Kinetic-Blast/Captcha-AI", "captcha_model.hdf5", inputs.captchas),
    "Magika": Entry(
        "File types", "google/magika", "assets/models/standard_v1/model.h5", inputs.file_bytes
    ),
    "Guesslang": Entry("Text", "yoeo/guesslang", "guesslang/data/model", inputs.source_code),
    "Hand signs": Entry(
        "Tabular",
        "Kazuhito00/hand-gesture-recognition-using-mediapipe",
        "model/keypoint_classifier/keypoint_classifier.hdf5",
        inputs.hand_points,
    ),
    "NeuralCF": Entry(
        "Recommendation",
        "wzhe06/SparrowRecSys",
        "src/main/resources/webroot/modeldata/neuralcf/002",
        inputs.ratings,
    ),
}


def measure(name: str, folders: inputs.Folders) -> dict[str, Any]:
    """The int8 model is saved and loaded first. Both models start from their saved state."""
    import tf_octet as octet
    from tf_octet.cli.models import open_model, size_on_disk
    from tf_octet.evaluate.oracle import compare

    entry = ZOO[name]
    path = folders.clones / entry.repository.partition("/")[2] / entry.path
    calibration, validation = entry.data(folders)
    start = time.perf_counter()
    q = octet.quantize(path, calibration)
    seconds = time.perf_counter() - start
    print(q.report)
    with tempfile.TemporaryDirectory() as scratch:
        q.save(scratch)
        size = size_on_disk(Path(scratch))
        models = open_model(path, validation), open_model(Path(scratch))
    interface = models[0].interface
    batches: list[Any] = [
        [t.numpy() for t in interface.to_tensors(interface.values_of((x,), {}))] for x in validation
    ]
    exact, actual = ([model.predict(batch) for batch in batches] for model in models)
    found = compare(exact, actual, entry.unordered)
    specs = models[0].output_specs.values()
    floats = [
        each.sqnr.db for each, spec in zip(found, specs, strict=True) if spec.dtype.is_floating
    ]
    loaded = {"float": [models[0].predict], "int8": [models[1].predict]}
    float_ms, int8_ms = in_turns(loaded, batches[0], _ROUNDS).values()
    return {
        "int8_fraction": q.report.int8_fraction,
        "sqnr_db": min(floats, default=None),
        "agreement": None if floats else min(each.agreement for each in found),
        "report_sqnr_db": q.report.sqnr,
        "float_ms": float_ms,
        "speed_up": float_ms / int8_ms,
        "size_share": size / size_on_disk(path),
        "convert_s": seconds,
    }


_COLUMNS = {
    "int8 share": ("int8_fraction", ".0%"),
    "SQNR, dB": ("sqnr_db", ".1f"),
    "Agreement": ("agreement", ".1%"),
    "Report's SQNR": ("report_sqnr_db", ".1f"),
    "Float, ms": ("float_ms", ".2f"),
    "Speed-up": ("speed_up", ".2f"),
    "Size": ("size_share", ".0%"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="a folder with a clone of each repository")
    parser.add_argument(
        "photos", type=Path, help="a folder with calibration/ and validation/ inside"
    )
    parser.add_argument("--models", nargs="+", choices=ZOO, default=list(ZOO), metavar="MODEL")
    parser.add_argument("--log", type=Path, default=Path("build/zoo.txt"), help="gets the reports")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to FILE")
    args = parser.parse_args()
    args.log.parent.mkdir(parents=True, exist_ok=True)
    rows: dict[str, dict[str, Any]] = {}
    for name in args.models:
        try:
            rows[name] = run_step(
                name, args.log, measure, name, inputs.Folders(args.clones, args.photos)
            )
        except StepError as error:
            print(f"error: {error}", file=sys.stderr)
            rows[name] = {}
    print_table(
        ["Model", "Task", "Source", *_COLUMNS],
        [
            [name, *ZOO[name][:2], *(cell(row.get(key), form) for key, form in _COLUMNS.values())]
            for name, row in rows.items()
        ],
    )
    print(f"Median speed-up: {statistics.median(r.get('speed_up', 0) for r in rows.values()):.2f}")
    if args.json:
        args.json.write_text(
            json.dumps({"machine": machine.describe(None), "models": rows}, indent=2) + "\n"
        )
    return int(not all(rows.values()))


if __name__ == "__main__":
    sys.exit(main())
