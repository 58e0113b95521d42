"""The model as a package's registry: a Python module for each op, with its rules as functions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.emit.sharing import shared
from shaderloom.codegen.emit.spelling import Definitions
from shaderloom.codegen.files import MARK, shown

from . import costs
from .spelling import Speller, literal, local, tuple_of
from .views import with_views

IMPORT = "from shaderloom.runtime import registry_v1 as r"


def banner(sources: Iterable[str] = ()) -> str:
    origin = ", ".join(map(shown, sources))
    return f"# {MARK}{f' from {origin}' if origin else ''}. Do not edit.\n"


def index_module(
    ops: Sequence[str],
    extends: Sequence[str],
    costed: Sequence[str],
    *,
    patterns: Sequence[model.Pattern],
    chain: str | None,
    bundled: bool,
    without_spirv: Sequence[str],
    prefers_wgpu: bool,
) -> str:
    fields = [
        "package=__name__.rpartition('.')[0]",
        "folder=__path__[0]",
        f"format={model.FORMAT}",
        _block("ops=(", map(repr, ops), ")"),
        *_listed("extends", map(repr, extends)),
        *_listed("costed", map(repr, costed)),
        *_listed("without_spirv", map(repr, without_spirv)),
        *_listed("patterns", map(_pattern, patterns)),
        *_keywords(bundled=bundled, prefers_wgpu=prefers_wgpu, chain=chain),
    ]
    library = _block("LIBRARY = r.Library(", fields, ")")
    return f'{banner()}"""The ops that have a module here."""\n\n{IMPORT}\n\n{library}\n'


def op_module(op: model.OpInfo, *, variants_only: bool = False) -> str:
    """An extension, or a candidate of tuning, has `variants_only`: its `OP` is elsewhere."""
    module = _Module(shared(with_views(costs.with_usual_costs(op))))
    tables = [] if variants_only else [module.signature()]
    tables.append(module.variants())
    if costs.usual(op):
        tables.append(module.device_costs())
    head = f'{banner(op.spec_files)}"""The registry of `{op.name}`."""\n\n{IMPORT}'
    return "\n\n\n".join([head, *module.functions.texts(), "\n\n".join(tables)]) + "\n"


def costs_module(op: model.OpInfo) -> str:
    """An op's scores again, as functions of its costs. Only a device with its own loads them."""
    module = _Module(shared(costs.with_variable_costs(op)))
    table = module.cost_model()
    doc = f'"""The scores of `{op.name}`, for a device that has costs of its own."""'
    head = f"{banner(op.spec_files)}{doc}\n\n{IMPORT}"
    return "\n\n\n".join([head, *module.functions.texts(), table]) + "\n"


def _block(opening: str, items: Iterable[str], closing: str) -> str:
    lines = [f"    {line}" for item in items for line in f"{item},".split("\n")]
    return "\n".join([opening, *lines, closing]) if lines else opening + closing


def _listed(name: str, items: Iterable[str]) -> list[str]:
    """A keyword argument with an item to a line, or none if there are no items."""
    items = list(items)
    return [_block(f"{name}=(", items, ")")] if items else []


def _keywords(**fields: Any) -> list[str]:
    """Keyword arguments for the fields that are not None, False or empty."""
    given = {k: v for k, v in fields.items() if v is not False and v not in (None, (), "")}
    return [f"{name}={literal(value)}" for name, value in given.items()]


def _call(kind: str, *arguments: Any, **fields: Any) -> str:
    return f"r.{kind}({', '.join([*map(literal, arguments), *_keywords(**fields)])})"


def _pattern(pattern: model.Pattern) -> str:
    calls = (_call("PatternCall", *vars(call).values()) for call in pattern.calls)
    fields = [repr(pattern.op), _block("(", calls, ")"), literal(pattern.fixed)]
    return _block("r.Pattern(", fields, ")")


def _input(operand: model.InputInfo) -> str:
    return _call(
        "Input",
        operand.name,
        operand.pattern,
        operand.dims,
        lead=operand.lead,
        dtype=None if operand.dtype == "dtype" else operand.dtype,
        optional=operand.optional,
        variadic=operand.variadic,
        broadcast=operand.broadcast,
        update=operand.update,
        independent=operand.independent,
    )


def _attr(attr: model.AttrInfo) -> str:
    return _call(
        "Attr",
        attr.name,
        attr.type,
        attr.default,
        values=attr.values,
        length=attr.length,
        max_length=attr.max_length,
        min=attr.min,
        max=attr.max,
    )


def _binding(binding: model.Binding) -> str:
    return _call(
        "Binding",
        binding.binding,
        binding.operand,
        binding.dtype,
        texture=binding.texture,
        writable=binding.writable,
        item=binding.item or None,
    )


def _program(program: model.Program) -> str:
    opcodes = (
        _call("Opcode", each.op, each.words, each.codes, scalars=each.scalars, own=each.own)
        for each in program.opcodes
    )
    fields = [
        *_keywords(**vars(program) | {"opcodes": None}),
        *_listed("opcodes", opcodes),
    ]
    return _block("program=r.Program(", fields, ")")


class _Module:
    def __init__(self, op: model.OpInfo) -> None:
        self.op, self.spell, self.functions = op, Speller(op.names), Definitions()

    def _function(self, stem: str, head: str, lines: Iterable[str]) -> str:
        body = "\n".join(lines).replace("\n", "\n    ")
        return self.functions.add(f"_{stem}", "def ", f"{head}:\n    {body}")

    def _assignments(self, let: model.Lets) -> list[str]:
        return [f"{local(name)} = {self.spell(value)}" for name, value in let]

    def _rule(self, stem: str, rule: model.Rule, returns: str, convert: str = "") -> str:
        """`convert` is for a type checker, to which every name of `e` is of any type."""
        result = self.spell(rule.value)
        lines = self._assignments(rule.let)
        lines.append(f"return {convert}({result})" if convert else f"return {result}")
        return self._function(stem, f"(e: r.Env) -> {returns}", lines)

    def signature(self) -> str:
        op = self.op
        fields = [
            f"name={op.name!r}",
            _block("inputs=(", map(_input, op.inputs), ")"),
            f"outputs={tuple((output.name, output.dtype) for output in op.outputs)!r}",
            _block("attrs=(", map(_attr, op.attrs), ")"),
            f"derive={self._derive()}",
            *_keywords(prefer=op.prefer, view=op.view, elementwise=op.elementwise),
            *_keywords(on_images=op.on_images),
            *_listed("fuse", (_call("Fuse", **vars(rule)) for rule in op.fuse)),
        ]
        if (movement := op.movement) and movement.axis is not None:
            fields.append(
                f"joins={self._rule('joins', model.Rule((), movement.axis), 'int', 'int')}"
            )
        elif movement:
            result = f"return {self.spell(movement.offset)}, {self.spell(movement.strides)}"
            head = "(e: r.Env) -> tuple[int, r.Shape]"
            fields.append(f"moves={self._function('moves', head, [result])}")
        if op.program:
            fields.append(_program(op.program))
        return _block("OP = r.Op(", fields, ")")

    def _derive(self) -> str:
        lines = []
        for stage in self.op.derive:
            lines += [f"{self.spell(name)} = {self.spell(value)}" for name, value in stage.let]
            if stage.test is not None:
                values = "".join(f", {name}=e.{name}" for name in stage.show)
                lines.append(f"if {self.spell(('not', stage.test))}:")
                lines.append(f"    raise r.refusal({stage.message!r}{values})")
        return self._function("derive", "(e: r.Env) -> None", lines or ["pass"])

    def _score_groups(self, arguments: str) -> dict[str, tuple[str, int]]:
        """For each variant that is in a group, the group's function and its place there."""
        places = {}
        for group in self.op.score_groups:
            lines = [f"scores = [-r.inf] * {len(group.variants)}", *self._scores(group.block)]
            head = f"({arguments}) -> list[float]"
            function = self._function("scores", head, [*lines, "return scores"])
            for place, name in enumerate(group.variants):
                places[name] = (function, place)
        return places

    def variants(self) -> str:
        groups = self._score_groups("e: r.Env").items()
        places = {name: f"scores={function}, place={place}" for name, (function, place) in groups}
        entries = (self._variant(variant, places.get(variant.name)) for variant in self.op.variants)
        return _block("VARIANTS: tuple[r.Variant, ...] = (", entries, ")")

    def device_costs(self) -> str:
        rows = [
            f"({self._rule('device', model.Rule((), test), 'bool', 'bool')}, {literal(values)})"
            for test, values in costs.by_device(self.op)
        ]
        return _block("DEVICE_COSTS: r.DeviceCosts = (", rows, ")")

    def cost_model(self) -> str:
        arguments = "_costs: r.Costs, e: r.Env"
        groups, estimates = self._score_groups(arguments), []
        for variant in self.op.variants:
            lines = self._assignments(variant.score.let)
            lines.append(f"return float({self.spell(variant.score.value)})")
            fields = [self._function(f"{variant.kernel}_score", f"({arguments}) -> float", lines)]
            if variant.name in groups:
                fields.append(f"scores={groups[variant.name][0]}")
            if own := variant.costs:
                fields += _keywords(entry=own.entry, key=own.key, fixed=own.fixed)
            estimates.append(f"{variant.name!r}: r.Estimate({', '.join(fields)})")
        usual = costs.usual(self.op)
        fields = [
            _block("terms=(", map(repr, usual), ")"),
            f"usual={literal(tuple(usual.values()))}",
            _block("estimates={", estimates, "}"),
        ]
        return _block("MODEL = r.CostModel(", fields, ")")

    def _scores(self, block: model.ScoreBlock) -> Iterator[str]:
        yield from self._assignments(block.let)
        for place, score in block.scores:
            yield f"scores[{place}] = {self.spell(score)}"
        for inner in block.blocks:
            yield f"if {self.spell(inner.test)}:"
            yield from (f"    {line}" for line in self._scores(inner))

    def _variant(self, variant: model.VariantInfo, place: str | None) -> str:
        kernel = variant.kernel
        when = (
            f"({test.text!r}, {self._rule(f'{kernel}_when', test.rule, 'bool', 'bool')})"
            for test in variant.when
        )
        fields = [
            f"name={variant.name!r}",
            f"key=0x{variant.key.upper()}",
            f"kernel={kernel!r}",
            f"axes={variant.axes!r}",
            f"layouts={variant.layouts!r}",
            *_keywords(requires=variant.requires, faults=variant.faults, by_width=variant.by_width),
            *_keywords(runs_program=variant.runs_program),
            *_listed("when", when),
            *_listed("prepack", map(self._prepack, variant.prepack)),
            *_listed("scratch", (self._scratch(kernel, item) for item in variant.scratch)),
            *_listed("strided", map(self._strided, variant.strided)),
        ]
        if variant.score.value != ("real", "0.0"):
            fields.append(f"score={self._rule(f'{kernel}_score', variant.score, 'float', 'float')}")
        if place:
            fields.append(place)
        if variant.reads is not None:
            fields.append(f"reads={variant.reads!r}")
        if repeat := variant.repeat:
            times = self._rule(f"{kernel}_times", repeat.times, "int", "int")
            fields.append(f"repeat=r.Repeat({repeat.first}, {repeat.end}, {times})")
        if variant.basis:
            fields.append(f"basis=0x{variant.basis.upper()}")
        fields.append(_block("steps=(", (self._step(kernel, step) for step in variant.steps), ")"))
        return _block("r.Variant(", fields, ")")

    def _strided(self, strided: model.Strided) -> str:
        needs = self._rule("needs", strided.needs, "r.Shape")
        return f"r.Strided({strided.operand!r}, {strided.width}, {needs})"

    def _scratch(self, kernel: str, scratch: model.Scratch) -> str:
        shape = self._rule(f"{kernel}_{scratch.name}", scratch.shape, "r.Shape", "tuple")
        return f"({scratch.name!r}, {scratch.dtype!r}, {shape})"

    def _prepack(self, prepack: model.Prepack) -> str:
        if not prepack.attrs:
            return _call("Prepack", prepack.operand, prepack.op)
        values = ", ".join(f"{name!r}: {self.spell(value)}" for name, value in prepack.attrs)
        lines = [*self._assignments(prepack.let), f"return {{{values}}}"]
        attrs = self._function(prepack.op, "(e: r.Env) -> dict[str, object]", lines)
        return f"r.Prepack({prepack.operand!r}, {prepack.op!r}, {attrs})"

    def _step(self, kernel: str, step: model.StepInfo) -> str:
        # The runtime sets the workgroup's own constants.
        constants = step.launch.constants[3:] if step.flexible else step.launch.constants
        options = _keywords(
            flexible=step.flexible,
            constants=tuple((constant.id, constant.type) for constant in constants),
            each=step.each,
            together=step.together if step.together > 1 else None,
            workgroup_bytes=step.workgroup_bytes or None,
            sized_by_call=step.sized_by_call,
            any_size=step.any_size,
            raw=step.raw,
            params_binding=step.params_binding or None,
            sizes=step.sizes,
            free_sides=step.free_sides,
            bounds_checks=step.bounds_checks,
            later=step.later,
        )
        workgroup = self._rule("workgroup", step.workgroup, "r.Extent")
        launch = self._launch(kernel, step.launch, constants)
        fields = [
            f"name={step.name!r}",
            f"key=0x{step.key.upper()}",
            _block("bindings=(", map(_binding, step.bindings), ")"),
            f"params={step.packing!r}",
            ", ".join([f"workgroup={workgroup}", f"launch={launch}", *options]),
        ]
        if not step.wgsl:
            fields.append("wgsl=False")
        return _block("r.Step(", fields, ")")

    def _launch(
        self, kernel: str, launch: model.Launch, constants: Sequence[model.ConstantInfo]
    ) -> str:
        parts = [self.spell(launch.grid), tuple_of(map(self._param, launch.params))]
        if constants:
            parts.append(tuple_of(self.spell(constant.value) for constant in constants))
        if launch.workgroup_bytes is not None:
            parts.append(f"workgroup_bytes={self.spell(launch.workgroup_bytes)}")
        lines = [*self._assignments(launch.let), _block("return r.Launch(", parts, ")")]
        head = "(e: r.Env, index: int, workgroup: r.Extent) -> r.Launch"
        return self._function(f"{kernel}_launch", head, lines)

    def _param(self, param: model.Param) -> str:
        if param.padded:
            return f"*r.padded({self.spell(param.value)}, {len(param.offsets)})"
        return f"*{self.spell.above(param.value)}" if param.listed else self.spell(param.value)
