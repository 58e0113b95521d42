"""A variant's step to its source: the rendered template, in a frame that the toolkit writes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from . import accessors, entry, params
from . import expressions as x
from .errors import BuildError, Place, Problem, fail, suggest
from .expressions import Expr
from .params import Param
from .rendering import Renderer, wrap
from .scopes import Scope
from .sources import MARK
from .variants import Operand, Step, Variant, workgroup_symbol
from .wgsl import glsl_name

ELEMENT_THREADS = 256

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_DEFINED = {
    "wgsl": re.compile(r"\b(?:fn|let|const|var(?:<[^>]*>)?)\s+(\w+)"),
    "glsl": re.compile(r"^\w+ +(\w+) *\(", re.MULTILINE),
}
_DIRECTIVE = {
    "wgsl": re.compile(r"^(?:enable |requires |diagnostic *\()[^;\n]*;", re.MULTILINE),
    "glsl": re.compile(r"^#(?:version|extension) [^\n]*", re.MULTILINE),
}
_SUBGROUPS = re.compile(r"\b(?:subgroup[A-Z]\w*\s*\(|gl_Subgroup|@builtin\(subgroup_)")
_EXTENSION_FEATURES = {
    "GL_KHR_cooperative_matrix": "cooperative_matrix",
    "GL_NV_cooperative_matrix2": "cooperative_matrix2",
    "GL_EXT_shader_explicit_arithmetic_types_float16": "f16",
}


@dataclass(frozen=True)
class Binding:
    index: int
    operand: Operand
    writable: bool


@dataclass(frozen=True)
class Source:
    """What the compilers need of a shader. A GLSL template's `wgsl` is only its frame."""

    name: str
    header: str
    wgsl: str
    foreign: tuple[str, str] | None  # the stub in `wgsl`, and the GLSL that replaces it
    extensions: tuple[str, ...]
    vulkan: str


@dataclass(frozen=True)
class Shader:
    source: Source
    step: Step
    scope: Scope
    bindings: tuple[Binding, ...]
    params: tuple[Param, ...]
    packing: str
    constants: tuple[Param, ...]
    workgroup: tuple[Expr, ...]
    flexible: bool
    grid: tuple[Expr, ...]
    requires: frozenset[str]
    body_line: int  # the lines of `source.wgsl` before the template's
    locate: Callable[[int], Place] = field(repr=False)  # takes a line of the template's text


def assemble(variant: Variant, step: Step, renderer: Renderer) -> Shader:
    return _Assembly(variant, step, renderer).finish()


@cache
def _prelude() -> dict[str, str]:
    text = Path(__file__).with_name("prelude.wgsl").read_text("utf-8")
    return {
        re.findall(r"^fn (\w+)", part, re.M)[0]: f"{part.strip()}\n" for part in text.split("\n\n")
    }


_accessors = cache(accessors.functions)


def _blank_comments(text: str) -> str:
    return _COMMENT.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


class _Assembly:
    def __init__(self, variant: Variant, step: Step, renderer: Renderer) -> None:
        self.variant, self.step = variant, step
        self.at = partial(variant.place, *step.keys)
        self.path = renderer.find(str(step.model.template), self.at("template"))
        suffixes = self.path.name.split(".")
        self.language = "wgsl" if "wgsl" in suffixes[1:] else "glsl"
        if not {"wgsl", "glsl", "comp"} & set(suffixes[1:]):
            raise fail(self.at("template"), "a template's name ends in .wgsl.j2 or .glsl.j2")
        context = self._context()
        self.locate = partial(renderer.locate, self.path, context)
        body = renderer.render(self.path, context)
        self.directives = _DIRECTIVE[self.language].findall(body)
        self.body = _DIRECTIVE[self.language].sub("", body)
        self.code = _blank_comments(self.body)

    def _context(self) -> dict[str, Any]:
        variant, step = self.variant, self.step
        context: dict[str, Any] = {"op": variant.signature.spec.name, "variant": variant.name}
        context |= variant.signature.spec.vars | variant.axes
        for name in (*variant.signature.spec.op.values, *variant.model.params, *step.model.params):
            if name in step.scope and (use := step.scope.symbol(name).use).static:
                context[name] = use.value
        for name, operand in step.operands.items():
            kind = accessors.COMPUTE[operand.dtype]
            context[name] = {"name": name, "type": kind, "texture": operand.texture}
            context[name] |= {"dtype": operand.dtype, "layout": operand.layout}
        if step.workgroup and all(size.static for size in step.workgroup):
            a, b, c = (size.value for size in step.workgroup)
            context["workgroup"] = {"x": a, "y": b, "z": c, "threads": a * b * c}
        return {name: wrap(value) for name, value in context.items()}

    def _place_of(self, pattern: str) -> Place:
        found = re.search(pattern, self.code)
        return self.locate(self.code.count("\n", 0, found.start()) + 1 if found else 0)

    def finish(self) -> Shader:
        step = self.step
        try:
            form = entry.find_form(self.code, self.language)
        except entry.FormError as error:
            line = 0 if error.offset is None else self.code.count("\n", 0, error.offset) + 1
            raise fail(self.locate(line), error.cause, error.fix) from None
        target = self._target() if form.function == "element" else None
        scope, workgroup, flexible, grid = self._launch(target)
        sizes = (
            [f"workgroup_{side}" for side in "xyz"]
            if flexible
            else [str(s.value) for s in workgroup]
        )
        main = entry.main(form, target, sizes)
        support, words = self._support(main)
        bindings, declarations = self._bindings(words)

        code = "\n".join([self.code, support, main])
        read = self._params(code)
        fixed = self._fixed(read)
        uniform = tuple(param for name, param in read.items() if name not in fixed)
        struct, packing = params.layout(uniform)
        overrides = [(size, "u32", 1) for size in sizes] if flexible else []
        ids = [
            *range(len(overrides)),
            *range(params.FIRST_CONSTANT, params.FIRST_CONSTANT + len(fixed)),
        ]
        overrides += [(f"fixed_{name}", param.type, 1) for name, param in fixed.items()]
        declarations += [
            f"@id({number}) override {name}: {kind} = {default};"
            for number, (name, kind, default) in zip(ids, overrides, strict=True)
        ]

        requires = self._requires(code, bindings)
        spell = partial(params.rewrite, params=read, fixed=fixed)
        header = self._header()
        enables = [f"enable {name};" for name in ("f16", "subgroups") if name in requires]
        foreign, extensions, body = None, self._extensions(), spell(self.body)
        if self.language == "wgsl":
            enables += self.directives
        else:
            foreign = (form.function, spell(self.body, rename=glsl_name))
            body = form.stub(target)
        blocks = [header, "".join(f"{line}\n" for line in dict.fromkeys(enables)), struct]
        blocks += ["".join(f"{line}\n" for line in declarations), spell(support)]
        frame = "".join(f"{block}\n" for block in blocks if block)
        vulkan = "1.3" if requires & {"cooperative_matrix", "cooperative_matrix2"} else "1.1"
        wgsl = f"{frame}{body}\n{spell(main)}"
        source = Source(step.name, header, wgsl, foreign, extensions, vulkan)
        return Shader(
            source, step, scope, bindings, uniform, packing, tuple(fixed.values()), workgroup,
            flexible, grid, requires, frame.count("\n"), self.locate,
        )  # fmt: skip

    def _header(self) -> str:
        template = re.sub(r"[^\w.\- ]", "?", self.path.name, flags=re.ASCII)
        return f"// {MARK} from {template}. Do not edit.\n// {self.step.name}\n"

    def _target(self) -> Operand:
        operands = self.step.operands
        written = [name for name, operand in operands.items() if operand.role == "output"]
        written = written or [
            name for name, operand in operands.items() if operand.role == "update"
        ]
        name = self.step.model.writes or (written[0] if len(written) == 1 else "")
        if name not in operands or operands[name].role == "input":
            cause = "`element` gives one tensor, and it is not clear which"
            raise fail(self.at("writes"), cause, "name an output or scratch tensor in `writes:`")
        return operands[name]

    def _launch(
        self, target: Operand | None
    ) -> tuple[Scope, tuple[Expr, ...], bool, tuple[Expr, ...]]:
        model, workgroup = self.step.model, self.step.workgroup
        if target is None:
            for name in ("workgroup", "grid"):
                if getattr(model, name) is None:
                    raise fail(self.at(), f"a `run` template needs `{name}`", f"add `{name}:`")
            texts = list(model.grid or ())
        elif model.grid is not None:
            raise fail(self.at("grid"), "the toolkit sets an `element` kernel's grid", "remove it")
        else:
            count = f"{target.name}.{'vectors' if target.texture else 'size'}"
            texts = [f"ceil_div({count}, workgroup.x * workgroup.y * workgroup.z)"]
        workgroup = workgroup or tuple(map(x.constant, (ELEMENT_THREADS, 1, 1)))
        flexible = target is not None or not all(size.static for size in workgroup)
        scope = Scope(self.step.scope)
        scope.add(workgroup_symbol(workgroup, flexible))
        grid = tuple(scope.compile(text, self.at("grid"), x.INT) for text in (*texts, "1", "1")[:3])
        return scope, workgroup, flexible, grid

    def _support(self, main: str) -> tuple[str, set[str]]:
        """The accessors, helpers and enum constants that are used, and every word in sight."""
        offered: dict[str, str | accessors.Refusal] = dict(_prelude())
        for name, attr in self.variant.signature.spec.op.attrs.items():
            offered |= {
                f"{name}_{v}": f"const {name}_{v} = {i}u;\n" for i, v in enumerate(attr.values)
            }
        for operand in self.step.operands.values():
            if clash := offered.keys() & (functions := _accessors(operand)).keys():
                cause = f"two things would be called `{min(clash)}`"
                raise fail(self.step.scope.symbol(operand.name).place, cause, "rename the operand")
            offered |= functions
        own = set(_DEFINED[self.language].findall(self.code))
        words = set(_WORD.findall(self.code + main))
        problems, queue = [], sorted(words - own)
        for word in queue:
            place = partial(self._place_of, rf"\b{word}\b")
            if isinstance(found := offered.get(word), str):
                fresh = set(_WORD.findall(_blank_comments(found))) - words
                words |= fresh
                queue += sorted(fresh)
            elif found:
                problems.append(Problem(place(), found.cause, found.fix))
            elif re.match(r"(load|store)\d?_", word) and re.search(rf"\b{word}\s*\(", self.code):
                problems.append(Problem(place(), f"there is no `{word}`", suggest(word, offered)))
        if problems:
            raise BuildError(*problems)
        used = words - own
        return "\n".join(str(text) for name, text in offered.items() if name in used), words

    def _bindings(self, words: set[str]) -> tuple[tuple[Binding, ...], list[str]]:
        bindings: list[Binding] = []
        lines = ["@group(0) @binding(0) var<uniform> params: Params;"]
        for operand in self.step.operands.values():
            names = [name for name in accessors.bindings(operand) if name in words]
            stores = {f"store{w}_{operand.name}{at}" for w in ("", "4") for at in ("", "_at")}
            raw = any(re.search(rf"\b{name}\b", self.code) for name in names)
            writable = operand.role != "input" and (bool(stores & words) or raw)
            if writable and len(names) > 1:
                cause = (
                    f"`{operand.name}` is written, so it has one binding, not {' and '.join(names)}"
                )
                fix = "use only its scalar accessors, or only its vector ones"
                raise fail(self._place_of(rf"\bstore4?_{operand.name}"), cause, fix)
            for name in names:
                bindings.append(Binding(len(lines), operand, writable))
                declared = accessors.declaration(operand, name, writable)
                lines.append(f"@group(0) @binding({len(lines)}) {declared}")
        return tuple(bindings), lines

    def _params(self, code: str) -> dict[str, Param]:
        read, problems = {}, list[Problem]()
        for name in sorted(set(params.USE.findall(code)) - {"grid"}):
            place = partial(self._place_of, rf"params\s*\.\s*{name}\b")
            try:
                read[name] = params.resolve(name, self.step, place)
            except BuildError as error:
                problems += error.problems
        if problems:
            raise BuildError(*problems)
        # Wide fields first, so that little is lost to alignment.
        return dict(sorted(read.items(), key=lambda item: not item[1].length))

    def _fixed(self, read: dict[str, Param]) -> dict[str, Param]:
        for name in self.step.model.specialize:
            if params.resolve(name, self.step, partial(self.at, "specialize")).length:
                raise fail(
                    self.at("specialize"), f"`{name}` is a list", "name its items in `params`"
                )
        return {name: read[name] for name in self.step.model.specialize if name in read}

    def _extensions(self) -> tuple[str, ...]:
        named = (re.match(r"#extension +(\w+)", line) for line in self.directives)
        return tuple(match[1] for match in named if match)

    def _requires(self, code: str, bindings: tuple[Binding, ...]) -> frozenset[str]:
        requires: set[str] = set(self.variant.model.requires)
        requires |= {_EXTENSION_FEATURES[e] for e in self._extensions() if e in _EXTENSION_FEATURES}
        halves = any(b.operand.dtype == "f16" and not b.operand.texture for b in bindings)
        if (
            halves
            or re.search(r"\b(f16|vec\dh|mat\dx\dh)\b", code)
            or "enable f16;" in self.directives
        ):
            requires.add("f16")
        if _SUBGROUPS.search(code) or "enable subgroups;" in self.directives:
            requires.add("subgroups")
        return frozenset(requires)


def assemble_all(variant: Variant, renderer: Renderer) -> tuple[Shader, ...]:
    """Every step's shader. Between them they must write every output."""
    try:
        shaders = tuple(assemble(variant, step, renderer) for step in variant.steps)
        written = {b.operand.source for shader in shaders for b in shader.bindings if b.writable}
        for name in variant.signature.spec.op.outputs:
            if name not in written:
                cause = f"nothing writes the output `{name}`"
                raise fail(shaders[-1].locate(0), cause, f"call store_{name}(index, value)")
    except BuildError as error:
        raise BuildError(*(replace(p, variant=variant.name) for p in error.problems)) from None
    return shaders
