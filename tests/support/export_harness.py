"""Asking Python, C++ and JavaScript for the plans of the same calls, in one comparable form."""

import json
import shutil
import struct
import subprocess
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from needs import need

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form

DRIVERS = Path(__file__).with_name("export_drivers")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
WARNINGS += ["-Wno-tautological-compare"]  # a random rule may compare a name with itself
# Undefined behaviour, and an index past the end of a vector, stop the program.
TRAPS = ["-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]
TRAPS += ["-D_GLIBCXX_ASSERTIONS"]

WEBGPU = DeviceInfo(
    "wgpu", "least", "", "other", "other", frozenset(), 0, 0, (), 16,
    16384, 256, (256, 256, 64), 8, 1 << 27, 1 << 28, 2048, max_texture_extent_2d=8192,
)  # fmt: skip
DEVICES = [
    WEBGPU,
    DeviceInfo(
        "vulkan", "large", "", "nvidia", "discrete",
        frozenset({"f16", "subgroups", "cooperative_matrix", "cooperative_matrix2"}), 32, 32, (16,),
        132, 49152, 1024, (1024, 1024, 64), 1 << 20, (1 << 32) - 16, 1 << 36, 16384,
        (2**31 - 1, 65535, 65535),
    ),
    DeviceInfo(
        "vulkan", "software", "", "mesa", "cpu",
        frozenset({"f16", "subgroups", "cooperative_matrix"}), 8, 8, (8,),
        4, 32768, 1024, (1024, 1024, 1024), 48, 1 << 27, 1 << 31, 4096,
    ),
    DeviceInfo(
        "vulkan", "phone", "", "arm", "integrated", frozenset({"f16", "subgroups"}), 16, 4, (),
        8, 16384, 128, (128, 128, 64), 4, 1 << 27, 1 << 28, 256,
    ),
]  # fmt: skip


class Request(NamedTuple):
    op: str
    inputs: dict  # for every input in order: a form, a list of them, or None
    attrs: dict
    device: int = 1
    variant: str | None = None


def tool(name):
    need(name)
    return shutil.which(name)


def run(*command, text="", **options):
    command = list(map(str, command))
    done = subprocess.run(command, input=text, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]}: {done.stdout[-2000:]}{done.stderr[:4000]}"
    return done.stdout


def compile_cpp(folder, main, *flags):
    """A program of `main` and an export, whose objects are kept for the next one."""
    compiler = [tool("c++"), "-std=c++17", "-O0", "-fno-exceptions", "-fno-rtti"]
    compiler += [*WARNINGS, *flags, "-I", folder]
    if not (build := folder.with_name(f"{folder.name}-build")).exists():
        build.mkdir()
        run(*compiler, "-c", *folder.glob("*.cpp"), cwd=build)
    run(*compiler, main, *build.glob("*.o"), "-o", build / main.stem)
    return build / main.stem


def _listed(given):
    return given if isinstance(given, list) else [] if given is None else [given]


def _counted(items):
    items = list(items)
    return " ".join(map(str, [len(items), *items]))


def cpp_plans(program, requests):
    def device(d):
        sizes = [d.subgroup_size, d.min_subgroup_size, d.multiprocessors, d.max_workgroup_memory]
        sizes += [d.max_workgroup_threads, d.max_bindings, d.max_binding_bytes]
        sizes += [d.max_texture_extent, d.max_texture_extent_2d, *d.max_workgroup_size, *d.max_grid]
        words = [d.name, d.vendor, d.kind, _counted(d.features), _counted(d.matrix_sizes)]
        words.append(_counted(d.matrix_shapes))
        return " ".join(map(str, words + sizes))

    def attr(name, value):
        if isinstance(value, str):
            return f"{name} 0 {value}"
        numbers = value if isinstance(value, tuple) else [value]
        return f"{name} {_counted(map(float, numbers))} -"

    def call(r):
        forms = [form for given in r.inputs.values() for form in _listed(given)]
        shapes = (_counted(_counted(f.shape) for f in _listed(g)) for g in r.inputs.values())
        parts = [r.op, r.device, _counted(shapes)]
        parts += [_counted(list(DTYPES).index(form.dtype) for form in forms)]
        parts += [_counted(list(LAYOUTS).index(form.layout) for form in forms), r.variant or "-"]
        return " ".join(map(str, [*parts, _counted(attr(*pair) for pair in r.attrs.items())]))

    text = f"{_counted(map(device, DEVICES))} {_counted(map(call, requests))}"
    return list(map(json.loads, run(program, text=text).split("\n")[:-1]))


def js_plans(folder, requests):
    def field(r, name):
        return {
            key: [getattr(f, name) for f in g] if isinstance(g, list) else getattr(g, name)
            for key, g in r.inputs.items()
            if g is not None
        }

    calls = [
        {"op": r.op, "shapes": field(r, "shape"), "dtypes": field(r, "dtype"), "attrs": r.attrs}
        | {
            "device": r.device,
            "options": {"layouts": field(r, "layout"), "variant": r.variant or ""},
        }
        for r in requests
    ]
    text = json.dumps({"devices": list(map(asdict, DEVICES)), "calls": calls}, default=list)
    lines = run(tool("node"), DRIVERS / "driver.mjs", folder / "index.js", text=text).split("\n")[
        :-1
    ]
    return list(map(json.loads, lines))


def python_plans(backend, requests, library=LIBRARY, table=None):
    """What the runtime's dispatcher chooses, with conversions and prepacks as an eager call has."""
    extensions = [library] if library.extends else []
    dispatchers = [Dispatcher(replace(d, backend=backend), LIBRARY, extensions) for d in DEVICES]
    for dispatcher in dispatchers:
        dispatcher.table = table(dispatcher.device) if table else None
    return [_Planner(dispatchers[r.device]).plan(library, r) for r in requests]


class _Tensor(NamedTuple):
    name: str
    form: Form
    storage: "_Tensor | None" = None

    def shown(self):
        form, root = self.form, self.storage or self
        size = 0 if form.extent else max(form.nbytes + -form.nbytes % 16, 16)
        return [
            root.name,
            list(form.shape),
            form.dtype,
            form.layout,
            size,
            list(form.extent or [0] * 3),
        ]


class _Planner:
    def __init__(self, dispatcher):
        self.dispatcher, self.prepacks = dispatcher, []

    def plan(self, library, request):
        library = library if request.op in library.ops else LIBRARY
        op, steps = library.op(request.op), []
        tensors = {
            name: [_Tensor(f"{name}[{i}]", f) for i, f in enumerate(given)]
            if isinstance(given, list)
            else ([] if given is None else [_Tensor(name, given)])
            for name, given in request.inputs.items()
        }
        attrs = tuple(request.attrs.get(attr.name) for attr in op.attrs)
        try:
            for tensor in (tensor for items in tensors.values() for tensor in items):
                formats.check_shape(tensor.form.shape)
            variant, outputs = self.apply(library, op, tensors, attrs, request.variant, "", steps)
        except sl.Error as error:
            return {"refusal": str(error)}
        name, key = (variant.name, f"{variant.key:016x}") if variant else ("", "")
        shown = [output.shown() for output in outputs]
        return {
            "variant": name,
            "key": key,
            "outputs": shown,
            "steps": steps,
            "prepacks": self.prepacks,
        }

    def apply(self, library, op, tensors, attrs, forced, prefix, steps):
        forms = [
            items if operand.variadic else next(iter(items), None)
            for operand in op.inputs
            for items in [[tensor.form for tensor in tensors.get(operand.name, ())]]
        ]
        if op.view:
            ((shape, dtype),) = bind(op, forms, attrs, self.dispatcher.device).outputs
            source = self.convert(tensors[op.view][0], "row_major", steps)
            form = Form(shape, dtype, "row_major")
            return None, [_Tensor(prefix + op.outputs[0][0], form, source.storage or source)]
        choice = self.dispatcher.choose(library, op.name, forms, attrs, forced)
        bound = {
            name: [self.ready(choice, name, tensor, prefix, steps) for tensor in items]
            for name, items in (tensors.items() if choice.dispatches else ())
        }
        made = dict(zip(dict(op.outputs), map(formats.plain, choice.outputs), strict=True))
        scratch = dict(choice.scratch)
        if choice.variant.faults:
            scratch["faults"] = Form((len(choice.variant.faults),), "i32", "row_major")
        bound |= {name: [_Tensor(prefix + name, f)] for name, f in (made | scratch).items()}
        steps += [self.step(d, bound) for d in choice.dispatches if d.grid[0]]
        return choice.variant, [bound[name][0] for name in made]

    def through(self, library, name, attrs, tensor, steps):
        op = library.op(name)
        inputs = {op.inputs[0].name: [tensor]}
        return self.apply(library, op, inputs, attrs, None, f"{tensor.name}.{name}.", steps)[1][0]

    def convert(self, tensor, layout, steps):
        if formats.same_bytes(tensor.form.shape, tensor.form.layout, layout):
            return tensor
        return self.through(LIBRARY, "to_layout", (layout,), tensor, steps)

    def ready(self, choice, name, tensor, prefix, steps):
        layout = choice.variant.layouts[name]
        if name not in choice.prepack:
            return self.convert(tensor, layout, steps)
        own = steps if prefix else []
        packed = self.through(*self.dispatcher.prepacker(choice, name), tensor, own)
        packed = self.convert(packed, layout, own)
        self.prepacks += [own] if own and not prefix else []
        return packed

    def step(self, dispatch, bound):
        def binding(slot):
            items = bound.get(slot.operand)
            tensor = items and items[min(dispatch.item + slot.item, len(items) - 1)]
            return (tensor.storage or tensor).shown() if tensor else None

        def constant(kind, value):
            code = {"f32": "f", "i32": "i"}.get(kind, "I")
            data = struct.pack(code, bool(value) if kind == "bool" else value)
            if self.dispatcher.device.backend == "wgpu":
                return struct.pack("d", *struct.unpack(code, data)).hex()
            return struct.unpack("I", data)[0]

        constants = [[c.id, constant(c.type, c.value)] for c in dispatch.constants]
        return {
            "shader": dispatch.step.name,
            "key": f"{dispatch.step.key:016x}",
            "grid": list(dispatch.grid),
            "workgroup": list(dispatch.workgroup),
            "params": dispatch.params.hex(),
            "constants": sorted(constants)
            if self.dispatcher.device.backend == "wgpu"
            else constants,
            "bindings": [binding(b) for b in dispatch.step.bindings],
        }


def assert_same(requests, expected, got):
    """Refusals may be worded apart. All else must be equal, to the byte."""
    for request, python, other in zip(requests, expected, got, strict=True):
        if "refusal" in python:
            assert other.get("refusal", "").startswith(request.op), (request, python, other)
        else:
            assert other == python, request
