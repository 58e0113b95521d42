"""An `element` or `run` template to its shader, in a frame that the toolkit writes."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.spec import faults
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import Operand, Step, Variant, workgroup_symbol
from shaderloom.codegen.wgsl import glsl_name

from . import accessors, entry_point, params, walks, zeroing
from .params import Param
from .raw.text import blank_comments
from .source import Binding, Shader, Source, header, vulkan_version

ELEMENT_THREADS = 256
LEAST_THREADS = 128  # in a workgroup, on any device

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


def frame(
    variant: Variant,
    step: Step,
    path: Path,
    language: str,
    body: str,
    locate: Callable[[int], Place],
) -> Shader:
    return _Frame(variant, step, path, language, body, locate).finish()


@cache
def _prelude() -> dict[str, str]:
    text = Path(__file__).with_name("prelude.wgsl").read_text("utf-8")
    return {
        re.findall(r"^fn (\w+)", part, re.M)[0]: f"{part.strip()}\n" for part in text.split("\n\n")
    }


_accessors = cache(accessors.functions)


class _Frame:
    def __init__(
        self,
        variant: Variant,
        step: Step,
        path: Path,
        language: str,
        body: str,
        locate: Callable[[int], Place],
    ) -> None:
        self.variant, self.step = variant, step
        self.path, self.language, self.locate = path, language, locate
        self.at = partial(variant.place, *step.keys)
        # naga reads no constants that are set later, so such a shader has none.
        self.by_naga = step.model.wgsl and language == "glsl"
        self.directives = _DIRECTIVE[self.language].findall(body)
        self.body = _DIRECTIVE[self.language].sub("", body)
        self.code = blank_comments(self.body)

    def _place_of(self, pattern: str) -> Place:
        found = re.search(pattern, self.code)
        return self.locate(self.code.count("\n", 0, found.start()) + 1 if found else 0)

    def finish(self) -> Shader:
        step = self.step
        try:
            form = entry_point.find_form(self.code, self.language)
        except entry_point.FormError as error:
            line = 0 if error.offset is None else self.code.count("\n", 0, error.offset) + 1
            raise fail(self.locate(line), error.cause, error.fix) from None
        target = self._target() if form.function == "element" else None
        scope, workgroup, flexible, grid = self._launch(target)
        sizes = (
            [f"workgroup_{side}" for side in "xyz"]
            if flexible
            else [str(s.value) for s in workgroup]
        )
        zeros = zeroing.Zeroing(self.body, (), frozenset())
        if self.language == "wgsl":
            zeros = zeroing.spell_out(self.body, entry_point.threads(sizes))
        main = entry_point.main(form, target, sizes, zeros.lines)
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
        heading = header(self.path, step.name)
        enables = [f"enable {name};" for name in ("f16", "subgroups") if name in requires]
        foreign, extensions, body = None, self._extensions(), spell(zeros.body)
        if self.language == "wgsl":
            enables += self.directives
        else:
            foreign = (form.function, spell(self.body, rename=glsl_name))
            body = form.stub(target)
        blocks = [heading, "".join(f"{line}\n" for line in dict.fromkeys(enables)), struct]
        blocks += ["".join(f"{line}\n" for line in declarations), spell(support)]
        frame = "".join(f"{block}\n" for block in blocks if block)
        vulkan = vulkan_version(requires)
        wgsl = f"{frame}{body}\n{spell(main)}"
        source = Source(
            step.name, heading, wgsl, foreign, extensions, vulkan, by_naga=self.by_naga,
            settled=zeros.settled,
        )  # fmt: skip
        return Shader(
            source, step, scope, bindings, uniform, packing, tuple(fixed.values()), workgroup,
            flexible, grid, requires, frame.count("\n"), self.locate,
            constant_ids=tuple(ids[len(ids) - len(fixed) :]), any_size=flexible and bool(target),
        )  # fmt: skip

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
            count = f"{target.name}.{'vectors' if walks.by_vector(target) else 'size'}"
            texts = [f"ceil_div({count}, workgroup.x * workgroup.y * workgroup.z)"]
        if not workgroup:
            most = f"min({ELEMENT_THREADS}, device.max_workgroup_threads)"
            sizes = (str(LEAST_THREADS) if self.by_naga else most, "1", "1")
            workgroup = tuple(self.step.scope.compile(size, self.at(), x.INT) for size in sizes)
        flexible = bool(self.step.sizes) or not all(size.static for size in workgroup)
        if flexible and self.by_naga:
            cause = "naga needs a workgroup size that is known at build time"
            raise fail(self.at("workgroup"), cause, "make it an axis")
        flexible |= target is not None and not self.by_naga
        scope = Scope(self.step.scope)
        scope.add(workgroup_symbol(workgroup, flexible))
        grid = tuple(scope.compile(text, self.at("grid"), x.INT) for text in (*texts, "1", "1")[:3])
        return scope, workgroup, flexible, grid

    def _support(self, main: str) -> tuple[str, set[str]]:
        """The accessors, helpers and enum constants that are used, and every word in sight."""
        offered: dict[str, str | accessors.Refusal] = {**_prelude(), **accessors.ALIASES}
        offered |= faults.functions(self.variant.model)
        for name, attr in self.variant.signature.spec.op.attrs.items():
            offered |= {
                f"{name}_{v}": f"const {name}_{v} = {i}u;\n" for i, v in enumerate(attr.values)
            }
        words = set(_WORD.findall(self.code + main))
        for operand in self.step.operands.values():
            functions = _accessors(operand, accessors.is_atomic(operand, words))
            if clash := offered.keys() & functions.keys():
                cause = f"two things would be called `{min(clash)}`"
                raise fail(self.step.scope.symbol(operand.name).place, cause, "rename the operand")
            offered |= functions
        own = set(_DEFINED[self.language].findall(self.code))
        problems, queue = [], sorted(words - own)
        for word in queue:
            place = partial(self._place_of, rf"\b{word}\b")
            if isinstance(found := offered.get(word), str):
                fresh = set(_WORD.findall(blank_comments(found))) - words
                words |= fresh
                queue += sorted(fresh)
            elif found:
                problems.append(Problem(place(), found.cause, found.fix))
            elif re.match(r"(load\d?|store\d?|fault)_", word) and re.search(
                rf"\b{word}\s*\(", self.code
            ):
                problems.append(
                    Problem(place(), f"there is no `{word}`", self._nearest(word, offered))
                )
        if problems:
            raise BuildError(*problems)
        used = words - own
        return "\n".join(str(text) for name, text in offered.items() if name in used), words

    def _nearest(self, accessor: str, offered: Iterable[str]) -> str:
        """One letter is no misspelling of another, so `load_x` is told the operands."""
        name = accessor.partition("_")[2].removesuffix("_at")
        if len(name) == 1 and name not in self.step.operands:
            return f"the operands are {', '.join(self.step.operands)}"
        return suggest(accessor, offered)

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
                atomic = accessors.is_atomic(operand, words)
                declared = accessors.declaration(operand, name, writable, atomic)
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
        names = () if self.by_naga else self.step.model.specialize
        return {name: read[name] for name in names if name in read}

    def _extensions(self) -> tuple[str, ...]:
        named = (re.match(r"#extension +(\w+)", line) for line in self.directives)
        return tuple(match[1] for match in named if match)

    def _requires(self, code: str, bindings: tuple[Binding, ...]) -> frozenset[str]:
        requires: set[str] = set(self.variant.model.requires)
        requires |= {_EXTENSION_FEATURES[e] for e in self._extensions() if e in _EXTENSION_FEATURES}
        buffers = [b.operand.element for b in bindings if not b.operand.texture]
        requires |= {element.feature for element in buffers if element.feature}
        if re.search(r"\b(f16|vec\dh|mat\dx\dh)\b", code) or "enable f16;" in self.directives:
            requires.add("f16")
        if _SUBGROUPS.search(code) or "enable subgroups;" in self.directives:
            requires.add("subgroups")
        return frozenset(requires)
