"""One op of the model as an ES module: its rules as functions, and its variants as tables."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.emit.sharing import shared
from shaderloom.codegen.emit.spelling import BANNER, Definitions, Speller, indent, plain


class _Js(Speller):
    operators = Speller.operators | {"==": "===", "!=": "!=="}
    prefix = "r."

    def whole(self, number: int) -> str:
        return f"{number}n"

    def real(self, number: float) -> str:
        return repr(number) if math.isfinite(number) else json.dumps(number)

    def name(self, name: str) -> str:
        return "e._lead" if name == "..." else f"e.{name}"

    def word(self, word: str) -> str:
        return json.dumps(word)

    def device(self, field: str) -> str:
        return f"e.device.{field}"

    def listed(self, kind: str, items: str) -> str:
        return f"[{items}]"

    def closure(self, parameter: str, body: str) -> str:
        return f"({parameter}) => {body}"


_spell = _Js()


def _value(value: Any) -> str:
    """A value as the rules hold it."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, int) and not isinstance(value, bool):
        return _spell.whole(value)
    return _spell.real(value) if isinstance(value, float) else json.dumps(value)


def _object(fields: Mapping[str, str | None]) -> str:
    listed = ", ".join(f"{name}: {text}" for name, text in fields.items() if text is not None)
    return f"{{ {listed} }}" if listed else "{}"


def block(opening: str, items: Iterable[str], closing: str) -> str:
    lines = indent(f"{item}," for item in items)
    return f"{opening}\n{lines}{closing}" if lines else opening + closing


def _record(fields: Mapping[str, str | None]) -> str:
    return block("{", (f"{name}: {t}" for name, t in fields.items() if t is not None), "}")


class Tables:
    """`files` gives the name of an op's module, with `format`."""

    def __init__(self, op: model.OpInfo, library: model.Library, files: str) -> None:
        op = shared(op)
        self.op, self.library, self._files = op, library, files
        self.definitions, self.imports = Definitions(), set[str]()
        self.places: dict[str, dict[str, str]] = {}  # each variant's group function and place
        for group in op.score_groups:
            lines = [f"const scores = Array({len(group.variants)}).fill(-Infinity);"]
            function = self._function(
                "scores", "e", (), *lines, *_spell.scores(group.block), "return scores;"
            )
            for place, name in enumerate(group.variants):
                self.places[name] = {"scores": function, "place": str(place)}

    def module(self, head: Iterable[str]) -> str:
        """`head` must define `wgsl_NAME` for each step."""
        op = self.op
        table = _record(
            {
                "name": _value(op.name),
                "inputs": block("[", map(_input, op.inputs), "]"),
                "outputs": json.dumps([{"name": o.name, "dtype": o.dtype} for o in op.outputs]),
                "attrs": block("[", map(_attr, op.attrs), "]"),
                "prefer": op.prefer and _value(op.prefer),
                "view": op.view and _value(op.view),
                "convert": self._other(model.CONVERT) if self.library.converts() else None,
                "derive": self._derive(),
                "movement": self._rule("movement", op.movement.rule) if op.movement else None,
                "variants": block("[", map(self._variant, op.variants), "]"),
                "tuning": block("[", map(self._tuned, op.tuning), "]"),
            }
        )
        imports = [
            'import * as r from "../dispatch/rules.js";',
            *(
                f'import {{ _op as op_{name} }} from "./{self._files.format(name)}";'
                for name in sorted(self.imports)
            ),
        ]
        parts = ["\n".join(imports), *head, *self.definitions.texts()]
        return BANNER + "\n\n".join([*parts, f"export const _op = {table};"]) + "\n"

    def _other(self, name: str) -> str:
        """A function, since two modules may import each other."""
        if name == self.op.name:
            return "() => _op"
        self.imports.add(name)
        return f"() => op_{name}"

    def _function(self, stem: str, head: str, lets: model.Lets, *lines: str) -> str:
        return self.definitions.add(
            stem, "function ", f"({head}) {{\n{indent([*_spell.lets(lets), *lines])}}}"
        )

    def _rule(self, stem: str, rule: model.Rule) -> str:
        return self._function(stem, "e", rule.let, f"return {_spell(rule.value)};")

    def _table(self, stem: str, items: Iterable[str]) -> str | None:
        listed = block("[", items, "]")
        return None if listed == "[]" else self.definitions.add(stem, "const ", f" = {listed};")

    def _derive(self) -> str:
        lines = []
        for stage in self.op.derive:
            lines += [f"{_spell(name)} = {_spell(value)};" for name, value in stage.let]
            if stage.test is not None:
                shown = ", ".join(f"{name} = ${{r.text({_spell(name)})}}" for name in stage.show)
                message = _value(stage.message) + (f" + ` ({shown})`" if shown else "")
                lines.append(f"if ({_spell(('not', stage.test))}) return {message};")
        return self._function("derive", "e", (), *lines)

    def _variant(self, variant: model.VariantInfo) -> str:
        operands = [i.name for i in self.op.inputs] + [o.name for o in self.op.outputs]
        when = (f"[{_value(c.text)}, {self._rule('when', c.rule)}]" for c in variant.when)
        scratch = (
            _object({"name": _value(s.name), "dtype": _value(s.dtype), "shape": shape})
            for s in variant.scratch
            for shape in [self._rule("shape", s.shape)]
        )
        strided = (
            f"[{_value(each.operand)}, {_value(each.width)}, {self._rule('needs', each.needs)}]"
            for each in variant.strided
        )
        return _record(
            {
                "name": _value(variant.name),
                "key": _value(variant.key),
                "layout": _value(variant.layout),
                "dtypes": _object({name: _value(dtype) for name, dtype in variant.dtypes.items()}),
                "by_width": _value(variant.by_width) if variant.by_width else None,
                "layouts": _value(tuple(variant.layouts[name] for name in operands)),
                "features": _value(variant.requires) if variant.requires else None,
                "tuned_only": "true" if variant.tuned_only else None,
                "extension": "true" if variant.extension else None,
                "reads": None if variant.reads is None else _value(variant.reads),
                "when": self._table("conditions", when),
                "score": self._rule("score", variant.score),
                **self.places.get(variant.name, {}),
                "prepack": self._table("prepacks", map(self._prepack, variant.prepack)),
                "scratch": self._table("scratch", scratch),
                "faults": _value(variant.faults) if variant.faults else None,
                "strided": self._table("strided", strided),
                "repeat": self._repeat(variant.repeat) if variant.repeat else None,
                "stages": block("[", map(self._stage, variant.steps), "]"),
            }
        )

    def _repeat(self, repeat: model.Repeat) -> str:
        return f"[{repeat.first}, {repeat.end}, {self._rule('times', repeat.times)}]"

    def _tuned(self, entry: model.Tuned) -> str:
        fields = {
            "device": entry.device,
            "family": self.op.tuning_family(entry),
            "sizes": tuple(size for tensor in entry.tensors for size in tensor.shape),
            "default": entry.default,
            "variant": entry.variant,
            "workgroups": entry.workgroups,
        }
        return _object({name: _value(value) for name, value in fields.items()})

    def _prepack(self, prepack: model.Prepack) -> str:
        values = _object({name: _spell(value) for name, value in prepack.attrs})
        attrs = self._function("attrs", "e", prepack.let, f"return {values};")
        operand = _value(prepack.operand)
        return _object({"operand": operand, "op": self._other(prepack.op), "attrs": attrs})

    def _stage(self, step: model.StepInfo) -> str:
        slots = (_object({k: json.dumps(v) for k, v in vars(b).items()}) for b in step.bindings)
        shader = {
            "name": _value(step.name),
            "key": _value(step.key),
            "wgsl": f"wgsl_{step.name}",
            "slots": self._table("slots", slots) or "[]",
            "params_binding": str(step.params_binding),
            "params_bytes": str(step.params_bytes),
            "workgroup_bytes": str(step.workgroup_bytes),
        }
        return _record(
            {
                "shader": _record(shader),
                "raw": "true" if step.raw else None,
                "each": step.each and _value(step.each),
                "together": str(step.together) if step.together > 1 else None,
                "workgroup": self._rule("workgroup", step.workgroup),
                "launch": self._launch(step.launch),
            }
        )

    def _launch(self, launch: model.Launch) -> str:
        lines = [f"launch.grid = {_spell(launch.grid)};"]
        for p in launch.params:
            value = f'"{p.type}", {_spell(p.value)}'
            one = f"put({p.offsets[0]}, {value})"
            many = f"putList({list(p.offsets)}, {value}, {_spell(p.padded)})"
            lines.append(f"launch.{many if p.listed else one}; // {plain(p.name)}")
        lines += [
            f'launch.specialize({c.id}, "{c.type}", {_spell(c.value)}); // {plain(c.name)}'
            for c in launch.constants
        ]
        if launch.workgroup_bytes is not None:
            lines.append(f"launch.workgroup_bytes = {_spell(launch.workgroup_bytes)};")
        return self._function("launch", "e, launch", launch.let, *lines)


def _input(operand: model.InputInfo) -> str:
    fields = {name: _value(getattr(operand, name)) for name in ("name", "pattern", "dims", "dtype")}
    flags = ("lead", "optional", "variadic", "broadcast", "independent", "update", "internal")
    return _object(fields | {flag: "true" for flag in flags if getattr(operand, flag)})


def _attr(attr: model.AttrInfo) -> str:
    return _object(
        {
            "name": _value(attr.name),
            "type": _value(attr.type),
            "default": None if attr.default is None else _value(attr.default),
            "values": _value(attr.values) if attr.values else None,
            "internal": "true" if attr.internal else None,
        }
        | {
            name: json.dumps(value)
            for name in ("length", "max_length", "min", "max")
            if (value := getattr(attr, name)) is not None
        }
    )
