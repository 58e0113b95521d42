"""The model as ES modules: one for each op, with its rules, its WGSL and its types."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.sharing import shared
from shaderloom.codegen.emit.spelling import BANNER, Definitions, Speller, indent, plain, support
from shaderloom.codegen.files import MARK

_TYPES = {"f32": "number", "i32": "number", "u32": "number", "bool": "boolean"}
_PUBLIC = ("webgpu.js", "webgpu.d.ts", "types.d.ts")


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


def files(library: model.Library) -> dict[str, str]:
    texts = {
        name if name in _PUBLIC else f"dispatch/{name}": text
        for name, text in support("js").items()
    }
    texts["dispatch/formats.js"] = formats.js_module()
    texts["dispatch/formats.d.ts"] = formats.js_types()
    for op in library.ops:
        texts[f"ops/{op.name}.js"] = _Module(shared(op), library).text()
        texts[f"ops/{op.name}.d.ts"] = _declarations(op)
    index = "".join(f'export * as {op.name} from "./ops/{op.name}.js";\n' for op in library.ops)
    texts["index.js"] = BANNER + index
    texts["index.d.ts"] = f'{BANNER}export type * from "./types.js";\n{index}'
    package = {"description": f"{MARK}. Do not edit.", "private": True, "type": "module"}
    package |= {"main": "index.js", "types": "index.d.ts", "sideEffects": False}
    return texts | {"package.json": json.dumps(package, indent=2) + "\n"}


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


def _block(opening: str, items: Iterable[str], closing: str) -> str:
    lines = indent(f"{item}," for item in items)
    return f"{opening}\n{lines}{closing}" if lines else opening + closing


def _record(fields: Mapping[str, str | None]) -> str:
    return _block("{", (f"{name}: {t}" for name, t in fields.items() if t is not None), "}")


def _template(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("`", "\\`").replace("${", "\\${")
    return "`" + escaped.replace("\r", "\\r") + "`"


def _locals(lets: model.Lets) -> list[str]:
    return [f"const {_spell.local(name)} = {_spell(value)};" for name, value in lets]


def _scores(block: model.ScoreBlock) -> list[str]:
    lines = _locals(block.let)
    lines += [f"scores[{place}] = {_spell(score)};" for place, score in block.scores]
    for inner in block.blocks:
        lines.append(f"if ({_spell(inner.test)}) {{\n{indent(_scores(inner))}}}")
    return lines


class _Module:
    def __init__(self, op: model.OpInfo, library: model.Library) -> None:
        self.op, self.library = op, library
        self.definitions, self.imports = Definitions(), set[str]()
        self.places: dict[str, dict[str, str]] = {}  # each variant's group function and place
        for group in op.score_groups:
            lines = [f"const scores = Array({len(group.variants)}).fill(-Infinity);"]
            function = self._function(
                "scores", "e", (), *lines, *_scores(group.block), "return scores;"
            )
            for place, name in enumerate(group.variants):
                self.places[name] = {"scores": function, "place": str(place)}

    def text(self) -> str:
        op = self.op
        table = _record(
            {
                "name": _value(op.name),
                "inputs": _block("[", map(_input, op.inputs), "]"),
                "outputs": json.dumps([{"name": o.name, "dtype": o.dtype} for o in op.outputs]),
                "attrs": _block("[", map(_attr, op.attrs), "]"),
                "prefer": op.prefer and _value(op.prefer),
                "view": op.view and _value(op.view),
                "convert": self._other(model.CONVERT) if self.library.converts() else None,
                "derive": self._derive(),
                "variants": _block("[", map(self._variant, op.variants), "]"),
                "tuning": _block("[", map(self._tuned, op.tuning), "]"),
            }
        )
        head = [
            'import { makePlan } from "../dispatch/plans.js";',
            'import * as r from "../dispatch/rules.js";',
            *(f'import {{ _op as op_{n} }} from "./{n}.js";' for n in sorted(self.imports)),
        ]
        select = (
            "export function select(shapes, dtypes, attrs, device, options) {\n"
            "  return makePlan(_op, shapes, dtypes, attrs, device, options);\n}"
        )
        sources = [
            f"const wgsl_{step.name} = {_template(self.library.code[step.name].wgsl or '')};"
            for variant in op.variants
            for step in variant.steps
        ]
        parts = ["\n".join(head), select, *sources, *self.definitions.texts()]
        return BANNER + "\n\n".join([*parts, f"export const _op = {table};"]) + "\n"

    def _other(self, name: str) -> str:
        """A function, since two modules may import each other."""
        if name == self.op.name:
            return "() => _op"
        self.imports.add(name)
        return f"() => op_{name}"

    def _function(self, stem: str, head: str, lets: model.Lets, *lines: str) -> str:
        return self.definitions.add(
            stem, "function ", f"({head}) {{\n{indent([*_locals(lets), *lines])}}}"
        )

    def _rule(self, stem: str, rule: model.Rule) -> str:
        return self._function(stem, "e", rule.let, f"return {_spell(rule.value)};")

    def _table(self, stem: str, items: Iterable[str]) -> str | None:
        listed = _block("[", items, "]")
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
                "stages": _block("[", map(self._stage, variant.steps), "]"),
            }
        )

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
        return self._function("launch", "e, launch", launch.let, *lines)


def _input(operand: model.InputInfo) -> str:
    fields = {name: _value(getattr(operand, name)) for name in ("name", "pattern", "dims", "dtype")}
    flags = ("lead", "optional", "variadic", "broadcast", "independent", "update")
    return _object(fields | {flag: "true" for flag in flags if getattr(operand, flag)})


def _attr(attr: model.AttrInfo) -> str:
    return _object(
        {
            "name": _value(attr.name),
            "type": _value(attr.type),
            "default": None if attr.default is None else _value(attr.default),
            "values": _value(attr.values) if attr.values else None,
        }
        | {
            name: json.dumps(value)
            for name in ("length", "max_length", "min", "max")
            if (value := getattr(attr, name)) is not None
        }
    )


def _declarations(op: model.OpInfo) -> str:
    def field(name: str, optional: bool, kind: str, doc: str) -> str:
        comment = f"/** {plain(doc)} */\n" if plain(doc) else ""
        return f"{comment}{name}{'?' if optional else ''}: {kind};"

    shapes = [
        field(i.name, i.optional, "readonly Shape[]" if i.variadic else "Shape", i.summary)
        for i in op.inputs
    ]
    attrs = []
    for attr in op.attrs:
        kind = " | ".join(map(json.dumps, attr.values)) or _TYPES[attr.type]
        if attr.length or attr.max_length:
            kind += f" | readonly {kind}[]"
        default = "" if attr.default is None else f" Default: {json.dumps(attr.default)}."
        attrs.append(field(attr.name, attr.default is not None, kind, attr.doc + default))
    required = any(attr.default is None for attr in op.attrs)
    parameters = [
        "shapes: Shapes",
        "dtypes: PerInput<Shapes, Dtype>",
        "attrs: Attrs" if required else "attrs?: Attrs",
        "device?: Device",
        "options?: Options<Shapes>",
    ]
    names = "Device, Dtype, Options, PerInput, Plan, Refused, Shape"
    parts = [
        f'import type {{ {names} }} from "../types.js";',
        f"export interface Shapes {{\n{indent(shapes)}}}",
        f"export type Attrs = {{\n{indent(attrs or ['[name: string]: never;'])}}};",
        f"/** {plain(op.doc) or op.name} */\n"
        + _block("export function select(", parameters, "): Plan | Refused;"),
    ]
    return BANNER + "\n\n".join(parts) + "\n"
