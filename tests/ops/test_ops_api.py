"""Scope, @operator and the generated Ops."""

import importlib
import inspect
import textwrap
import typing

import numpy as np
import pytest
import tensorflow as tf

import tf_octet as octet
from tf_octet.ops import library, processor, registry

BUILT_IN = dict(registry.endpoints)


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(registry, "endpoints", dict(BUILT_IN))


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def permute(ops):
    return ops.nn.data_format_vec_permute([1, 2, 3, 4])


def node(ops):
    return permute(ops).y.op


def square_class(name="SquareIt"):
    def create(scope: octet.Scope, x, times=1):
        """Squares."""
        with scope.op("Square") as op_name:
            return times * tf.square(x, name=op_name)

    return type(name, (), {"create": staticmethod(create)})


def test_generated_file_is_current():
    stale = "run `python -m tf_octet.ops.processor`"
    assert processor.GENERATED.read_text() == processor.generate(BUILT_IN.values()), stale


def test_generation_ignores_the_order_of_registration():
    endpoints = list(BUILT_IN.values())
    assert processor.generate(endpoints[::-1]) == processor.generate(endpoints)


@pytest.mark.parametrize("endpoint", BUILT_IN.values(), ids=lambda e: e.cls.__name__)
def test_methods_keep_signature_and_documentation(endpoint):
    group, name = endpoint.path
    method, create = getattr(getattr(octet.Ops.create(), group), name), endpoint.cls.create
    _, *expected = inspect.signature(create).parameters.values()
    assert list(inspect.signature(method).parameters.values()) == expected
    assert typing.get_type_hints(method)["return"] is endpoint.cls
    assert inspect.getdoc(method) == inspect.getdoc(create)


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({}, ("square_it",)),
        ({"name": "sq"}, ("sq",)),
        ({"group": "nn"}, ("nn", "square_it")),
        ({"group": "mine.math"}, ("mine", "math", "square_it")),
    ],
)
def test_user_classes_are_reached_from_ops(options, path):
    octet.operator(**options)(square_class())
    found = octet.Ops.create()
    for part in path:
        assert part in dir(found)
        found = getattr(found, part)
    assert found(3, times=2) == 18
    assert found.__doc__ == "Squares."


def test_a_class_may_be_redefined():
    octet.operator(square_class())
    assert octet.operator(square_class()) is registry.endpoints["square_it",].cls


def test_unknown_op_is_an_attribute_error():
    with pytest.raises(AttributeError, match="nope"):
        octet.Ops.create().nn.nope()


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"_create": staticmethod(lambda scope: 0)},
        {"create": lambda scope: 0},
        {"create": classmethod(lambda cls, scope: 0)},
        {"create": staticmethod(lambda: 0)},
        {"create": staticmethod(lambda x, scope: 0)},
        {"create": staticmethod(lambda *, scope: 0)},
    ],
)
def test_a_class_without_the_factory_is_named(members):
    with pytest.raises(TypeError, match="Broken"):
        octet.operator(type("Broken", (), members))


def test_the_first_parameter_must_have_the_type_scope():
    def create(scope: int): ...

    with pytest.raises(TypeError, match="must be a Scope"):
        octet.operator(type("Broken", (), {"create": staticmethod(create)}))


def test_only_classes_are_operators():
    with pytest.raises(TypeError, match="classes only"):
        octet.operator(permute)


@pytest.mark.parametrize(
    "options",
    [
        {"name": "two words"},
        {"name": "class"},
        {"name": ""},
        {"name": "_hidden"},
        {"group": "a..b"},
        {"name": "with_name"},
        {"name": "nn"},
        {"name": "merge_summary", "group": "summary"},
        {"group": "summary.merge_summary"},
    ],
)
def test_illegal_or_taken_names_are_refused(options):
    with pytest.raises(ValueError, match="SquareIt"):
        octet.operator(**options)(square_class())


def test_users_generate_their_own_typed_ops(tmp_path, monkeypatch):
    source = r'''
        import tensorflow as tf
        from typing_extensions import deprecated
        import tf_octet as octet

        BASE = 10

        @octet.operator(group="mine.math")
        @deprecated('use "add"')
        class OldSum:
            @staticmethod
            def create(scope: octet.Scope, x, /, y=BASE, *more: int, z: int = 0, **kw) -> "OldSum":
                """Adds \\ "up" """
                result = OldSum()
                result.value = x + y + sum(more) + z + sum(kw.values())
                return result
    '''
    (tmp_path / "my_operators.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.argv", ["", "my_operators", "--output", str(tmp_path / "my_ops.py")])
    processor.main()
    importlib.invalidate_caches()
    ops = importlib.import_module("my_ops").Ops.create().with_name("a")
    method = type(ops.mine.math).old_sum
    assert method.__deprecated__ == 'use "add"'
    assert method.__doc__ == 'Adds \\ "up" '
    with pytest.warns(DeprecationWarning, match="add"):
        assert ops.mine.math.old_sum(1).value == 11
        assert ops.mine.math.old_sum(1, 2, 3, z=4, w=5).value == 15
    assert permute(ops).numpy().tolist() == [1, 4, 2, 3]


def test_a_single_output_op_is_an_operand():
    ops = octet.Ops.create()
    result = permute(ops)
    assert (result.dtype, result.shape) == (tf.int32, [4])
    assert np.asarray(result).tolist() == [1, 4, 2, 3]
    assert tf.add(result, 1).numpy().tolist() == [2, 5, 3, 4]
    assert ops.nn.data_format_vec_permute(result).y.numpy().tolist() == [1, 3, 4, 2]
    assert tf.function(lambda: permute(ops))().numpy().tolist() == [1, 4, 2, 3]


def test_a_multi_output_op_has_an_accessor_for_each():
    codes = tf.constant([0, 255], tf.quint8)
    relu = octet.Ops.create().nn.quantized_relu_x(codes, 100.0, -5.0, 250.0)
    assert relu.activations.numpy().tolist() == [5, 105]
    assert (relu.min_activations, relu.max_activations) == (-5, 250)


def test_with_calls_leave_the_original_alone(graph):
    ops = octet.Ops.create()
    ops.with_sub_scope("a").with_name("b")
    ops.with_name("c")
    ops.with_device("/CPU:0")
    ops.with_control_dependencies([tf.no_op()])
    op = node(ops)
    assert (op.name, op.device, op.control_inputs) == ("DataFormatVecPermute", "", [])


def test_sub_scopes_are_unique_and_count_alone(graph):
    ops = octet.Ops.create()
    first, second = ops.with_sub_scope("a"), ops.with_sub_scope("a")
    names = [node(scope.with_name("x")).name for scope in (second, first, first, ops)]
    assert names == ["a_1/x", "a/x", "a/x_1", "x"]
    assert node(ops.with_sub_scope("x").with_sub_scope("y").with_name("z")).name == "x_1/y/z"


def test_a_pending_name_becomes_the_sub_scope(graph):
    ops = octet.Ops.create().with_name("chosen").with_sub_scope("unused")
    assert node(ops).name == "chosen/DataFormatVecPermute"


def test_names_never_collide(graph):
    tf.no_op(name="b")
    ops = octet.Ops.create()
    names = [node(ops.with_name(name)).name for name in ("a", "a_1", "a", "b")]
    assert names == ["a", "a_1", "a_2", "b_1"]


def test_settings_replace_and_are_inherited(graph):
    first, second = tf.no_op(), permute(octet.Ops.create())
    ops = octet.Ops.create().with_device("/job:a/CPU:0").with_control_dependencies([first])
    op = node(ops.with_device("/CPU:1").with_control_dependencies([second]).with_sub_scope("s"))
    assert op.device == "/device:CPU:1"
    # TensorFlow leaves a control off an op whose input already has it.
    assert op.control_inputs + op.inputs[0].op.control_inputs in ([second.y.op], [second.y.op] * 2)
    op = node(ops.with_device(None).with_control_dependencies([]))
    assert (op.device, op.control_inputs, op.inputs[0].op.control_inputs) == ("", [], [])


def test_foreign_controls_are_refused():
    eager, ops = tf.constant(1), octet.Ops.create()
    with tf.Graph().as_default():
        symbolic = tf.constant(1)
    waiting = ops.with_control_dependencies([eager])
    assert permute(waiting).numpy().tolist() == [1, 4, 2, 3]
    with pytest.raises(ValueError, match="eager mode"):
        ops.with_control_dependencies([symbolic])
    with pytest.raises(TypeError, match="control"):
        ops.with_control_dependencies(["name"])
    with tf.Graph().as_default():
        for control in (eager, symbolic):
            with pytest.raises(ValueError, match="does not hold it"):
                ops.with_control_dependencies([control])
        with pytest.raises(ValueError, match="eager tensor"):
            permute(waiting)


@pytest.mark.parametrize("name", [None, "", "a/b", "a>b", "_a", "-a", "a b", "a\n", "é"])
@pytest.mark.parametrize("method", ["with_name", "with_sub_scope"])
def test_illegal_names(method, name):
    with pytest.raises(ValueError, match="not a valid name"):
        getattr(octet.Scope(), method)(name)


def test_a_given_graph_receives_the_ops():
    graph = tf.Graph()
    op = node(octet.Ops.create(graph).with_sub_scope(".a-1"))
    assert (op.graph, op.name) == (graph, ".a-1/DataFormatVecPermute")


def test_a_scope_made_eagerly_serves_every_trace():
    ops = octet.Ops.create().with_sub_scope("block").with_name("p")
    for _ in range(2):
        traced = tf.function(lambda: permute(ops).y, autograph=False).get_concrete_function()
        assert traced.graph.get_operation_by_name("block/p").type == "OctetDataFormatVecPermute"


def test_another_tensorflow_is_refused_before_loading(tmp_path):
    path = tmp_path / "lib.so"
    with pytest.raises(ImportError, match="has not been built"):
        library.check_build(path, "2.22.0")
    path.touch()
    path.with_suffix(".tf_version").write_text("2.22.0")
    library.check_build(path, "2.22.1")
    with pytest.raises(ImportError, match=r"2\.22\.0.* 2\.23\.0 .*pip install"):
        library.check_build(path, "2.23.0")
