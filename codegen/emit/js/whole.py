"""A whole model as one ES module, with its types."""

import json

from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.compiled import Compiled
from shaderloom.codegen.emit.spelling import BANNER, support
from shaderloom.codegen.emit.translation import JS
from shaderloom.codegen.wgsl.pieces import pieces

from .compacting import compact
from .declarations import arrays_module, declarations
from .linking import link
from .tables import Tables


def files(compiled: Compiled, name: str) -> dict[str, str]:
    texts = modules(compiled)
    # Bundlers know this form, and take the file along.
    url = f"new URL({json.dumps(f'./{name}.safetensors')}, import.meta.url)"
    texts["location.js"] = f"export const weightsUrl = () => {url};\n"
    texts["arrays.js"] = arrays_module()
    return {
        f"{name}.js": BANNER + link(texts, "model.js"),
        f"{name}.d.ts": f"{texts['model.d.ts']}\n{declarations(compiled.methods)}",
    }


def modules(compiled: Compiled) -> dict[str, str]:
    library, texts = compiled.library, support("js") | support("js", "models")
    places: dict[str, int] = {}
    for op in library.ops:
        tables = Tables(op, library, "op_{}.js")
        sources = [
            f"const wgsl_{step.name} = wgsl({[places.setdefault(p, len(places)) for p in own]});"
            for variant in op.variants
            for step in variant.steps
            for own in [pieces(library.code[step.name].wgsl or "")]
        ]
        texts[f"op_{op.name}.js"] = compact(
            tables.module(['import { wgsl } from "./wgsl.js";', *sources])
        )
    listed = ",\n".join(map(json.dumps, places))
    texts["wgsl.js"] = (
        f"const PIECES = [\n{listed}];\n"
        'export const wgsl = (places) => places.map((place) => PIECES[place]).join("\\n");\n'
    )
    names = [f"op_{op.name}" for op in library.ops]
    texts["description.js"] = "".join(
        [
            *(f'import {{ _op as {each} }} from "./{each}.js";\n' for each in names),
            f"export const OPS = [{', '.join(names)}];\n",
            f"export const DESCRIPTION = {compiled.described(JS.scalar)};\n",
        ]
    )
    entry = compiled.translation.callee(compiled.planner).name
    planner = (
        f'import * as v from "./values.js";\n{compiled.translation.text()}\n'
        f"export const plan = {entry};\n"
    )
    return texts | {"planner.js": compact(planner, afresh=True), "formats.js": formats.js_module()}
