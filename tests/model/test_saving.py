"""The saved folder, and serving from it."""

import concurrent.futures
import json
import os
import re

import numpy as np
import pytest
import tensorflow as tf
from converting import chain, noise
from keras import layers as L

import tf_octet as octet
from tf_octet.model import folder

X = noise(8, 10, 10, 32)


@pytest.fixture(scope="module")
def model():
    """Large enough for some of its weights to be saved as variables."""
    layers = [L.Conv2D(256, 3, name="wide"), L.BatchNormalization(), L.ReLU()]
    return chain(
        (None, None, 32), *layers, L.GlobalAveragePooling2D(), L.Dense(1024), L.Dense(2048)
    )


@pytest.fixture(scope="module")
def q(model):
    return octet.quantize(model, X, fast=True)


@pytest.fixture(scope="module")
def saved(q, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "models" / "int8 é"
    q.save(path)
    return path


def contents(path):
    return {p.relative_to(path): p.read_bytes() for p in path.rglob("*") if p.is_file()}


def test_no_float_copy_of_the_weights_is_saved(model, q, saved, tmp_path):
    q.save(tmp_path, portable=True)
    for path in (saved, tmp_path):
        assert sum(map(len, contents(path).values())) < 0.27 * 4 * model.count_params()


def test_every_way_to_load_and_call_gives_the_same_bits(q, saved):
    loaded, plain = octet.load(saved), tf.saved_model.load(saved)
    assert loaded.report.to_dict() == q.report.to_dict()
    for call in (
        *(loaded, plain, plain.serve, tf.function(q), tf.function(loaded)),
        lambda x: plain.signatures["serving_default"](tf.constant(x))["output_0"],
        lambda x: np.concatenate([q(row[None]) for row in x]),
        lambda x: q(np.concatenate([x, 100 * x]))[: len(x)],
    ):
        np.testing.assert_array_equal(call(X), q(X))


def test_conversion_is_deterministic(model, q):
    again = octet.quantize(model, X, fast=True)
    np.testing.assert_array_equal(again(X), q(X))
    assert again.report.to_dict() == q.report.to_dict()


def test_ops_carry_their_layers_names(saved):
    assert b"wide/Conv2D" in (saved / "saved_model.pb").read_bytes()


def test_a_module_that_holds_the_model_saves(q, tmp_path):
    outer = tf.Module()
    outer.q = q
    outer.run = tf.function(lambda x: q(x) + 1, input_signature=[tf.TensorSpec(X.shape)])
    tf.saved_model.save(outer, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_array_equal(loaded.run(X), q(X) + 1)


def test_a_quantized_model_is_not_quantized_again(saved):
    with pytest.raises(ValueError, match="quantized already"):
        octet.quantize(saved, X)


@pytest.mark.parametrize("can_swap", [True, False])
def test_saving_replaces_an_earlier_result_whole_or_not_at_all(
    saved, tmp_path, monkeypatch, can_swap
):
    path, loaded = tmp_path / "out", octet.load(saved)
    loaded.save(path)
    (path / "assets.extra" / "warmup").write_text("requests")
    (path / "variables" / "stale").touch()
    before = contents(path)
    if not can_swap:
        monkeypatch.setattr(folder.ctypes, "CDLL", lambda _: None)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder.shutil, "copytree", interrupt)
        loaded.save(path)
    assert contents(path) == before
    loaded.save(path)
    assert {p.name for p in set(before) - set(contents(path))} == {"stale"}
    assert os.listdir(tmp_path) == ["out"]
    np.testing.assert_array_equal(octet.load(path)(X), loaded(X))


def test_saving_never_deletes_other_files(q, tmp_path):
    (tmp_path / "saved_model.pb").write_text("a float model")
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(FileExistsError, match="not a model that tf-octet saved"):
            q.save(path)
    (tmp_path / folder.METADATA.parent).mkdir()
    (tmp_path / folder.METADATA).touch()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        q.save(tmp_path)
    assert (tmp_path / "saved_model.pb").read_text() == "a float model"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            folder.METADATA,
            lambda b: json.dumps({"format_version": 2}).encode(),
            "version 2.*Upgrade",
        ),
        (folder.METADATA, lambda b: b[:50], "damaged"),
        (folder.METADATA, lambda b: b"[" * 10**5, "tf_octet.json is damaged"),
        (folder.METADATA, lambda b: b.replace(b": 1,", b": 1e999,", 1), "version is inf"),
        (folder.METADATA, lambda b: b.replace(b'"wide"', b'"wade"'), "json is damaged.*changed"),
        (folder.METADATA, lambda b: b.replace(b'"checksum"', b'"checksun"'), "json is damaged"),
        ("variables/variables.index", lambda b: b[:-45] + b"\xff" + b[-44:], "index has changed"),
        ("saved_model.pb", lambda b: b[:5000], "damaged"),
        ("saved_model.pb", lambda b: b[:99_999] + b"!?" + b[100_001:], "damaged"),
        (
            "variables/variables.data-00000-of-00001",
            lambda b: b[:999] + b"!?" + b[1001:],
            "damaged",
        ),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(saved, tmp_path, name, change, message):
    folder.shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(change((saved / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        octet.load(tmp_path)


def test_a_changed_or_missing_asset_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("one\ntwo\n")
    root = tf.Module()
    root.words = tf.saved_model.Asset(tmp_path / "words.txt")
    folder.write(tmp_path / "saved", root, {}, {}, folder.Serving(), portable=False)
    folder.read(tmp_path / "saved")
    asset = tmp_path / "saved/assets/words.txt"
    asset.write_text("two\none\n")
    with pytest.raises(ValueError, match=r"assets/words\.txt has changed"):
        folder.read(tmp_path / "saved")
    asset.unlink()
    with pytest.raises(ValueError, match=r"assets/words\.txt is missing"):
        folder.read(tmp_path / "saved")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (folder.METADATA, lambda b: b.replace(b'"parameters": [', b'"parameters": ["more", ')),
        (
            folder.METADATA,
            lambda b: b.replace(b'"notes": [', b'"samples": [], "rows": [0], "x": ['),
        ),
        (folder.METADATA, lambda b: re.sub(rb'(?<="multiply_adds": )\d+', b'"many"', b)),
        # The footer then gives a block 2^49 bytes.
        (
            "variables/variables.index",
            lambda b: b[:-48] + b"\1\1\1" + b"\xff" * 6 + b"\x7f" + b[-38:],
        ),
    ],
)
def test_a_damaged_folder_from_before_the_checksums_is_refused(saved, tmp_path, name, change):
    folder.shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    metadata = json.loads((saved / folder.METADATA).read_text())
    del metadata["files"], metadata["checksum"]
    (tmp_path / folder.METADATA).write_text(json.dumps(metadata))
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match="is damaged"):
        octet.load(tmp_path)


def test_first_calls_from_many_threads_agree_with_serial_ones(q, saved):
    fresh, images = octet.load(saved), [noise(1, 9 + i, 30 - i, 32, seed=i) for i in range(8)] * 3
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(fresh, images))
    np.testing.assert_array_equal(results, [q(image) for image in images])


SERVER = """
import json, os, sys
import numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
import tf_octet

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def ticks():
    stats = {t: open(f"/proc/self/task/{t}/stat").read() for t in os.listdir("/proc/self/task")}
    return {t: int(text.rsplit(")")[-1].split()[11]) for t, text in stats.items()}

model = tf.saved_model.load(sys.argv[1])
result = {"y": model(np.load(sys.argv[2])).numpy().tolist()}
q = tf_octet.load(sys.argv[1])
sizes = [(h, w) for h in range(3, 7) for w in range(3, 103)]
for height, width in sizes[::-8]:
    q(np.ones((1, height, width, 32), np.float32))
memory, before = resident(), ticks()
for height, width in sizes:
    q(np.ones((1, height, width, 32), np.float32))
after = ticks()
result["growth"] = resident() - memory
result["new threads"] = len(after.keys() - before.keys())
result["work"] = sorted(after[t] - before[t] for t in after.keys() & before.keys())
print(json.dumps(result))
"""


def test_a_new_process_gives_the_same_bits_obeys_thread_limits_and_stays_level(
    q, saved, tmp_path, run_python
):
    np.save(tmp_path / "x.npy", X)
    result = json.loads(run_python(SERVER, saved, tmp_path / "x.npy", TF_OCTET_ISA="portable"))
    np.testing.assert_array_equal(np.float32(result["y"]), q(X))
    # Packed weights or a buffer for each of the 400 shapes would take 30 MB or more.
    assert result["growth"] < 8e6
    assert result["new threads"] == 0
    # The caller and TensorFlow's one thread take turns. No third thread computes.
    assert sum(result["work"][:-2]) <= 0.1 * sum(result["work"])
