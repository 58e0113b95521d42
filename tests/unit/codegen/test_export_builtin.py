"""C++, JavaScript and Python agree on the built-in library, whatever it holds."""

import contextlib
from dataclasses import replace
from math import inf, prod
from random import Random

import export_harness
import pytest
from export_harness import (
    DEVICES,
    DRIVERS,
    Request,
    assert_same,
    compile_cpp,
    cpp_plans,
    js_plans,
    python_plans,
)

import shaderloom as sl
from shaderloom.codegen import model
from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.codegen.package.export import files
from shaderloom.codegen.package.export.filters import Filters, narrow
from shaderloom.codegen.package.export.gather import gather
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form
from shaderloom.tools.check.plans import EFFORTS, CasePlanner, ruled_out
from shaderloom.tools.check.solver import Cap
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.export import COMMITTED
from shaderloom.tools.library import open_library

# The fixtures are slow, so one worker takes the whole module.
pytestmark = pytest.mark.xdist_group("export_builtin")

SIZES = (1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 100, 128, 255, 256, 384, 1000, 1024, 4096, 70001)
EXTREMES = (0, 1, 65536, 2**24 + 1, 2**31 - 1, 2**31, -1)


@pytest.fixture(scope="module")
def library():
    """The whole library, gathered with no compiler in reach."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shaderc, "compile_glsl", None)
        patch.setattr(naga, "validate", None)
        found = gather(COMMITTED.specs, COMMITTED)
    return narrow(found.library, found.wanted, Filters())


def written(library, target, folder):
    """Shaders play no part in choosing, and take long to compile."""
    stubs = dict.fromkeys(library.code, model.Code("", "", bytes(4)))
    contents = files.files(replace(library, code=stubs), target, "kernels")
    files.write(files.open_folder(folder), contents)
    return folder


def request_of(call, device, variant=None):
    inputs = {
        operand.name: given for operand, given in zip(call.op.inputs, call.inputs, strict=True)
    }
    attrs = {attr.name: getattr(call.env, attr.name) for attr in call.op.attrs}
    return Request(call.op.name, inputs, attrs, device, variant)


def calls_for(subject, dispatcher, random):
    """Calls that a variant can serve: a small one, then some of any size."""
    planner = CasePlanner(subject, dispatcher, EFFORTS["quick"], 0)
    space, planner.solver.cap = planner.space, Cap(*[inf] * len(Cap._fields))
    for planned in planner.stated()[subject.ordinal % 2 :: 2][:2]:
        yield planned.choice.call
    for turn in range(4):
        start = {dim: random.choice(SIZES) for dim in space.dims if turn and random.random() < 0.6}
        if turn and "..." in space.variables and space.lead_rank:
            start["..."] = tuple(
                random.choices(SIZES, k=random.randint(1, min(space.lead_rank, 3)))
            )
        point = space.sample(random, start | planner.fixed)
        if point := planner.solver.solve(point, planner.rules[1], planner.fixed):
            with contextlib.suppress(sl.Error):
                yield space.bind(space.case(point))


def mutated(request, random):
    """The call with a layout, a size, a dtype or an attr changed, which often makes it wrong."""

    def form(given):
        if not isinstance(given, Form):
            return given and [form(item) for item in given]
        if random.random() < 0.4:
            given = given._replace(layout=random.choice([*LAYOUTS]))
        if given.shape and random.random() < 0.25:
            shape = list(given.shape)
            shape[random.randrange(len(shape))] = random.choice(SIZES + EXTREMES * 2)
            given = given._replace(shape=tuple(shape[random.random() < 0.1 :]))
        return given._replace(dtype=random.choice([*DTYPES])) if random.random() < 0.03 else given

    def attr(value):
        if isinstance(value, tuple):
            return tuple(map(attr, value))[random.random() < 0.05 :]
        changes = type(value) is int and random.random() < 0.1
        return random.choice((-7, -1, 0, 5, 2**31)) if changes else value

    inputs = {name: form(given) for name, given in request.inputs.items()}
    attrs = {name: attr(value) for name, value in request.attrs.items() if random.random() < 0.9}
    return Request(request.op, inputs, attrs, random.randrange(len(DEVICES)))


def in_rows(form):
    return form._replace(layout="row_major")


def view_requests(op, random):
    for _ in range(60):
        shape = tuple(random.choices((1, 1, 2, 3, 4), k=random.randint(0, 4)))
        inputs = {i.name: Form(shape, random.choice([*DTYPES]), "row_major") for i in op.inputs}
        attrs = {
            a.name: tuple(random.choices((-1, 0, 1, 2), k=random.randint(1, 2)))
            if a.max_length
            else random.randint(0, 1)
            for a in op.attrs
        }
        yield mutated(Request(op.name, inputs, attrs), random)


@pytest.fixture(scope="module")
def drawn():
    """Requests for every variant, and apart from them the small calls that use no f16."""
    random, source = Random(0), open_library(None)
    dispatchers = [Dispatcher(device, LIBRARY, []) for device in DEVICES]
    requests, plain = [], []
    for name in LIBRARY.ops:
        if LIBRARY.op(name).view:
            requests += view_requests(LIBRARY.op(name), random)
        for subject in subjects(source, name):
            # The large device has every feature, and the software one other sizes of matrix.
            device = 2 if ruled_out(subject, dispatchers[1].device) else 1
            for call in calls_for(subject, dispatchers[device], random):
                request = request_of(call, random.randrange(len(DEVICES)))
                requests += [request, mutated(request, random)]
                requests.append(request_of(call, device, subject.variant.name))
                forms = [*flat(call.inputs), *(Form(*output, "") for output in call.outputs)]
                # Planning alone refuses a texture that is asked for by name and is too large.
                most = 1 << (11 if name == "to_layout" else 16)
                if all(f.dtype != "f16" and max((prod(f.shape), *f.shape)) <= most for f in forms):
                    buffers = {k: mapped(in_rows, given) for k, given in request.inputs.items()}
                    plain.append(request._replace(inputs=buffers, device=0))
    return requests, plain


def assert_wide(plans, variants):
    """The comparison is worth something only if the calls reach far."""
    served = [plan for plan in plans if "refusal" not in plan]
    assert len(served) > 3000 and len(plans) - len(served) > 300
    assert len({plan["variant"] for plan in served} & variants) > 0.9 * len(variants)
    steps = [step for plan in served for step in plan["steps"]]
    assert any(step["params"][24:32] != "00000000" for step in steps), "no grid was folded"
    assert any(int(step["key"], 16) > 2**63 for step in steps)


@pytest.mark.slow
def test_cpp_plans_as_python_does(library, drawn, tmp_path):
    program = compile_cpp(written(library, "cpp", tmp_path / "cpp"), DRIVERS / "driver.cpp")
    expected = python_plans("vulkan", drawn[0])
    assert_same(drawn[0], expected, cpp_plans(program, drawn[0]))
    assert_wide(expected, {variant.name for op in library.ops for variant in op.variants})


@pytest.mark.slow
def test_javascript_plans_as_python_does(library, drawn, tmp_path):
    names = [op.name for op in library.ops]
    portable = narrow(library, names, Filters(), lambda op, v: all(s.wgsl for s in v.steps))
    expected = python_plans("wgpu", drawn[0])
    assert_same(drawn[0], expected, js_plans(written(portable, "js", tmp_path / "js"), drawn[0]))
    assert_wide(expected, {variant.name for op in portable.ops for variant in op.variants})


def test_the_exports_hold_apples_gpus_to_256_threads(library, tmp_path, monkeypatch):
    apple = replace(DEVICES[1], vendor="apple")
    object.__setattr__(apple, "max_workgroup_threads", 1024)  # as the device reports it
    monkeypatch.setattr(export_harness, "DEVICES", [DEVICES[1], apple])
    inputs = {"x": Form((64, 32768), "f32", "row_major")}
    requests = [Request("softmax", inputs, {}, device) for device in (0, 1)]
    small = narrow(library, ["softmax"], Filters(layouts=["row_major"], dtypes=["f32"]))
    program = compile_cpp(written(small, "cpp", tmp_path / "cpp"), DRIVERS / "driver.cpp")
    for plans in (
        cpp_plans(program, requests),
        js_plans(written(small, "js", tmp_path / "js"), requests),
    ):
        assert [plan["steps"][0]["workgroup"][0] for plan in plans] == [1024, 256]


@pytest.mark.slow
def test_every_op_runs_within_the_default_limits_of_webgpu(drawn):
    plain = drawn[1]
    assert {r.op for r in plain} == {name for name in LIBRARY.ops if not LIBRARY.op(name).view}
    refusals = [plan["refusal"] for plan in python_plans("wgpu", plain) if "refusal" in plan]
    assert not refusals, refusals[0]


def test_the_committed_binaries_are_reused(library):
    for op in library.ops:
        steps = [step for variant in LIBRARY.variants(op.name) for step in variant.steps]
        assert [s.name for s in steps] == [s.name for v in op.variants for s in v.steps]
        for step in steps:
            assert (
                library.code[step.name].spirv == LIBRARY.shader(op.name, step, "spv").read_bytes()
            )
