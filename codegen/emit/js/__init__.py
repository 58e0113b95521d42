"""The model as ES modules: one for each op, with its rules, its WGSL and its types."""

import json

from shaderloom.codegen import model
from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.spelling import BANNER, indent, plain, support
from shaderloom.codegen.files import MARK

from .tables import Tables, block

_TYPES = {"f32": "number", "i32": "number", "u32": "number", "bool": "boolean"}
_PUBLIC = ("webgpu.js", "webgpu.d.ts", "types.d.ts")
_SELECT = """\
import { makePlan } from "../dispatch/plans.js";

export function select(shapes, dtypes, attrs, device, options) {
  return makePlan(_op, shapes, dtypes, attrs, device, options);
}"""


def files(library: model.Library) -> dict[str, str]:
    texts = {
        name if name in _PUBLIC else f"dispatch/{name}": text
        for name, text in support("js").items()
    }
    texts["dispatch/formats.js"] = formats.js_module()
    texts["dispatch/formats.d.ts"] = formats.js_types()
    for op in library.ops:
        texts[f"ops/{op.name}.js"] = _module(op, library)
        texts[f"ops/{op.name}.d.ts"] = _declarations(op)
    index = "".join(f'export * as {op.name} from "./ops/{op.name}.js";\n' for op in library.ops)
    texts["index.js"] = BANNER + index
    texts["index.d.ts"] = f'{BANNER}export type * from "./types.js";\n{index}'
    package = {"description": f"{MARK}. Do not edit.", "private": True, "type": "module"}
    package |= {"main": "index.js", "types": "index.d.ts", "sideEffects": False}
    return texts | {"package.json": json.dumps(package, indent=2) + "\n"}


def _module(op: model.OpInfo, library: model.Library) -> str:
    sources = [
        f"const wgsl_{step.name} = {_template(library.code[step.name].wgsl or '')};"
        for variant in op.variants
        for step in variant.steps
    ]
    return Tables(op, library, "{}.js").module([_SELECT, *sources])


def _template(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("`", "\\`").replace("${", "\\${")
    return "`" + escaped.replace("\r", "\\r") + "`"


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
        + block("export function select(", parameters, "): Plan | Refused;"),
    ]
    return BANNER + "\n\n".join(parts) + "\n"
