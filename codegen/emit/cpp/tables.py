"""One op of the model as C++: its rules as functions, and its variants as constant tables."""

import math
from collections.abc import Iterable

from shaderloom.codegen import model
from shaderloom.codegen.emit.sharing import shared
from shaderloom.codegen.emit.spelling import Definitions, indent, plain
from shaderloom.codegen.expressions import FLOAT, INT
from shaderloom.runtime.formats import DTYPES

from .names import dtype, spell, string, type_of

_FLAGS = ("lead", "optional", "variadic", "broadcast", "independent", "update", "internal")


def namespace_of(op: str) -> str:
    return f"op_{op}"


def spirv_of(step: model.StepInfo) -> str:
    return f"spirv_{step.name}"


def tables(op: model.OpInfo, library: model.Library) -> str:
    return _Tables(shared(op), library).text()


def _braces(*fields: object) -> str:
    return "{" + ", ".join(spell(f) if isinstance(f, bool) else str(f) for f in fields) + "}"


class _Tables:
    def __init__(self, op: model.OpInfo, library: model.Library) -> None:
        self.op, self.library, self.definitions = op, library, Definitions()
        self.inputs = [operand.name for operand in op.inputs]
        self.places: dict[str, tuple[str, int]] = {}  # each variant's group function and place
        for group in op.score_groups:
            lines = [
                f"List<double> scores({len(group.variants)}, -kInfinity);",
                *spell.scores(group.block),
            ]
            function = self._function("scores", "List<double>", (), *lines, "return scores;")
            self.places |= {name: (function, place) for place, name in enumerate(group.variants)}

    def text(self) -> str:
        op = self.op
        outputs = (_braces(string(output.name), string(output.dtype)) for output in op.outputs)
        table = _braces(
            string(op.name),
            self._table("inputs", "Input", map(self._input, op.inputs)),
            self._table("outputs", "Output", outputs),
            self._table("settings", "Setting", map(self._setting, op.attrs)),
            f"Layout::{op.prefer}" if op.prefer else "{}",
            self.inputs.index(op.view) if op.view else -1,
            f"&{namespace_of(model.CONVERT)}::op" if self.library.converts() else "nullptr",
            "start<Env>",
            self._derive(),
            self._table("variants", "Variant", map(self._variant, op.variants)),
            self._table("tuning", "Tuned", map(self._tuned, op.tuning)),
            self._rule("movement", "Ints", op.movement.rule) if op.movement else "nullptr",
        )
        fields = [
            f"{type_of(kind)} {name}_{{}};" for name, kind in op.names.items() if name != "..."
        ]
        parts = [
            f"namespace {namespace_of(op.name)} {{\nnamespace {{",
            f"struct Env : Call {{\n{indent(fields)}}};",
            *self.definitions.texts(),
            "}  // namespace",
            f"const Op op = {table};",
            f"}}  // namespace {namespace_of(op.name)}",
        ]
        return "\n\n".join(parts)

    def _table(self, stem: str, kind: str, items: Iterable[str], *, short: bool = False) -> str:
        items = list(items)
        rows = ", ".join(items) if short else "\n" + indent(f"{item}," for item in items)
        return (
            self.definitions.add(stem, f"constexpr {kind} ", f"[] = {{{rows}}};") if items else "{}"
        )

    def _words(self, stem: str, words: Iterable[str]) -> str:
        return self._table(stem, "const char*", map(string, words), short=True)

    def _function(self, stem: str, result: str, lets: model.Lets, *lines: str) -> str:
        body = [
            "[[maybe_unused]] const Env& e = static_cast<const Env&>(call);",
            *spell.lets(lets),
            *lines,
        ]
        head = "const Call& call, Launch& launch" if stem == "launch" else "const Call& call"
        return self.definitions.add(stem, f"{result} ", f"({head}) {{\n{indent(body)}}}")

    def _rule(self, stem: str, result: str, rule: model.Rule) -> str:
        return self._function(stem, result, rule.let, f"return {spell(rule.value)};")

    def _input(self, operand: model.InputInfo) -> str:
        dims = (
            _braces(string(dim), -1) if isinstance(dim, str) else _braces("nullptr", size)
            for dim in operand.dims
            for size in [-1 if dim is None else dim]
        )
        flags = " | ".join(f"k{flag.title()}" for flag in _FLAGS if getattr(operand, flag))
        listed = self._table("dims", "Dim", dims, short=True)
        name, pattern = string(operand.name), string(operand.pattern)
        return _braces(name, pattern, listed, string(operand.dtype), flags or 0)

    def _setting(self, attr: model.AttrInfo) -> str:
        items = attr.default if isinstance(attr.default, tuple) else [attr.default]
        numbers = [spell.real(float(n)) for n in items if not isinstance(n, str | None)]
        return _braces(
            string(attr.name),
            string(attr.type),
            attr.default is None,
            self._table("numbers", "double", numbers, short=True),
            string(attr.default if isinstance(attr.default, str) else ""),
            self._words("words", attr.values),
            attr.length or 0,
            attr.max_length or 0,
            spell.real(-math.inf if attr.min is None else float(attr.min)),
            spell.real(math.inf if attr.max is None else float(attr.max)),
            attr.internal,
        )

    def _derive(self) -> str:
        op = self.op
        lines = ["Env& e = static_cast<Env&>(call);"]
        lines += [f"r::read(e.attrs[{i}], {spell(attr.name)});" for i, attr in enumerate(op.attrs)]
        for i, operand in enumerate(op.inputs):
            getter = "shapes" if operand.variadic else "shape"
            lines.append(f"{spell(operand.name)} = e.{getter}({i});")
            if operand.optional:
                lines.append(f"{spell(f'has_{operand.name}')} = e.has({i});")
        dims = dict.fromkeys(d for operand in op.inputs for d in operand.dims if isinstance(d, str))
        lines += [f"{spell(dim)} = e.dim({string(dim)});" for dim in dims]
        for stage in op.derive:
            lines += [f"{spell(name)} = {spell(value)};" for name, value in stage.let]
            if stage.test is not None:
                message = [f"Refusal({string(stage.message)})"]
                for i, name in enumerate(stage.show):
                    message += [f'"{", " if i else " ("}{name} = "', f"r::text({spell(name)})"]
                if stage.show:
                    message.append('")"')
                lines.append(f"if ({spell(('not', stage.test))}) return {' + '.join(message)};")
        if op.names.get("work") in (INT, FLOAT):
            lines.append(f"e.work = r::number_of({spell('work')});")
        lines += [f"e.outputs.push_back({spell(output.name)});" for output in op.outputs]
        body = indent([*lines, "return {};"])
        return self.definitions.add("derive", "Refusal ", f"(Call& call) {{\n{body}}}")

    def _variant(self, variant: model.VariantInfo) -> str:
        operands = [*self.inputs, *(output.name for output in self.op.outputs)]
        layouts = (f"Layout::{variant.layouts[name]}" for name in operands)
        dtypes = (
            _braces(
                string(name), string(own), DTYPES[own].nbytes if name in variant.by_width else 0
            )
            for name, own in variant.dtypes.items()
        )
        when = (_braces(string(c.text), self._rule("when", "bool", c.rule)) for c in variant.when)
        scratch = (
            _braces(string(s.name), dtype(s.dtype), self._rule("shape", "Ints", s.shape))
            for s in variant.scratch
        )
        strided = (
            _braces(string(each.operand), each.width, self._rule("needs", "Ints", each.needs))
            for each in variant.strided
        )
        features = self._words("features", variant.requires)
        return _braces(
            string(variant.name),
            f"0x{variant.key}u",
            f"Layout::{variant.layout}",
            self._table("dtypes", "Baked", dtypes, short=True),
            self._table("layouts", "Layout", layouts, short=True),
            features,
            variant.tuned_only,
            variant.extension,
            variant.reads is not None,
            self._words("reads", variant.reads or ()),
            self._table("conditions", "Condition", when),
            self._rule("score", "double", variant.score),
            *self.places.get(variant.name, ("nullptr", 0)),
            self._table("prepacks", "Packing", map(self._prepack, variant.prepack)),
            self._table("scratch", "Scratch", scratch),
            self._table("stages", "Stage", (self._stage(step, features) for step in variant.steps)),
            self._words("faults", variant.faults),
            self._table("strided", "Strided", strided),
            self._repeat(variant.repeat) if variant.repeat else "{}",
        )

    def _repeat(self, repeat: model.Repeat) -> str:
        return _braces(repeat.first, repeat.end, self._rule("times", "Int", repeat.times))

    def _tuned(self, entry: model.Tuned) -> str:
        sizes = (str(size) for tensor in entry.tensors for size in tensor.shape)
        sides = (str(side) for size in entry.workgroups for side in size or (0, 0, 0))
        names = [variant.name for variant in self.op.variants]
        return _braces(
            string(entry.device),
            string(self.op.tuning_family(entry) or ""),
            self._table("sizes", "std::int64_t", sizes, short=True),
            string(entry.default),
            names.index(entry.variant) if entry.variant else -1,
            self._table("sides", "std::int64_t", sides, short=True),
        )

    def _prepack(self, prepack: model.Prepack) -> str:
        values = (f"attr_of({string(name)}, {spell(value)})" for name, value in prepack.attrs)
        attrs = self._function("attrs", "List<Attr>", prepack.let, f"return {_braces(*values)};")
        return _braces(string(prepack.operand), f"&{namespace_of(prepack.op)}::op", attrs)

    def _stage(self, step: model.StepInfo, features: str) -> str:
        slots = (
            _braces(
                b.binding,
                string(b.operand),
                dtype(b.dtype),
                b.texture,
                b.writable,
                b.dimensions,
                b.item,
            )
            for b in step.bindings
        )
        shader = _braces(
            string(step.name),
            f"0x{step.key}u",
            spirv_of(step),
            string(step.vulkan),
            features,
            self._table("slots", "Slot", slots),
            step.params_binding,
            step.params_bytes,
            step.workgroup_bytes,
        )
        each = self.inputs.index(step.each) if step.each else -1
        workgroup = self._rule("workgroup", "Ints", step.workgroup)
        return _braces(shader, step.raw, each, step.together, workgroup, self._launch(step.launch))

    def _launch(self, launch: model.Launch) -> str:
        lines = [f"launch.grid = {spell(launch.grid)};"]
        for p in launch.params:
            one = f"put({p.offsets[0]}, {p.type}({spell(p.value)}))"
            many = f"put({_braces(*p.offsets)}, {p.type}, {spell(p.value)}, {spell(p.padded)})"
            lines.append(f"launch.{many if p.listed else one};  // {plain(p.name)}")
        lines += [
            f"launch.specialize({c.id}, {bits}({spell(c.value)}));  // {plain(c.name)}"
            for c in launch.constants
            for bits in ["flag" if c.type == "bool" else c.type]
        ]
        if launch.workgroup_bytes is not None:
            lines.append(f"launch.workgroup_bytes = {spell(launch.workgroup_bytes)};")
        return self._function("launch", "void", launch.let, *lines)
