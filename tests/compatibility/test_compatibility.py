"""Programs and saved models of earlier releases keep working: see CONTRIBUTING.md."""

import argparse
import json
import shutil

import numpy as np
import pytest
import record
import saved_models
import surface
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2

import tf_octet as octet
from tf_octet.model import folder


def bits(arrays):
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def assert_recorded_bits(path):
    x, *expected = np.load(path.with_suffix(".npz")).values()
    for outputs in saved_models.outputs(path, x):
        assert bits(outputs) == bits(expected)


@pytest.mark.parametrize("name", saved_models.RECIPES)
def test_a_saved_model_gives_its_recorded_bits(name):
    with tf.device("/CPU:0"):
        assert_recorded_bits(saved_models.SAVED / name)


def test_one_changed_bit_is_noticed(tmp_path):
    path = tmp_path / "stock_ops.zip"
    shutil.copy(saved_models.SAVED / path.name, path)
    arrays = list(np.load(saved_models.SAVED / "stock_ops.npz").values())
    arrays[1].flat[-1] ^= 1
    np.savez(path.with_suffix(".npz"), *arrays)
    with pytest.raises(AssertionError):
        assert_recorded_bits(path)


def test_the_saved_models_hold_every_recorded_op():
    assert {path.name for path in saved_models.files()} == set(saved_models.RECIPES)
    recorded = {line.partition(":")[0] for line in surface.recorded("ops")}
    assert recorded <= set().union(*map(saved_models.ops_in, saved_models.files()))


def test_an_old_folder_keeps_its_report_and_variables_and_saves_again(tmp_path):
    shutil.unpack_archive(saved_models.SAVED / "converted.zip", tmp_path)
    assert json.loads((tmp_path / folder.METADATA).read_text())["format_version"] == 1
    x, expected = np.load(saved_models.SAVED / "converted.npz").values()
    octet.load(tmp_path).save(tmp_path)
    q = octet.load(tmp_path)
    assert (len(q.variables), len(q.report.layers), q.report.int8_fraction) == (2, 4, 1)
    assert "conv2d" in str(q.report)
    assert bits([q(x).numpy()]) == bits([expected])


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_recorded_surface_still_holds(part):
    assert len(surface.recorded(part)) > 100
    assert surface.breaks(surface.recorded(part), surface.PARTS[part]()) == []


OP = """
    name: "Op" input_arg { name: "x" type: DT_UINT8 } output_arg { name: "y" type: DT_FLOAT }
    attr { name: "size" type: "int" }
    attr { name: "mode" type: "string" default_value { s: "a" }
           allowed_values { list { s: "a" s: "b" } } } #
"""


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("#", 'attr { name: "more" type: "int" default_value { i: 1 } }', True),
        ('"int"', '"int" default_value { i: 1 }', True),
        ('s: "b"', 's: "b" s: "c"', True),
        ("#", 'attr { name: "more" type: "int" }', False),
        ("#", 'input_arg { name: "z" type: DT_FLOAT }', False),
        ('"Op"', '"OpV2"', False),
        ("DT_FLOAT", "DT_HALF", False),
        ('"int"', '"float"', False),
        ('"int"', '"int" has_minimum: true minimum: 1', False),
        ('s: "b"', "", False),
        ('{ s: "a" }', '{ s: "b" }', False),
        ('default_value { s: "a" }', "", False),
    ],
)
def test_changes_to_an_op_are_judged(old, new, compatible):
    def describe(text):
        return surface.of_op(text_format.Parse(text, op_def_pb2.OpDef()))

    assert (not surface.breaks(describe(OP), describe(OP.replace(old, new)))) == compatible


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b, *, c=1, d=2: 0, True),
        (lambda a, b=None, *, c=1: 0, True),
        (lambda a, b, c=1: 0, True),
        (lambda a, b, *, c=1, d: 0, False),
        (lambda b, a, *, c=1: 0, False),
        (lambda a, *, b, c=1: 0, False),
        (lambda a, /, b, *, c=1: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, b, *, c: 0, False),
        (lambda a, b: 0, False),
    ],
)
def test_changes_to_a_function_are_judged(changed, compatible):
    old = surface.of_function("f", lambda a, b, *, c=1: 0)
    assert (not surface.breaks(old, surface.of_function("f", changed))) == compatible


@pytest.mark.parametrize(
    ("change", "compatible"),
    [
        ({"--new": {}, "extra": {"nargs": "?"}}, True),
        ({"--data": {}, "model": {"nargs": "?"}}, True),
        ({"--new": {"required": True}}, False),
        ({"extra": {}}, False),
        ({"--data": None}, False),
        ({"--size": {"default": 2}}, False),
        ({"--size": {"default": 1, "choices": [1, 2]}}, False),
        ({"--data": {"action": "store_true"}}, False),
    ],
)
def test_changes_to_a_command_are_judged(change, compatible):
    def describe(arguments):
        parser = argparse.ArgumentParser()
        for name, options in arguments.items():
            if options is not None:
                parser.add_argument(name, **options)
        return surface.of_parser("command", parser)

    old = {"model": {}, "--data": {"required": True}, "--size": {"default": 1}}
    assert (not surface.breaks(describe(old), describe(old | change))) == compatible


def test_recording_appends_what_is_new_and_refuses_a_break(tmp_path, monkeypatch):
    monkeypatch.setattr(surface, "FOLDER", tmp_path)
    monkeypatch.setattr(surface, "op_definitions", list)
    monkeypatch.setattr(surface, "PARTS", {"python": surface.python})
    record.main()
    before = surface.recorded("python")
    monkeypatch.setattr(octet, "shrink", lambda model: 0, raising=False)
    monkeypatch.setattr(octet, "__all__", ["shrink", *octet.__all__])
    record.main()
    added = list(surface.of_function("octet.shrink", octet.shrink))
    assert surface.recorded("python") == before + added
    octet.__all__.remove("load")
    with pytest.raises(SystemExit, match=r"no longer octet\.load: can be called"):
        record.main()
    assert surface.recorded("python") == before + added
