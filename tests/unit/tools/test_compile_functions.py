"""What a compiled model computes on the host: against NumPy, and translated against Python."""

import importlib
import json
import math
import operator
import shutil
from pathlib import Path

import numpy as np
import pytest
from export_harness import TRAPS, WARNINGS, run, tool

from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.compiled import Compiled
from shaderloom.codegen.emit.cpp import whole as cpp
from shaderloom.codegen.emit.js.compacting import compact
from shaderloom.codegen.emit.js.linking import link
from shaderloom.codegen.emit.spelling import support
from shaderloom.codegen.emit.translation import CPP, JS, Untranslatable
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.package import stored_ops
from shaderloom.codegen.wgsl.pieces import pieces
from shaderloom.importers.onnx import (
    host,
    ops_einsum,
    ops_images,
    ops_indexing,
    ops_integer,
    ops_quantized,
    ops_shapes,
    ranks,
)
from shaderloom.runtime.dispatch import views
from shaderloom.runtime.dispatch.calls import RULE_ERRORS
from shaderloom.runtime.formats import DTYPES, Form, pack, same_bytes
from shaderloom.runtime.graph.symbols import Scope
from shaderloom.tools.compile import formulas
from shaderloom.tools.compile.portable import arrays, onnx

WHOLE = np.array([[-7, 0, 3], [8, -1, 2]])
REAL = np.array([[-2.5, 0.0, 0.1], [1.5, 1e30, -np.inf]], np.float32)
CUBE = np.arange(24).reshape(2, 3, 4)


def ints(*items):
    return np.array(items)


def onnx_calls():
    """An op, its attributes, the dtype of its result, and its inputs."""
    tests = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for x, y in ((WHOLE, ints(2, -3, 5)), (REAL, np.float32([[0.3], [-2]]))):
        yield from ((op, {}, x.dtype, x) for op in ("Abs", "Neg", "Sign"))
        yield from ((op, {}, x.dtype, x, y) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min"))
        yield from ((op, {}, bool, x, y) for op in tests)
        yield from (("Mod", {"fmod": fmod}, x.dtype, x[:1], y[-1:]) for fmod in (0, 1))
        yield "Where", {}, x.dtype, x > 0, x, y
        yield "Clip", {}, x.dtype, x, None, y.ravel()[0]
        yield from (("Cast", {}, to, x[:1]) for to in ("f2", "f4", "i1", "i4", "i8", bool))
    yield from (
        (op, {}, "f4", REAL) for op in ("Ceil", "Floor", "Round", "Log", "Sqrt", "Reciprocal")
    )
    yield from ((op, {}, bool, WHOLE > 0, WHOLE % 2 == 0) for op in ("And", "Or", "Xor"))
    yield "Not", {}, bool, WHOLE > 0
    yield "Div", {}, "f4", REAL, np.float32(0)
    yield "Cast", {}, "f2", np.float32([65519, 65520, 6e-8, 2.9e-8, 2049, 2051, -1e-9])
    yield "Pow", {}, "i8", WHOLE, ints(3)
    yield "Pow", {}, "f4", np.float32(10000), np.float32([-0.5, 0.25])
    yield "Concat", {"axis": -2}, "i8", CUBE, CUBE[:, :0], CUBE[:, 1:]
    yield "ConstantOfShape", {"value": np.float32([1.5])}, "f4", ints(2, 0, 3)
    yield "ConstantOfShape", {}, "i8", ints(2, 3)
    yield "Expand", {}, "i8", WHOLE[:, None], ints(4, 1, 2, 1)
    yield "Flatten", {"axis": 2}, "i8", CUBE
    yield from (("Gather", {"axis": 1}, "i8", CUBE, at) for at in (np.array(-1), ints([2], [0])))
    yield "GatherElements", {"axis": 2}, "i8", CUBE, ints([[3, -1], [0, 1]])
    yield "Range", {}, "i8", np.array(9), np.array(-2), np.array(-4)
    yield "Range", {}, "f4", np.float32(0), np.float32(1.1), np.float32(0.25)
    for op in ("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"):
        yield from ((op, {"keepdims": keep}, "i8", CUBE, ints(-1, 0)) for keep in (0, 1))
        yield op, {}, "i8", WHOLE
    yield "Reshape", {}, "i8", CUBE, ints(0, -1, 2)
    yield "Slice", {}, "i8", CUBE, ints(-9, 1), ints(-(2**63), 2**63 - 1), ints(1, 2), ints(-1, 2)
    yield "Slice", {}, "i8", CUBE, ints(1), ints(1)
    yield from (("Squeeze", {}, "i8", CUBE[:1, :1], *axes) for axes in ([], [ints(-2)]))
    yield "Tile", {}, "i8", WHOLE, ints(2, 3)
    yield from (("Transpose", attrs, "i8", CUBE) for attrs in ({}, {"perm": (1, 2, 0)}))
    yield "Unsqueeze", {}, "i8", WHOLE, ints(-1, 0)


def formula_of(function, *arguments):
    """The portable function and arguments that stand for a symbol's."""
    table = formulas.Formulas(None, {}, None)
    return table.table[table.index(Scope().apply(function, *arguments))][:2]


def computed(op, attrs, dtype, *inputs):
    inputs = [each if each is None else np.asarray(each) for each in inputs]
    return host._compute, op, tuple(attrs.items()), np.dtype(dtype).name, *inputs


@pytest.mark.parametrize("call", list(onnx_calls()), ids=operator.itemgetter(0))
def test_shape_arithmetic_agrees_with_numpy(call):
    original, *arguments = computed(*call)
    function, given = formula_of(original, *arguments)
    found, expected = function(*given), original(*arguments)
    assert found.dims == expected.shape
    exact = call[0] not in ("Log", "Pow")
    np.testing.assert_allclose(found.items, expected.ravel().astype(float), 0 if exact else 2e-7)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (ops_einsum._diagonal, (4, 4)),
        (ops_images._scaled_size, (640, 0.35)),
        (ops_indexing._flat_places, (ints([[-1, 2]], [[0, -3]]), (2, 3))),
        (ops_integer._taps, ((5, 4), (3, 2), ((3, 2, 1, 1), (2, 3, 2, 0)))),
        (ops_quantized._blocks, (7, 3)),
        (ops_shapes._ends, (ints(1, 0, 4), 5)),
        (ops_shapes._narrow, (ints(2**40, -5),)),
        (ranks._broadcast, (1, 0)),
    ],
    ids=lambda given: getattr(given, "__name__", ""),
)
def test_the_importers_other_functions_agree(function, arguments):
    twin, given = formula_of(function, *arguments)
    np.testing.assert_array_equal(arrays.plain(twin(*given)), function(*arguments), strict=True)


def test_every_op_that_the_importer_computes_on_the_host_is_covered():
    assert {call[0] for call in onnx_calls()} == host._FUNCTIONS.keys()
    assert host._FUNCTIONS.keys() <= onnx.OPS.keys() | onnx.ELEMENTWISE.keys()


def test_the_functions_that_have_twins_exist():
    named = [*formulas.TWINS, *formulas.REWRITES, *formulas.BINDING, *formulas.ADVISORY]
    for module, _, name in (each.rpartition(".") for each in named if isinstance(each, str)):
        assert (
            formulas.name_of(getattr(importlib.import_module(module), name)) == f"{module}.{name}"
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_upload_has_the_devices_bytes(dtype):
    floats = [0.0, -0.0, 1.0, -2.7, 1e-6, 6.1e-5, 60000.0, math.inf, -math.inf]
    kind, signed = DTYPES[dtype].kind, dtype[0] == "i"
    numbers = (
        floats if kind == "float" else [0, 1, 1] if kind == "bool" else [0, 100, 1 - 9 * signed]
    )
    array = np.array(numbers, np.float32).astype(DTYPES[dtype].numpy)
    expected = pack(array, Form(array.shape, dtype, "row_major")).view(np.uint32).tolist()
    assert arrays.words_of(arrays.for_upload(numbers, dtype, None)) == expected


def test_an_array_past_the_limit_is_refused_at_once():
    with pytest.raises(RULE_ERRORS, match="its limit is"):
        arrays.numbers(2**40)


def language(a, b, *rest, scale=2):
    first, *middle, last = [a, b, *rest, a]
    a, b = b, a
    found = [first // b, first % -3, -a / 4, a**3, 2.0**b, 7.5 // a, -7.5 % a, last * scale, middle]
    if (total := sum(n for n in rest if n != 4)) and 0 < a <= total < 99:
        found += [total or None, middle and 1, not rest, True + 1]
    while len(found) < 20:
        found.append([(i, j) for i in range(len(found) % 3) for j in range(5, i, -2)])
        if len(found) == 18:
            break
    pairs = sorted(zip(rest, reversed(rest), strict=True), reverse=True)
    return found, pairs, rest[::-2], rest[-9:2], rest.index(4), min(rest), f"{a} in {b}", a in rest


def guarded(items, place):
    try:
        return items[place]
    except RULE_ERRORS:
        return "failed"


def spelt(value):
    """Text that tells kinds of value apart, and that each host writes alike."""
    if isinstance(value, tuple | list):
        return f"({_joined([spelt(item) for item in value])})"
    if isinstance(value, float):
        return "nan" if not (value < 0 or value >= 0) else f"f{arrays.f32_bits(value)}"
    return "none" if value is None else f"{int(value)}" if isinstance(value, int) else value


def _joined(texts):
    return f"{texts[0]} {_joined(texts[1:])}" if texts else ""


def outcome(call):
    try:
        return spelt(call[0](*call[1]))
    except RULE_ERRORS:
        return "refused"


def all_calls():
    calls = [formula_of(*computed(*call)) for call in onnx_calls()]
    calls += [(language, (-7, 2, 9, 4, 1)), (language, (5, -3, 4)), (language, (0, 1, 4))]
    calls += [(guarded, ((1, 2), place)) for place in (-2, 2)]
    halves = arrays.for_upload([1.0, -6e-8, math.inf], "f16", None)
    calls += [(arrays.words_of, (halves,)), (arrays.for_upload, ([300], "u8", None))]
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = tuple(rng.choice([1, 2, 3, 4, 6], 4).tolist())
        base = views.of_layout(shape, "channels_last")
        runs = rng.choice([1, 2, 3, 4, -1, 12], (2, 2)).tolist()
        picks = views.view_of(int(rng.integers(4)), [(abs(n), move) for n, move in runs])
        calls += [(views.compose, (base, picks)), (views.stored, (picks, shape, "channels_last"))]
        calls.append((views.described, (base, 1, (1, 1, shape[3], shape[2]), 999)))
    return calls


def in_js(folder, calls):
    translation = formulas.translation(JS)
    listed = Compiled(None, calls, None, translation, ()).described(JS.scalar)
    entry = translation.callee(outcome).name
    main = f"{translation.text()}\nfor (const call of {listed}) console.log({entry}(call));"
    modules = support("js") | support("js", "models") | {"formats.js": formats.js_module()}
    modules["main.js"] = compact(f'import * as v from "./values.js";\n{main}', afresh=True)
    (folder / "main.mjs").write_text(link(modules, "main.js"))
    return run(tool("node"), folder / "main.mjs")


def in_cpp(folder, calls):
    translation = formulas.translation(CPP)
    listed = Compiled(None, calls, None, translation, ()).described(cpp.json_scalar)
    entry = translation.callee(outcome).name
    main = f"""#include <iostream>
        #include "shaderloom_json.hpp"
        namespace v = shaderloom::values;
        using shaderloom::detail::kInfinity, shaderloom::detail::kNan, v::Value;
        {translation.text()}
        int main() {{
          std::string text;
          std::getline(std::cin, text);
          for (const Value call : v::Items(v::JsonReader::read(text))) {{
            std::cout << v::shown({entry}(call)) << "\\n";
          }}
        }}"""
    files = support("cpp") | support("cpp", "models") | {"main.cpp": main}
    for name, text in (files | {"shaderloom_formats.hpp": formats.cpp_header()}).items():
        (folder / name).write_text(text)
    run(tool("c++"), "-std=c++17", "-fno-exceptions", *WARNINGS, *TRAPS, "main.cpp", cwd=folder)
    return run(folder / "a.out", text=listed)


@pytest.mark.parametrize("translated", [in_js, pytest.param(in_cpp, marks=pytest.mark.slow)])
def test_translated_functions_agree_with_python(tmp_path, translated):
    calls = all_calls()
    expected = list(map(outcome, calls))
    assert expected.count("refused") == 2
    assert translated(tmp_path, calls).splitlines() == expected


def uses_a_set(a):
    return {a}


def uses_numpy(a):
    return np.sort(a)


def uses_an_unknown_field(a):
    return a.ndim


@pytest.mark.parametrize("function", [uses_a_set, uses_numpy, uses_an_unknown_field, lambda a: a])
def test_other_python_is_refused(function):
    with pytest.raises(Untranslatable):
        formulas.translation(JS).callee(function)


def test_a_shader_loses_only_spaces_comments_and_unused_functions():
    source = """// first
        fn unused() { used(); }
        fn used() -> i32 { return 1 - -2 / /* two */ *p; }
        struct S { a: array<vec2<u32> > }
        @compute @workgroup_size(1) fn main() { let a = used(); }"""
    assert pieces(source) == [
        "fn used()->i32{return 1- -2/ *p;}",
        "struct S{a:array<vec2<u32> >}",
        "@compute@workgroup_size(1)fn main(){let a=used();}",
    ]


def test_an_op_that_an_earlier_release_stored_still_opens():
    package = Path(__file__).parents[2] / "frozen" / "stored_op_1"
    stored = json.loads((package / stored_ops.file_of("row_sum")).read_text())["op"]
    op = stored_ops.read(package, "row_sum")
    assert [v.key for v in op.variants] == [v["key"] for v in stored["variants"]]
    assert isinstance(op.variants[0].steps[0].launch.grid, tuple)


def test_one_that_holds_bools_in_words_is_not_exported_beside_those_that_hold_bytes(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "frozen" / "stored_op_1", tmp_path / "package")
    path = tmp_path / "package" / stored_ops.file_of("row_sum")
    path.write_text(path.read_text().replace('"f32"', '"bool"'))
    with pytest.raises(BuildError, match="hold a bool in four bytes"):
        stored_ops.read(tmp_path / "package", "row_sum")


@pytest.mark.parametrize("dialect", [CPP, JS])
@pytest.mark.parametrize(("function", "count"), [(same_bytes, 3), (math.pow, 2), (len, 1)])
def test_a_symbol_passes_all_its_arguments_to_a_hosts_own_function(dialect, function, count):
    translation = formulas.translation(dialect)
    translation.number(function)
    (case,) = (line for line in translation.text().splitlines() if "case 0:" in line)
    assert case.count("given") == count
