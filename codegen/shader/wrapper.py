"""An `element` or `run` template to its shader: the toolkit writes all that stands around it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.model import view_name
from shaderloom.codegen.spec import faults, programs
from shaderloom.codegen.spec.operands import Operand
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import Variant, VariantStep, workgroup_symbol
from shaderloom.codegen.wgsl import Editor, extensions, glsl_name

from . import accessors, atomics, entry_point, params, walks
from .params import Param
from .source import Binding, Shader, Source, header, vulkan_version
from .template_text import TemplateText

ELEMENT_THREADS = 256
LEAST_THREADS = 128  # in a workgroup, on any device

#: A call whose name starts so is meant for the toolkit, and gets its advice if it is misspelt.
_OFFERED_PREFIXES = (
    "load_",
    "load2_",
    "load4_",
    "load8_",
    "load16_",
    "store_",
    "store2_",
    "store4_",
    "store8_",
    "fault_",
)
_EXTENSION_FEATURES = {
    "GL_KHR_cooperative_matrix": "cooperative_matrix",
    "GL_NV_cooperative_matrix2": "cooperative_matrix2",
    "GL_EXT_shader_explicit_arithmetic_types_float16": "f16",
}


def wrap_template(variant: Variant, step: VariantStep, path: Path, text: TemplateText) -> Shader:
    return _Wrapper(variant, step, path, text).shader()


@cache
def _prelude() -> dict[str, str]:
    """The functions that any template may call, by name. A blank line parts each from the next."""
    functions = {}
    for part in Path(__file__).with_name("prelude.wgsl").read_text("utf-8").split("\n\n"):
        editor = Editor(part)
        functions[editor.at(editor.next(0, "fn") + 1)] = f"{part.strip()}\n"
    return functions


@cache
def _accessors(operand: Operand, shares_words: bool) -> dict[str, str | accessors.Refusal]:
    if operand.atomic:
        return atomics.functions(operand)
    return accessors.functions(operand, shares_words)


class _Uses(NamedTuple):
    """What a piece of the toolkit's own WGSL reads."""

    names: set[str]
    params: set[str]
    features: set[str]


@lru_cache(4096)  # most shaders share these pieces
def _uses(text: str) -> _Uses:
    editor = Editor(text)
    return _Uses(editor.names(), set(params.uses(editor).values()), extensions.used(editor))


class _Wrapper:
    def __init__(self, variant: Variant, step: VariantStep, path: Path, text: TemplateText) -> None:
        names = text.names | {f"store_{step.model.writes}"}
        operands = {name: atomics.as_used(each, names) for name, each in step.operands.items()}
        step = replace(step, operands=operands)
        self.variant, self.step, self.path, self.text = variant, step, path, text
        self.at = partial(variant.place, *step.keys)
        # naga reads no constants that are set later, so such a shader has none.
        self.by_naga = step.model.wgsl and text.language == "glsl"

    def shader(self) -> Shader:
        step, text = self.step, self.text
        form = entry_point.find_form(text)
        target = self._target() if form.function == "element" else None
        scope, workgroup, flexible, grid = self._launch(target)
        sizes = (
            [f"workgroup_{side}" for side in "xyz"]
            if flexible
            else [str(s.value) for s in workgroup]
        )
        main = entry_point.main(form, target, sizes)
        support, words = self._support(main)
        bindings, declarations = self._bindings(words)

        read = self._params([*support, main])
        later = self._fixed(read, "specialize_later")
        fixed = self._fixed(read, "specialize") | later
        uniform = tuple(p for name, p in read.items() if name in later or name not in fixed)
        struct, packing = params.layout(uniform)
        constants = dict(enumerate(fixed.values(), params.FIRST_CONSTANT))
        if flexible:
            declarations += [f"@id({n}) override {size}: u32 = 1;" for n, size in enumerate(sizes)]
        declarations += [
            f"@id({number}) override fixed_{param.name}: {param.type} = 1;"
            for number, param in constants.items()
        ]
        declarations += map(params.fixed_or_read, later.values())
        spellings = {name: f"fixed_{name}" for name in fixed} | {n: f"later_{n}()" for n in later}

        def spelt(piece: str) -> str:
            if all(params.is_plain(read[name], fixed) for name in _uses(piece).params - {"grid"}):
                return piece
            return params.rewrite(Editor(piece), read, spellings)

        requires = self._requires([*support, main], bindings)
        heading = header(self.path, step.name)
        enables = [f"enable {name};" for name in extensions.NAMES if name in requires]
        if text.language == "wgsl":
            enables += text.directives
            foreign, body = None, params.rewrite(text.editor, read, spellings)
        else:
            foreign = form.function, params.rewrite(text.editor, read, spellings, glsl_name)
            body = form.stub(target)
            if text.carried:
                enables += text.carried.directives
                body = params.rewrite(text.carried.editor, read, spellings) + body
        blocks = [heading, "".join(f"{line}\n" for line in dict.fromkeys(enables)), struct]
        blocks += ["".join(f"{line}\n" for line in declarations), "\n".join(map(spelt, support))]
        preamble = "".join(f"{block}\n" for block in blocks if block)
        source = Source(
            name=step.name,
            header=heading,
            wgsl=f"{preamble}{body}\n{spelt(main)}",
            vulkan=vulkan_version(requires),
            foreign=foreign,
            extensions=tuple(text.extensions),
            by_naga=self.by_naga,
            integer_dot="dot_product" in requires,
            uninitialized=frozenset(text.uninitialized),
        )
        return Shader(
            source=source,
            step=step,
            scope=scope,
            locate=text.locate,
            bindings=bindings,
            params=uniform,
            packing=packing,
            constants=tuple(constants.values()),
            constant_ids=tuple(constants),
            later=tuple(number for number, param in constants.items() if param.name in later),
            workgroup=workgroup,
            flexible=flexible,
            any_size=flexible and bool(target),
            grid=grid,
            requires=requires,
            body_line=preamble.count("\n"),
        )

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

    def _support(self, main: str) -> tuple[list[str], set[str]]:
        """The accessors, helpers and enum constants that are used, and every word in sight."""
        offered: dict[str, str | accessors.Refusal] = {**_prelude(), **accessors.ALIASES}
        offered |= faults.functions(self.variant.model)
        for name, attr in self.variant.signature.spec.op.attrs.items():
            offered |= {
                f"{name}_{v}": f"const {name}_{v} = {i}u;\n" for i, v in enumerate(attr.values)
            }
        words = self.text.names | _uses(main).names
        for operand in self.step.operands.values():
            functions = _accessors(operand, accessors.is_atomic(operand, words))
            if clash := offered.keys() & functions.keys():
                cause = f"two things would be called `{min(clash)}`"
                raise fail(self.step.scope.symbol(operand.name).place, cause, "rename the operand")
            offered |= functions
        own = self.text.defined
        problems, queue = [], sorted(words - own)
        for word in queue:
            place = partial(self.text.place_of, word)
            if isinstance(found := offered.get(word), str):
                fresh = _uses(found).names - words
                words |= fresh
                queue += sorted(fresh)
            elif found:
                problems.append(Problem(place(), found.cause, found.fix))
            elif word.startswith(atomics.PREFIXES) and (refusal := self._not_atomic(word)):
                problems.append(Problem(place(), refusal.cause, refusal.fix))
            elif word.startswith(_OFFERED_PREFIXES) and self.text.calls(word):
                problems.append(
                    Problem(place(), f"there is no `{word}`", self._nearest(word, offered))
                )
        if problems:
            raise BuildError(*problems)
        used = words - own
        return [str(text) for name, text in offered.items() if name in used], words

    def _not_atomic(self, word: str) -> accessors.Refusal | None:
        """Why there is no such accessor, if the word is called and names one of the operands."""
        found = (atomics.refusals(operand).get(word) for operand in self.step.operands.values())
        return next(filter(None, found), None) if self.text.calls(word) else None

    def _nearest(self, accessor: str, offered: Iterable[str]) -> str:
        """One letter is no misspelling of another, so `load_x` is told the operands."""
        name = accessor.partition("_")[2].removesuffix("_at")
        if len(name) == 1 and name not in self.step.operands:
            return f"the operands are {', '.join(self.step.operands)}"
        return suggest(accessor, offered)

    def _bindings(self, words: set[str]) -> tuple[tuple[Binding, ...], list[str]]:
        bindings: list[Binding] = []
        lines = ["@group(0) @binding(0) var<uniform> params: Params;"]
        foreign = words - self.text.defined
        for operand in self.step.operands.values():
            if operand.atomic and atomics.binding(operand) in words:
                bindings.append(Binding(len(lines), operand, True))
                lines.append(f"@group(0) @binding({len(lines)}) {atomics.declaration(operand)}")
            names = [name for name in accessors.bindings(operand) if name in foreign]
            stores = {f"store{w}_{operand.name}{at}" for w in ("", 2, 4) for at in ("", "_at")}
            raw = not self.text.names.isdisjoint(names)
            if operand.role == "scratch":  # a buffer that is known to be read-only loads faster
                raw = any(self.text.may_write(name) for name in names)
            writable = operand.role != "input" and (bool(stores & words) or raw)
            if writable and len(names) > 1:
                cause = (
                    f"`{operand.name}` is written, so it has one binding, not {' and '.join(names)}"
                )
                fix = "use only its scalar accessors, or only its vector ones"
                store = min(stores & self.text.names, default=names[0])
                raise fail(self.text.place_of(store), cause, fix)
            if operand.strided:
                self._check_placed(operand, names)
            for name in names:
                width = accessors.bindings(operand)[name]
                bindings.append(Binding(len(lines), operand, writable, width))
                atomic = accessors.is_atomic(operand, words)
                declared = accessors.declaration(operand, name, writable, atomic)
                lines.append(f"@group(0) @binding({len(lines)}) {declared}")
        return tuple(bindings), lines

    def _check_placed(self, operand: Operand, bound: list[str]) -> None:
        """A template that indexes a strided operand's binding must ask where the elements are."""
        raw = [name for name in bound if name in self.text.names]
        places = {f"place{width}_{operand.name}" for width in ("", 2, 4, 8, 16)}
        if raw and places.isdisjoint(self.text.names):
            cause = f"`{operand.name}` is strided, and `{raw[0]}` is indexed as if it were dense"
            fix = f"use its accessors, or pass each offset through place_{operand.name}"
            raise fail(self.text.place_of(raw[0]), cause, fix)

    def _params(self, pieces: list[str]) -> dict[str, Param]:
        read, problems = {}, list[Problem]()
        names = set(params.uses(self.text.editor).values())
        if self.text.carried:
            names.update(params.uses(self.text.carried.editor).values())
        for name in sorted(names.union(*(_uses(piece).params for piece in pieces)) - {"grid"}):
            place = partial(self.text.place_of, "params", ".", name)
            try:
                read[name] = params.resolve(name, self.step, place)
            except BuildError as error:
                problems += error.problems
        if problems:
            raise BuildError(*problems)
        # Wide fields first, so that little is lost to alignment.
        return dict(sorted(read.items(), key=lambda item: not item[1].length))

    def _fixed(self, read: dict[str, Param], field: str) -> dict[str, Param]:
        specialized = [*getattr(self.step.model, field), *getattr(self.variant.model, field)]
        for name in specialized:
            if params.resolve(name, self.step, partial(self.at, field)).length:
                raise fail(self.at(field), f"`{name}` is a list", "name its items in `params`")
        if field == "specialize":
            operands = self.step.operands.values()
            specialized += [f"{view_name(each.name)}_runs" for each in operands if each.strided]
            specialized += programs.specialized(self.variant.signature.spec)
        names = () if self.by_naga else specialized
        return {name: read[name] for name in names if name in read}

    def _requires(self, pieces: list[str], bindings: tuple[Binding, ...]) -> frozenset[str]:
        """The features that must be known before compiling. The SPIR-V tells the rest."""
        requires = {*self.variant.model.requires, *self.text.features}
        requires.update(*(_uses(piece).features for piece in pieces))
        requires |= {
            _EXTENSION_FEATURES[e] for e in self.text.extensions if e in _EXTENSION_FEATURES
        }
        buffers = [b.operand.element for b in bindings if not b.operand.texture]
        requires |= {element.feature for element in buffers if element.feature}
        return frozenset(requires)
