"""A signature to its variants: one for each combination of a kernel's axes, with rules compiled."""

import ast
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr

from . import faults, programs, schema, strided
from .atomic import accumulate
from .axes import check_values, is_excluded, label
from .cost_names import KernelCosts
from .formats import constant
from .operands import KernelOperands, Operand, described
from .own_steps import OwnStep, OwnSteps
from .scopes import Scope, Symbol
from .signatures import Signature, collecting
from .specs import Spec

MAX_VARIANTS = 20_000
MAX_NAME = 160
MAX_TOGETHER = 64


@dataclass(frozen=True)
class VariantStep:
    name: str
    model: schema.StepSpec
    keys: tuple[str, ...]  # where the spec has it
    scope: Scope
    operands: dict[str, Operand]
    workgroup: tuple[Expr, ...] | None
    each: str | None
    sizes: tuple[tuple[int, ...], ...]  # other workgroups that it is right for
    wgsl: str | None = None  # its template, if the toolkit writes that
    together: int = 1  # the items of `each` in one dispatch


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
    steps: tuple[VariantStep, ...]
    views: tuple[strided.Needs, ...] = ()
    repeat: tuple[range, Expr] | None = None  # the places of some steps, and how often they run
    in_words: tuple[str, ...] = ()  # the bool operands that its shaders see as 32-bit words

    @property
    def bool_buffers(self) -> list[str]:
        """The operands that `in_words` can have."""
        inputs, model = self.signature.spec.op.inputs, self.model
        return [
            name
            for name, operand in self.operands.items()
            if operand.dtype == "bool" and operand.element.packed
            if not (name in inputs and inputs[name].variadic)
            if name not in (*model.prepack, *model.atomic)
        ]

    @property
    def model(self) -> schema.KernelSpec:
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


def expand(
    signature: Signature, problems: list[Problem], only: Collection[str] | None = None
) -> list[Variant]:
    """All of an op's variants, or `only` those of some names."""
    variants: list[Variant] = []
    for name in signature.spec.kernels:
        with collecting(problems):
            variants += _Expander(signature, name).variants(problems, only)
    return variants


def expand_one(
    signature: Signature, kernel: str, axes: dict[str, Any], in_words: Collection[str] = ()
) -> Variant | None:
    """The variant for some axis values, which need not be the kernel's own."""
    expander, problems = _Expander(signature, kernel), list[Problem]()
    variant = expander.variant(name := expander.name_of(axes), axes, problems, in_words)
    if problems:
        raise BuildError(*(replace(problem, variant=name) for problem in problems))
    return variant


def with_words(variant: Variant, operands: Collection[str]) -> Variant:
    """The same variant, whose shaders see these operands as 32-bit words."""
    stated = {axis: value for axis, value in variant.axes.items() if axis in variant.model.axes}
    found = expand_one(variant.signature, variant.kernel, stated, operands)
    assert found
    return found


class _Expander:
    """Makes the variants of one kernel."""

    def __init__(self, signature: Signature, name: str) -> None:
        self.signature, self.name = signature, name
        self.op, self.model = signature.spec.op, faults.kernel_of(signature.spec, name)
        self.at = partial(signature.spec.document.place, "kernels", name)
        self.costs = KernelCosts(signature, name)
        self.operands = KernelOperands(signature.spec, name)

    def variants(self, problems: list[Problem], only: Collection[str] | None) -> Iterator[Variant]:
        self._check_fields()
        made = failed = 0
        for values in itertools.product(*self.model.axes.values()):
            axes = dict(zip(self.model.axes, values, strict=True))
            name = self.name_of(axes)
            if only is not None and name not in only:
                continue
            found: list[Problem] = []
            variant = None
            with collecting(found):
                variant = self.variant(name, axes, found)
            if found:
                failed += 1
                problems += [replace(problem, variant=name) for problem in found]
            elif variant:
                made += 1
                yield variant
        if not made and not failed and only is None:
            cause = f"`exclude` and `when` leave kernel `{self.name}` no variant"
            raise fail(self.at("exclude"), cause, "loosen them, or remove the kernel")

    @cached_property
    def _optional_dtypes(self) -> list[str]:
        """The dtype names that only optional inputs have."""
        inputs = self.op.inputs.values()
        others = {"dtype", *schema.DTYPES, *self.op.attrs}
        others |= {each.dtype for each in inputs if not each.optional}
        return [each.dtype for each in inputs if each.dtype not in others]

    def name_of(self, axes: dict[str, Any]) -> str:
        """The dtype of an optional input shows only where it is not the kernel's own."""
        labels = [
            label(axis, value)
            for axis, value in axes.items()
            if axis not in self._optional_dtypes or value != axes.get("dtype")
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
        misplaced = model.model_fields_set & (
            set(schema.StepSpec.model_fields) - {"params", "specialize", "specialize_later", "tune"}
        )
        if model.steps and misplaced:
            field = min(misplaced)
            raise fail(self.at(field), f"with `steps`, `{field}` belongs in each step")
        if model.steps and "workgroup" in model.tune:
            raise fail(self.at("tune"), "with `steps`, each step tunes its own `workgroup`")
        check_values(model, self.at)

    @cached_property
    def _repeated(self) -> list[str]:
        """The names of the steps that `repeat` runs."""
        if self.model.repeat is None:
            return []
        steps = self.model.steps or {"": self.model}
        names, named = list(steps), self.model.repeat.steps or list(steps)
        for name in named:
            if name not in steps:
                raise fail(self.at("repeat"), f"no step `{name}`", suggest(name, names))
            if steps[name].each is not None:
                raise fail(
                    self.at("repeat"), "a step with `for` cannot be repeated", "leave it out"
                )
        if names[names.index(named[0]) :][: len(named)] != named:
            cause = "the steps that are repeated must be neighbours, in their own order"
            raise fail(self.at("repeat"), cause, f"the order is {', '.join(names)}")
        return named

    def variant(
        self,
        name: str,
        axes: dict[str, Any],
        problems: list[Problem],
        in_words: Collection[str] = (),
    ) -> Variant | None:
        if len(name) > MAX_NAME:
            cause = f"a variant's name is over the limit of {MAX_NAME} characters"
            raise fail(self.at("axes"), cause, "give long mappings a short `name`")
        axes = axes | {
            k: v for k, v in (("dtype", "f32"), ("layout", "row_major")) if k not in axes
        }
        axes |= {each: axes["dtype"] for each in self._optional_dtypes if each not in axes}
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
        if is_excluded(self.model, axes, scope, self.at):
            return None
        operands = strided.mark(self.op, self.model, self.operands.define(scope, axes), self.at)
        for key in self.model.strided:
            if key not in self.op.inputs or not self.op.inputs[key].variadic:
                strided.define(self.model, operands[key], scope, self.at)
        programs.define_params(self.signature.spec, scope)
        self.costs.define(scope, axes)
        repeated = self._repeated
        looping = self.model.each is not None or "" in repeated
        for key, param in () if looping else self.model.params.items():
            scope.define(key, self.at("params", key), param)

        added = OwnSteps()
        for key in in_words:
            added.show_as_words(operands[key], scope, self.at())
        for key, initial in self.model.atomic.items():
            accumulate(added, key, initial, self.op, operands, scope, self.at("atomic", key))
        when += [(text, scope.compile(text, self.at("atomic"), x.BOOL)) for text in added.when]

        for index, whole in enumerate(self.model.when):
            for text in x.conjuncts(whole):
                with collecting(problems):
                    test = scope.compile(text, self.at("when", index), x.BOOL)
                    if test.static and not test.value:
                        return None
                    if not test.static:
                        when.append((text, test))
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
                steps.append(self._step(name, key, step, scope, operands | added.seen))
        repeat = None
        if self.model.repeat:
            start = len(added.first) + list(self.model.steps or [""]).index(repeated[0])
            with collecting(problems):
                times = scope.compile(self.model.repeat.times, self.at("repeat"), x.INT)
                repeat = range(start, start + len(repeated)), times
        operands |= added.scratch
        first, last = (
            [self._own_step(name, own, scope, operands) for own in each]
            for each in (added.first, added.last)
        )
        return Variant(
            name=name,
            signature=self.signature,
            kernel=self.name,
            axes=axes,
            scope=scope,
            operands=operands,
            when=tuple(when),
            score=score,
            prepack=prepack,
            steps=(*first, *steps, *last),
            views=tuple(strided.needs_of(self.model, operands, scope, self.at)),
            repeat=repeat,
            in_words=tuple(in_words),
        )

    def _own_step(
        self, variant: str, own: OwnStep, scope: Scope, operands: dict[str, Operand]
    ) -> VariantStep:
        step = self._step(variant, own.key, own.model, scope, operands)
        return replace(step, keys=("kernels", self.name, own.cause), wgsl=own.wgsl)

    def _step(
        self,
        variant: str,
        key: str,
        model: schema.StepSpec,
        outer: Scope,
        operands: dict[str, Operand],
    ) -> VariantStep:
        keys: tuple[str, ...] = ("steps", key) if key else ()
        at, scope, each, together = partial(self.at, *keys), Scope(outer), None, 1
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
            scope.add(Symbol("index", at("for"), x.named("index", x.INT), local=True))
            names = [item]
            if model.together is not None:
                together = _together(model.together, outer, at("together"))
                names = [f"{item}{number}" for number in range(together)]
                batch = scope.compile(f"{each}[index:index + {together}]", at("for"))
                scope.add(scope.derived(item, at("for"), batch))
            for number, name in enumerate(names):
                visible[name] = replace(operands[each], name=name, item=number)
                place = f"min(index + {number}, len({each}) - 1)" if number else "index"
                chosen = scope.derived(
                    name, at("for"), scope.compile(f"{each}[{place}]", at("for"))
                )
                scope.add(described(chosen, visible[name]))
                strided.define(self.model, visible[name], scope, self.at, item=True)
        elif model.together is not None:
            raise fail(at("together"), "`together` counts the items of a loop", "add `for`")
        if repeated := key in self._repeated:
            scope.add(Symbol("index", self.at("repeat"), x.named("index", x.INT), local=True))
        if key or each or repeated:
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
        return VariantStep(
            name=name,
            model=model,
            keys=keys,
            scope=scope,
            operands=visible,
            workgroup=workgroup,
            each=each,
            together=together,
            sizes=others,
        )


def _together(text: str, scope: Scope, place: Place) -> int:
    count = scope.compile(text, place, x.INT)
    if not count.static or not 1 <= count.value <= MAX_TOGETHER:
        cause = f"`together` is a number from 1 to {MAX_TOGETHER} that is known at build time"
        raise fail(place, cause, "make it an axis")
    return int(count.value)


def _other_workgroups(
    model: schema.StepSpec, inner: bool, place: Place
) -> tuple[tuple[int, ...], ...]:
    if inner and model.tune.keys() - {"workgroup"}:
        raise fail(place, "a step tunes only its `workgroup`", "move axes to the kernel's `tune`")
    sizes = [size if isinstance(size, list) else [size] for size in model.tune.get("workgroup", ())]
    for size in sizes:
        if not 1 <= len(size) <= 3 or not all(type(n) is int and 1 <= n <= 1024 for n in size):
            fix = "list sizes from 1 to 1024, as in `workgroup: [64, 128, [16, 16]]`"
            raise fail(place, f"{size} is not the size of a workgroup", fix)
    return tuple((*size, 1, 1)[:3] for size in sizes)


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
