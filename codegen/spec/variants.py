"""A signature to its variants: one for each combination of a kernel's axes, with rules compiled."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.runtime import formats

from . import faults, schema
from .cost_names import KernelCosts
from .formats import ALL_WIDTHS, GROUPS, constant, expand_groups
from .scopes import Scope, Symbol
from .signatures import Signature, collecting, has_lead, shaped
from .specs import Spec

MAX_VARIANTS = 20_000
MAX_NAME = 160


@dataclass(frozen=True)
class Operand:
    """A tensor as one variant sees it."""

    name: str
    dtype: str
    layout: str
    role: str  # input, update, output or scratch
    source: str  # its name in the op; a loop's item has another in the shader
    broadcast: bool = False
    bits: bool = False  # it stands for any dtype of its width

    @property
    def element(self) -> formats.Dtype:
        """The record of its dtype."""
        record = formats.DTYPES[self.dtype]
        return record.as_bits if self.bits else record

    @property
    def arrangement(self) -> formats.Layout:
        """The record of its layout."""
        return formats.LAYOUTS[self.layout]

    @property
    def texture(self) -> bool:
        return self.arrangement.texture


@dataclass(frozen=True)
class Step:
    name: str
    model: schema.Step
    keys: tuple[str, ...]  # where the spec has it
    scope: Scope
    operands: dict[str, Operand]
    workgroup: tuple[Expr, ...] | None
    each: str | None
    sizes: tuple[tuple[int, ...], ...]  # other workgroups that it is right for


@dataclass(frozen=True)
class Variant:
    name: str
    signature: Signature
    kernel: str
    axes: dict[str, Any]
    scope: Scope
    operands: dict[str, Operand]
    when: tuple[tuple[str, Expr], ...]
    score: Expr
    prepack: dict[str, tuple[str, dict[str, Expr]]]
    steps: tuple[Step, ...]

    @property
    def model(self) -> schema.Kernel:
        return faults.kernel_of(self.signature.spec, self.kernel)

    @property
    def by_width(self) -> tuple[str, ...]:
        """The dtype names for which it serves every dtype that is as wide as its own."""
        op = self.signature.spec.op
        models = (op.inputs | op.outputs).items()
        return tuple(dict.fromkeys(m.dtype for name, m in models if self.operands[name].bits))

    @property
    def names(self) -> list[str]:
        """Its own, and its shaders'."""
        return list(dict.fromkeys([self.name, *(step.name for step in self.steps)]))

    def place(self, *keys: str | int) -> Place:
        return self.signature.spec.document.place(*keys)


def expand(signature: Signature, problems: list[Problem]) -> list[Variant]:
    variants: list[Variant] = []
    for name in signature.spec.kernels:
        with collecting(problems):
            variants += _Kernel(signature, name).variants(problems)
    return variants


def expand_one(signature: Signature, kernel: str, axes: dict[str, Any]) -> Variant | None:
    """The variant for some axis values, which need not be the kernel's own."""
    expander, problems = _Kernel(signature, kernel), list[Problem]()
    variant = expander._variant(name := expander.name_of(axes), axes, problems)
    if problems:
        raise BuildError(*(replace(problem, variant=name) for problem in problems))
    return variant


def label(axis: str, value: Any) -> str:
    """An axis value as it shows in a variant's name."""
    if isinstance(value, dict):
        return label(axis, value["name"] if "name" in value else list(value.values()))
    if isinstance(value, list):
        return "x".join(label(axis, item) for item in value)
    if isinstance(value, bool):
        return axis if value else f"no{axis}"
    return re.sub(r"[^A-Za-z0-9_]+", "_", str(value).replace("-", "m").replace(".", "p"))


class _Kernel:
    def __init__(self, signature: Signature, name: str) -> None:
        self.signature, self.name = signature, name
        self.op, self.model = signature.spec.op, faults.kernel_of(signature.spec, name)
        self.at = partial(signature.spec.document.place, "kernels", name)
        self.costs = KernelCosts(signature, name, label)

    def variants(self, problems: list[Problem]) -> Iterator[Variant]:
        self._check_fields()
        made = failed = 0
        for values in itertools.product(*self.model.axes.values()):
            axes = dict(zip(self.model.axes, values, strict=True))
            name = self.name_of(axes)
            found: list[Problem] = []
            variant = None
            with collecting(found):
                variant = self._variant(name, axes, found)
            if found:
                failed += 1
                problems += [replace(problem, variant=name) for problem in found]
            elif variant:
                made += 1
                yield variant
        if not made and not failed:
            cause = f"`exclude` and `when` leave kernel `{self.name}` no variant"
            raise fail(self.at("exclude"), cause, "loosen them, or remove the kernel")

    def name_of(self, axes: dict[str, Any]) -> str:
        """The dtype of an optional input shows only where it is not the kernel's own."""
        inputs = self.op.inputs.values()
        optional = {i.dtype for i in inputs if i.optional} - {"dtype", *self.op.attrs}
        optional -= {i.dtype for i in inputs if not i.optional}
        labels = [
            label(axis, value)
            for axis, value in axes.items()
            if axis not in optional or value != axes.get("dtype")
        ]
        return "_".join([self.op.op, self.name, *labels])

    def _check_fields(self) -> None:
        faults.check_name_is_free(self.signature.spec, self.name)
        model = self.model
        operands = [*self.op.inputs, *self.op.outputs]
        for field, known in (("layouts", operands), ("prepack", list(self.op.inputs))):
            for name in getattr(model, field):
                if name not in known:
                    raise fail(self.at(field, name), f"no operand `{name}`", suggest(name, known))
        misplaced = model.model_fields_set & (set(schema.Step.model_fields) - {"params", "tune"})
        if model.steps and misplaced:
            field = min(misplaced)
            raise fail(self.at(field), f"with `steps`, `{field}` belongs in each step")
        if model.steps and "workgroup" in model.tune:
            raise fail(self.at("tune"), "with `steps`, each step tunes its own `workgroup`")
        for axis, values in model.axes.items():
            for index, value in enumerate(values):
                items = list(value.values()) if isinstance(value, dict) else [value]
                flat = [i for item in items for i in (item if isinstance(item, list) else [item])]
                if not all(isinstance(item, schema.Scalar) for item in flat):
                    cause = "an axis value is a number, bool or word, or a list or mapping of them"
                    raise fail(self.at("axes", axis, index), cause)
                if any(isinstance(item, float) and not math.isfinite(item) for item in flat):
                    raise fail(self.at("axes", axis, index), "an axis value must be finite")

    def _variant(self, name: str, axes: dict[str, Any], problems: list[Problem]) -> Variant | None:
        if len(name) > MAX_NAME:
            cause = f"a variant's name is over the limit of {MAX_NAME} characters"
            raise fail(self.at("axes"), cause, "give long mappings a short `name`")
        axes = axes | {
            k: v for k, v in (("dtype", "f32"), ("layout", "row_major")) if k not in axes
        }
        scope = Scope(self.signature.scope)
        when: list[tuple[str, Expr]] = []
        for axis, value in axes.items():
            place = self.at("axes", axis)
            baked = axis in self.op.attrs
            if baked:
                text = f"{axis} == {value!r}"
                when.append((text, self.signature.scope.compile(text, place)))
            symbol = Symbol(axis, place, constant(value), local=True)
            if baked:
                attr = self.signature.scope.symbol(axis)
                symbol = replace(attr, use=replace(symbol.use, choices=attr.use.choices))
            scope.add(symbol, shadow=baked)
        if self._excluded(axes, scope):
            return None
        operands = self._operands(axes, scope)
        self.costs.define(scope, axes)
        looping = self.model.each is not None
        for key, param in () if looping else self.model.params.items():
            scope.define(key, self.at("params", key), param)

        for index, whole in enumerate(self.model.when):
            for text in x.conjuncts(whole):
                with collecting(problems):
                    test = scope.compile(text, self.at("when", index), x.BOOL)
                    if test.static and not test.value:
                        return None
                    when += [] if test.static else [(text, test)]
        score, prepack, steps = x.constant(0), {}, []
        with collecting(problems):
            score = scope.compile(self.model.score, self.at("score"), x.FLOAT)
        for key in (*self.model.scratch, *(() if looping else self.model.params)):
            with collecting(problems):
                scope.symbol(key)
        for operand, how in self.model.prepack.items():
            place = self.at("prepack", operand)
            prepack[operand] = (how.op, {k: scope.compile(v, place) for k, v in how.attrs.items()})
        for key, step in (self.model.steps or {"": self.model}).items():
            with collecting(problems):
                steps.append(self._step(name, key, step, scope, operands))
        return Variant(
            name, self.signature, self.name, axes, scope, operands, tuple(when), score, prepack,
            tuple(steps),
        )  # fmt: skip

    def _excluded(self, axes: dict[str, Any], scope: Scope) -> bool:
        for index, rule in enumerate(self.model.exclude):
            place = self.at("exclude", index)
            if isinstance(rule, dict):
                if all([self._matches(axes, *item, place) for item in rule.items()]):  # noqa: C419
                    return True
                continue
            test = scope.compile(str(rule), place, x.BOOL)
            if not test.static:
                raise fail(place, "`exclude` reads axes only", "put rules about shapes in `when`")
            if test.value:
                return True
        return False

    def _matches(self, axes: dict[str, Any], axis: str, wanted: Any, place: Place) -> bool:
        if axis not in axes:
            raise fail(place, f"there is no axis `{axis}`", suggest(axis, axes))

        def match(value: Any, pattern: Any) -> bool:
            if isinstance(value, dict) and isinstance(pattern, dict):
                return pattern.items() <= value.items()
            if isinstance(pattern, list) and value != pattern:
                return any(match(value, item) for item in pattern)
            return bool(value == pattern)

        if isinstance(wanted, str) and wanted in GROUPS:
            wanted = [wanted]
        return match(axes[axis], expand_groups(wanted) if isinstance(wanted, list) else wanted)

    def _operands(self, axes: dict[str, Any], scope: Scope) -> dict[str, Operand]:
        operands = {}
        for name, model in (self.op.inputs | self.op.outputs).items():
            dtype = self._resolve(model.dtype, axes, schema.DTYPES, "dtype")
            stated = self.model.layouts.get(name, model.layout)
            layout = self._resolve(stated, axes, schema.LAYOUTS, "layout")
            fixed_rank = not any(dim.startswith("...") for dim in model.shape)
            if fixed_rank and len(model.shape) < formats.LAYOUTS[layout].min_rank:
                layout = "row_major"
            role, broadcast = "output", False
            if isinstance(model, schema.Input):
                role = "update" if model.update else "input"
                broadcast = has_lead(model) and not (model.variadic or model.independent)
            if name in self.model.prepack and name not in self.model.layouts:
                layout = "row_major"
            operands[name] = operand = Operand(name, dtype, layout, role, name, broadcast)
            symbol = scope.symbol(name)
            if symbol.use.type == x.OPERAND:
                scope.add(_described(symbol, operand), shadow=True)
        for name, scratch in self.model.scratch.items():
            dtype = self._resolve(scratch.dtype, axes, schema.DTYPES, "dtype")
            operands[name] = operand = Operand(name, dtype, "row_major", "scratch", name)
            place = self.at("scratch", name)
            make = partial(shaped, scope, name, scratch.shape, place)
            scope.defer(name, place, partial(lambda m, o: _described(m(), o), make, operand))
        for name in self._by_width(axes, operands):
            operands[name] = replace(operands[name], bits=True)
        return operands

    def _by_width(self, axes: dict[str, Any], operands: dict[str, Operand]) -> Iterator[str]:
        """The operands that stand for any dtype of their width. A texture has its own format."""
        models = self.op.inputs | self.op.outputs | self.model.scratch
        for axis in self.model.by_width:
            if axis in self.op.attrs:
                cause = f"`{ALL_WIDTHS}` cannot be on `{axis}`, which bakes in an attr"
                raise fail(self.at("axes", axis), cause, "use `all_dtypes`")
            names = [name for name, model in models.items() if model.dtype == axis]
            if axes[axis] in GROUPS[ALL_WIDTHS] and not any(operands[n].texture for n in names):
                yield from names

    def _resolve(self, word: str, axes: dict[str, Any], known: tuple[str, ...], what: str) -> str:
        """A dtype or layout, given outright or as the name of an axis."""
        if word in known:
            return word
        if word not in axes:
            cause = f"`{word}` is neither a {what} nor an axis of kernel `{self.name}`"
            raise fail(self.at("axes"), cause, suggest(word, [*known, *self.model.axes]))
        if axes[word] not in known:
            cause = f"`{axes[word]}` is not a {what}"
            raise fail(self.at("axes", word), cause, suggest(str(axes[word]), known))
        return str(axes[word])

    def _step(
        self, variant: str, key: str, model: schema.Step, outer: Scope, operands: dict[str, Operand]
    ) -> Step:
        keys: tuple[str, ...] = ("steps", key) if key else ()
        at, scope, each = partial(self.at, *keys), Scope(outer), None
        if model.template is None:
            raise fail(at(), "`template` is missing", "add `template: NAME.wgsl.j2`")
        variadic = [name for name, operand in self.op.inputs.items() if operand.variadic]
        visible = {name: operand for name, operand in operands.items() if name not in variadic}
        if model.each is not None:
            loop = re.fullmatch(r"([A-Za-z]\w*) +in +(\w+)", model.each, re.ASCII)
            if not loop or loop[2] not in variadic:
                raise fail(at("for"), "write `for: ITEM in INPUT`, over a variadic input")
            item, each = loop.groups()
            if problem := schema.name_problem(item):
                raise fail(at("for"), problem)
            visible[item] = replace(operands[each], name=item)
            scope.add(Symbol("index", at("for"), x.named("index", x.INT), local=True))
            chosen = scope.derived(item, at("for"), scope.compile(f"{each}[index]", at("for")))
            scope.add(_described(chosen, visible[item]))
        if key or each:
            for name, param in model.params.items():
                scope.define(name, at("params", name), param)
            for name in model.params:
                scope.symbol(name)
        workgroup = None
        if model.workgroup:
            sizes = (*model.workgroup, "1", "1")[:3]
            workgroup = tuple(outer.compile(size, at("workgroup"), x.INT) for size in sizes)
            if any(size.static and not 1 <= size.value <= 1024 for size in workgroup):
                raise fail(at("workgroup"), "each side of a workgroup is from 1 to 1024")
        name = f"{variant}_{key}" if key else variant
        others = _other_workgroups(model, bool(key), at("tune"))
        keys = ("kernels", self.name, *keys)
        return Step(name, model, keys, scope, visible, workgroup, each, others)


def _other_workgroups(model: schema.Step, inner: bool, place: Place) -> tuple[tuple[int, ...], ...]:
    if inner and model.tune.keys() - {"workgroup"}:
        raise fail(place, "a step tunes only its `workgroup`", "move axes to the kernel's `tune`")
    sizes = [size if isinstance(size, list) else [size] for size in model.tune.get("workgroup", ())]
    for size in sizes:
        if not 1 <= len(size) <= 3 or not all(type(n) is int and 1 <= n <= 1024 for n in size):
            fix = "list sizes from 1 to 1024, as in `workgroup: [64, 128, [16, 16]]`"
            raise fail(place, f"{size} is not the size of a workgroup", fix)
    return tuple((*size, 1, 1)[:3] for size in sizes)


def _described(symbol: Symbol, operand: Operand) -> Symbol:
    """Give an operand the members that depend on the variant."""
    shape = Expr(symbol.use.node, x.INTS)
    vectors = x.call("ceil_div", x.INT, x.call("prod", x.INT, shape), x.constant(4))
    if operand.texture:
        vectors = x.call("prod", x.INT, x.call("texels", x.INTS, shape, x.constant(operand.layout)))
    members = {
        "dtype": replace(constant(operand.dtype), choices=schema.DTYPES),
        "layout": replace(constant(operand.layout), choices=schema.LAYOUTS),
        "vectors": vectors,
    }
    return replace(symbol, use=replace(symbol.use, members={**symbol.use.members, **members}))


def check_count(specs: Iterable[Spec]) -> None:
    """Refuse a library that is too large, before any of it is expanded."""
    total = 0
    for spec in specs:
        for name, kernel in spec.kernels.items():
            total += math.prod(map(len, kernel.axes.values()))
            if total > MAX_VARIANTS:
                count = total if total < 10**18 else "countless"
                cause = f"the axes make {count} combinations, and the limit is {MAX_VARIANTS}"
                place = spec.document.place("kernels", name, "axes")
                raise fail(place, cause, "tie values together in one axis of mappings")


def check_names(variants: list[Variant], taken: Iterable[str]) -> None:
    """Each shader becomes a file, also where the file system ignores case."""
    seen = {name.lower() for name in taken}
    problems = []
    for variant in variants:
        for name in variant.names:
            if name.lower() in seen:
                place = variant.place("kernels", variant.kernel, "axes")
                fix = "remove the repeated value, rename the kernel, or give mappings a `name`"
                problems.append(Problem(place, f"two variants are called `{name}`", fix))
            seen.add(name.lower())
    if problems:
        raise BuildError(*problems)


def workgroup_symbol(sizes: tuple[Expr, ...], flexible: bool) -> Symbol:
    """`workgroup.x` and its kin, for a grid to read."""
    if flexible:
        chosen = ast.Name("workgroup")
        sizes = tuple(Expr(ast.Subscript(chosen, ast.Constant(i)), x.INT) for i in range(3))
    use = x.named("workgroup", "mapping", members=dict(zip("xyz", sizes, strict=True)))
    return Symbol("workgroup", None, use, local=True)
