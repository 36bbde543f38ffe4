"""Fuzzes saved folders and .keras files: a damaged one gives an error, or else the right bits."""

import dataclasses
import io
import logging
import random
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import fuzz_process
import keras
import numpy as np
import tensorflow as tf

import tf_octet as octet
from tf_octet.model import folder

RELEASED = Path(__file__).parents[1] / "compatibility/saved"


@dataclasses.dataclass
class Subject:
    """An intact model. `files` are those of a folder, or the members of a .keras archive."""

    name: str
    files: dict
    inputs: dict
    archive: bytes = b""
    expected: object = None

    def behaviour(self, path):
        if self.archive:
            model = keras.saving.load_model(path)
            y, report = (
                model(list(self.inputs.values()) if self.is_new else self.inputs["image"]),
                "",
            )
        else:
            model = octet.load(path)
            y = model(**self.inputs) if self.is_new else model(self.inputs["image"])
            # The first folders have no checksum of their report, which must still print.
            report = model.report.to_dict() if self.is_new else bool(str(model.report))
        return [part.numpy().tobytes() for part in tf.nest.flatten(y)], report

    @property
    def is_new(self):
        return self.name.startswith("new")


class Words(tf.Module):
    """Has every kind of file. Its arguments would fit each other's place."""

    def __init__(self, vocabulary):
        lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(lines, 0)
        rng = np.random.default_rng(0)
        self.rows = tf.Variable(rng.normal(size=(40, 32)).astype(np.float32))
        self.weights = tf.Variable(rng.normal(size=(32, 32)).astype(np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2)
    def __call__(self, a, b):
        a, b = (tf.gather(self.rows, self.table.lookup(words)) for words in (a, b))
        return (a - b) @ self.weights


def read_subject(name, path, inputs):
    if path.is_dir():
        files = {str(p.relative_to(path)): p.read_bytes() for p in path.rglob("*") if p.is_file()}
        subject = Subject(name, files, inputs)
    else:
        with zipfile.ZipFile(path) as archive:
            files = {member: archive.read(member) for member in archive.namelist()}
        subject = Subject(name, files, inputs, path.read_bytes())
    subject.expected = subject.behaviour(path)
    return subject


def make_subjects(scratch):
    words = [f"w{i}" for i in range(40)]
    (scratch / "words.txt").write_text("\n".join(words))
    inputs = {"a": tf.constant(words), "b": tf.constant(words[::-1])}
    q = octet.quantize(Words(scratch / "words.txt"), [tuple(inputs.values())], fast=True)
    q.save(scratch / "new")
    q.to_keras().save(scratch / "new.keras")
    shutil.unpack_archive(RELEASED / "converted.zip", scratch / "converted")
    subjects = [read_subject(name, scratch / name, inputs) for name in ("new", "new.keras")]
    for path in (scratch / "converted", RELEASED / "to_keras.keras", RELEASED / "layers.keras"):
        image, *_ = np.load(RELEASED / f"{path.stem}.npz").values()
        subjects.append(read_subject(path.name, path, {"image": image}))
    return subjects


def damage(rng, data):
    """Gives other bytes, or None for a lost file. Headers and footers get more than their share."""
    at = rng.randrange(len(data) or 1)
    at = rng.choice([at, at, at % 64, max(len(data) - 1 - at % 64, 0)])
    count = rng.choice([1, 1, 2, 8, 64])
    head, tail = data[:at], data[at + count :]
    flipped = bytes(byte ^ (1 << rng.randrange(8)) for byte in data[at : at + count])
    return rng.choice(
        [
            *[head + flipped + tail] * 3,
            head + rng.choice([b"\0", b"\xff"]) * count + tail,
            head + rng.randbytes(count) + data[at:],
            head + tail,
            head,
            rng.choice([b"", None]),
        ]
    )


def edit_json(rng, data):
    """Changes one value or key, and mostly leaves valid JSON."""
    tokens = list(re.finditer(rb'"[^"]*"|-?\d[\d.e+-]*|null|true|false|\[[^][]*\]', data))
    token = rng.choice(rng.choice([tokens, tokens[:16]]))
    odd = [b"0", b"-1", b"2", b"1e999", b"NaN", b"null", b"true", b'""', b"[]", b"{}", b"[[]]"]
    nested, other = b"[" * 10**5 + b"]" * 10**5, rng.choice(tokens)[0]
    new = rng.choice([rng.choice(odd)] * 6 + [other, other, nested, b'["b", "a"]'])
    return data[: token.start()] + new + data[token.end() :]


@dataclasses.dataclass
class Case:
    subject: Subject
    target: str  # one of its files, or "" for the archive's own bytes
    data: bytes | None

    def __str__(self):
        size = "no" if self.data is None else len(self.data)
        return f"{self.subject.name}, with {size} bytes of {self.target or 'the archive'}"

    def write(self, path):
        files = self.subject.files | {self.target: self.data}
        files = {name: data for name, data in files.items() if data is not None}
        if not self.target:
            path.write_bytes(self.data or b"")
        elif self.subject.archive:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for name, data in files.items():
                    archive.writestr(name, data)
            path.write_bytes(packed.getvalue())
        else:
            for name, data in files.items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_bytes(data)


def make_case(subjects, seed):
    rng, subject = random.Random(seed), subjects[seed % len(subjects)]
    # A repacked archive with another config or other weights is just another Keras model.
    targets = sorted(n for n in subject.files if not subject.archive or n.startswith("assets/"))
    targets += [name for name in targets if name.endswith(folder.METADATA.name)] * 2
    if subject.archive and (not targets or rng.random() < 0.5):
        return Case(subject, "", damage(rng, subject.archive))
    target = rng.choice(targets)
    change = edit_json if target.endswith(".json") and rng.random() < 0.7 else damage
    return Case(subject, target, change(rng, subject.files[target]))


def check(case):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, case.subject.name)
        case.write(path)
        try:
            with fuzz_process.memory_limit(2**30):
                behaviour = case.subject.behaviour(path)
        except Exception as error:
            # Keras and zipfile word the errors of the archive itself.
            ours = re.search("is damaged|Upgrade tf-octet|not a model that tf-octet", str(error))
            if case.target and not (ours and isinstance(error, ValueError)):
                raise
            return f"{case.subject.name} refused"
    assert behaviour == case.subject.expected, "it loaded, and gave other results"
    return f"{case.subject.name} unchanged"


if __name__ == "__main__":
    logging.disable()  # TensorFlow logs a stack for each damaged fingerprint, and goes on.
    with tempfile.TemporaryDirectory() as scratch:
        subjects = make_subjects(Path(scratch))
        fuzz_process.serve(lambda seed: make_case(subjects, seed), check)
