"""Beam's scores are those of a plain call."""

import ast
import types

import numpy as np
import pytest
import tensorflow as tf
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.filesystems import FileSystems
from converting import X, mlp, traced

import tf_octet as octet
from tf_octet.beam import ModelHandler

PIPELINE = """
import os, sys, apache_beam as beam, numpy as np
from apache_beam.ml.inference.base import KeyedModelHandler, RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from tf_octet.beam import ModelHandler

folder = sys.argv[1]

class Counting(ModelHandler):
    def load_model(self):
        with open(f"{folder}/loads", "a") as file:
            print(os.getpid(), file=file)
        return super().load_model()

options = PipelineOptions(
    [], runner="FnApiRunner", direct_num_workers=2, direct_running_mode="multi_processing"
)
with beam.Pipeline(options=options) as pipeline:
    (
        pipeline
        | beam.Create(list(enumerate(np.load(f"{folder}/x.npy"))))
        | RunInference(KeyedModelHandler(Counting(f"{folder}/model", max_batch_size=4)))
        | beam.MapTuple(lambda key, result: repr((key, result.inference.tolist())))
        | beam.io.WriteToText(f"{folder}/scores")
    )
"""


@pytest.mark.extended
def test_several_processes_give_the_bits_of_a_plain_call(tmp_path, run_python):
    q = octet.quantize(traced(mlp), X, fast=True)
    q.save(tmp_path / "model")
    np.save(tmp_path / "x.npy", X)
    run_python(PIPELINE, tmp_path)
    lines = [line for file in tmp_path.glob("scores*") for line in file.read_text().splitlines()]
    assert sorted(map(ast.literal_eval, lines)) == list(enumerate(q(X).numpy().tolist()))
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def body(tokens, text):
        return {"y": mlp(tokens), "length": tf.strings.length(text)}

    specs = tf.TensorSpec([None, None, 16]), tf.TensorSpec([None], tf.string)
    path = tmp_path_factory.mktemp("beam") / "model"
    octet.quantize(traced(body, *specs)).save(path)
    return path


@pytest.mark.parametrize("signature", [None, "serving_default"])
def test_elements_of_different_shapes_keep_their_order(saved, signature):
    handler = ModelHandler(saved, signature=signature)
    q = handler.load_model()
    batch = [{"tokens": X[i : i + n].tolist(), "text": b"a\0" * i} for i, n in enumerate([2, 3, 2])]
    for i, (element, result) in enumerate(zip(batch, handler.run_inference(batch, q), strict=True)):
        assert result.example is element
        assert result.inference["length"] == 2 * i
        np.testing.assert_array_equal(result.inference["y"], q([element["tokens"]], [""])["y"][0])


def test_a_missing_signature_is_named(saved):
    with pytest.raises(ValueError, match="no signature 'other'"):
        ModelHandler(saved, signature="other").load_model()


def test_a_model_is_copied_from_a_remote_file_system(saved, monkeypatch):
    files = {f"remote://m/{p.relative_to(saved)}": p for p in saved.rglob("*") if p.is_file()}
    listed = [FileMetadata(name, 0) for name in (*files, "remote://m/variables/")]
    monkeypatch.setattr(
        FileSystems, "match", lambda _: [types.SimpleNamespace(metadata_list=listed)]
    )
    monkeypatch.setattr(FileSystems, "open", lambda name, **_: files[name].open("rb"))
    assert ModelHandler("remote://m").load_model().report == octet.load(saved).report
