"""Describes the ops, the Python API and the command line as lines of `owner: fact`.

A fact is a promise, which must stay true, unless it starts with "needs". Then it is a demand on
the caller: it may go away, but an owner that is already recorded may not gain one.
"""

import argparse
import dataclasses
import inspect
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format

import tf_octet as octet
from _tf_octet_main.arguments import make_parser
from tf_octet.model.quantized import QuantizedModel
from tf_octet.ops import Epilogue, groups, library
from tf_octet.report import Report
from tf_octet.report.rows import Row

FOLDER = Path(__file__).parent


def recorded(part):
    path = FOLDER / f"{part}.txt"
    return path.read_text().splitlines() if path.exists() else []


def breaks(old, new):
    """The changes from `old` to `new` that would fail a program written against `old`."""
    old, new = set(old), set(new)
    owners = {line.partition(": ")[0] for line in old}
    lost = [line for line in old - new if ": needs " not in line]
    demands = [line for line in new - old if ": needs " in line]
    demands = [line for line in demands if line.partition(": ")[0] in owners]
    return sorted([f"no longer {line}" for line in lost] + [f"now {line}" for line in demands])


def op_definitions():
    graph = tf.Graph()
    return [graph.op_def_for_type(name) for name in dir(library.load()) if name.startswith("Octet")]


def of_op(op):
    def text(message):
        return text_format.MessageToString(message, as_one_line=True)

    def arguments(args):
        types = (a.type_attr or a.type_list_attr or tf.as_dtype(a.type).name for a in args)
        counts = (f"{a.number_attr} * " if a.number_attr else "" for a in args)
        return ", ".join(f"{a.name}={n}{t}" for a, n, t in zip(args, counts, types, strict=True))

    yield f"{op.name}: maps ({arguments(op.input_arg)}) to ({arguments(op.output_arg)})"
    for attr in op.attr:
        start = f"{op.name}: {attr.name}"
        allowed = attr.allowed_values.list
        values = [*(tf.as_dtype(t).name for t in allowed.type), *(s.decode() for s in allowed.s)]
        least = f" from {attr.minimum}" if attr.has_minimum else ""
        for value in values or ["any"]:
            yield f"{start} takes {attr.type}{least}, {value}"
        if attr.HasField("default_value"):
            yield f"{start} defaults to {text(attr.default_value)}"
        else:
            yield f"{op.name}: needs {attr.name}"


def of_function(name, function):
    yield f"{name}: can be called"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name}: takes any {p.kind.description} argument"
            continue
        # TensorFlow's wrappers take keywords only, whatever their signature says.
        if p.kind != p.KEYWORD_ONLY and ".raw_ops." not in name:
            yield f"{name}: takes {p.name} in place {place}"
        if p.kind != p.POSITIONAL_ONLY:
            yield f"{name}: takes {p.name} by name"
        if p.default is p.empty:
            yield f"{name}: needs {p.name}"
        else:
            yield f"{name}: {p.name} defaults to {p.default!r}"


def members(cls):
    """The public names that the project's own classes give `cls`."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("tf_octet")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    names |= set(getattr(cls, "_fields", ()))
    # Keras calls the second set, and users do not.
    hooks = {"build", "call", "compute_output_shape", "compute_output_spec", "get_config"}
    return sorted(name for name in names - hooks if name[0] != "_" or name == "__call__")


def of_members(name, cls):
    for member in members(cls):
        if inspect.isroutine(value := getattr(cls, member, None)):
            yield from of_function(f"{name}.{member}", value)
        else:
            yield f"{name}: has {member}"


def of_value(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from of_value(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield from of_function(name, value.__init__)
        yield from of_members(name, value)
    else:
        yield from of_function(name, value)


def of_group(name, group):
    """The methods of `Ops` that build ops, with the outputs of what they return."""
    for member in members(type(group)):
        value = getattr(group, member)
        if isinstance(value, groups.Group):
            yield from of_group(f"{name}.{member}", value)
        elif not hasattr(groups.Root, member):
            yield from of_function(f"{name}.{member}", value)
            result = inspect.get_annotations(value.__func__, eval_str=True)["return"]
            outputs = [output for output in members(result) if output != "create"]
            yield f"{name}.{member}: gives {result.__module__}.{result.__name__}"
            yield from (f"{name}.{member}: its result has {output}" for output in outputs)


def of_parser(name, parser):
    yield f"{name}: can be run"
    place = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, subparser in action.choices.items():
                yield from of_parser(f"{name} {command}", subparser)
            continue
        place += not action.option_strings
        spellings = action.option_strings or [f"argument {place}"]
        counts = {None: ["one"], "?": ["no", "one"], "+": ["one", "several"], 0: ["no"]}
        counts["*"] = ["no", "one", "several"]
        for spelling in spellings:
            for count in counts.get(action.nargs, [action.nargs]):
                yield f"{name}: {spelling} takes {count} value"
            if action.nargs != 0:
                for choice in action.choices or ["any"]:
                    yield f"{name}: {spelling} may be {choice}"
            if isinstance(action, argparse._AppendAction):
                yield f"{name}: {spelling} may be repeated"
        if action.required:
            yield f"{name}: needs {spellings[-1]}"
        elif action.default not in (None, argparse.SUPPRESS):
            yield from (f"{name}: {word} defaults to {action.default!r}" for word in spellings)


def ops():
    return [line for op in op_definitions() for line in of_op(op)]


def python():
    return [
        *of_value("octet", octet),
        *of_value("octet.ops.Epilogue", Epilogue),
        *of_group("ops", octet.Ops.create()),
        *of_members("q", QuantizedModel),
        *of_members("q.report", Report),
        *of_members("q.report.rows[0]", Row),
    ]


def command_line():
    return list(of_parser("tf-octet", make_parser()))


PARTS = {"ops": ops, "python": python, "command_line": command_line}
