"""The JSON Schema of a spec, for editors. It is made from the models, short forms included."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from . import schema

_TERM = {"type": ["string", "number", "boolean"]}
_TERMS = {"anyOf": [_TERM, {"type": "array", "items": _TERM}]}

#: What an editor shows beside a field, wherever it has that name.
_HELP = {
    "op": "The name of the op, and of its generated function.",
    "family": "Several ops from one spec: each name, with the fields that are its own.",
    "extends": "The op that these kernels are added to.",
    "parts": "Named groups of fields, for specs to include.",
    "include": "Shared parts to merge in: FILE.yaml:NAME, or NAME for one in this file.",
    "doc": "Text for the generated docstring.",
    "inputs": "Each input and its shape pattern, such as `..., M, K`.",
    "outputs": "Each output and its shape. A dimension may be an expression.",
    "attrs": "Settings given at each call. A shader reads them as params.NAME.",
    "assert": "Conditions that every call must meet.",
    "faults": "Preconditions that only the kernel can test, each with its error message.",
    "on_images": "For an op on signals, the op that does the same on images of one row.",
    "formula": "The WGSL for one element, with which a graph can fuse the op into other kernels.",
    "program": "How many formulas the kernels can apply to their results, and those of which ops.",
    "reference": "FILE.py:FUNCTION, the NumPy function that `shaderloom check` compares with.",
    "check": "Input ranges, tolerances and cases for `shaderloom check`.",
    "prepare": "For an input, a function in the reference's file that makes random data valid.",
    "compare": "For an output, a function in the reference's file that tells what is right.",
    "deterministic": "False lets floats differ between runs, as when they are summed with atomics.",
    "ranges": "For an input or an attr, the lowest and highest value to try.",
    "tolerance": "For an output dtype, the relative error allowed.",
    "cases": "Calls to try as well: a shape for each input, and values for attrs.",
    "typical": "The sizes and attrs of ordinary calls, which `shaderloom tune --fit` times.",
    "vars": "Anything, for the templates to read.",
    "kernels": "Each way to compute the op.",
    "each_kernel": "Fields for every kernel, which come before those of its parts.",
    "product": "The WGSL template that gives a tiled product its loads and its store.",
    "template": "A .wgsl.j2 or .glsl.j2 file, beside the spec or at the top of the library.",
    "entry": "Which of a raw shader's entry points to run.",
    "samplers": "How each of a raw shader's samplers filters, and what it reads outside a texture.",
    "axes": "Lists whose product is the set of variants.",
    "exclude": "Combinations of axes to drop.",
    "bounds_checks": "False leaves out the checks that keep the shaders within their tensors.",
    "requires": "Device features that the kernel needs.",
    "when": "The conditions under which the variant is correct.",
    "score": "Among correct variants, the highest wins.",
    "costs": "The terms of an estimate, which rules read as cost.NAME.",
    "per": "The axes whose values each have their own costs.",
    "like": "OP.KERNEL, a built-in kernel whose measured costs stand in for missing ones.",
    "micros": "For each term, a rough time in microseconds. A device's costs.toml replaces it.",
    "counts": "For each term, a rough whole number. A device's costs.toml replaces it.",
    "workgroup": "The size of a workgroup: one to three expressions.",
    "grid": "The number of workgroups: one to three expressions.",
    "params": "Further values, which a shader reads as params.NAME.",
    "specialize": "Params to fix when the pipeline is built.",
    "specialize_later": "Params to fix in a pipeline that is built in the background.",
    "prepack": "For an input, an op to pass it through first.",
    "scratch": "Temporary tensors, with their shapes.",
    "atomic": "The tensors that the kernel accumulates with atomics, each with its initial value.",
    "steps": "Several dispatches, in order.",
    "repeat": "How many times to run some neighbouring steps, which read the turn as `index`.",
}


class _WithShortForms(GenerateJsonSchema):
    """Each validator that runs before a field's own accepts one more form."""

    def function_before_schema(self, core: Any) -> dict[str, Any]:
        full: dict[str, Any] = self.generate_inner(core["schema"])
        function = core["function"]["function"]
        if function is schema._listed:
            return {"anyOf": [full, full.get("items", {})]}
        if function in (schema._expression, schema._commas):
            return dict(_TERMS)
        if function is schema._operand_names:  # an operand may be named with nothing after it
            full["additionalProperties"] = {
                "anyOf": [full["additionalProperties"], {"type": "null"}]
            }
        return {"anyOf": [full, _TERMS]}  # a bare value that stands for a mapping

    def field_title_should_be_set(self, core: Any) -> bool:
        return False


def _add_parts(definitions: dict[str, Any]) -> None:
    """These fields are resolved before validation, so the models lack them."""
    sections = [
        definitions[model.__name__]
        for model in (schema.OpSpec, schema.Extension, schema.KernelSpec)
    ]
    for section in (*sections, definitions[schema.StepSpec.__name__]):
        names = {"type": "array", "items": {"type": "string"}}
        section["properties"]["include"] = {"anyOf": [{"type": "string"}, names]}
    for section in sections[:2]:
        section["properties"]["each_kernel"] = {"$ref": f"#/$defs/{schema.KernelSpec.__name__}"}
    fields = {name: field for section in sections for name, field in section["properties"].items()}
    definitions["Part"] = {"type": "object", "properties": fields, "additionalProperties": False}
    for section, name in zip(sections, ("op", "extends"), strict=False):
        parts = {"type": "object", "additionalProperties": {"$ref": "#/$defs/Part"}}
        section["properties"]["parts"] = parts
        # A part may supply any field but the op's name.
        section["if"] = {"required": ["include"]}
        section["else"] = {"required": section["required"]}
        section["required"] = [name]


def document() -> dict[str, Any]:
    models: Any = [(schema.OpSpec, "validation"), (schema.Extension, "validation")]
    definitions = models_json_schema(models, schema_generator=_WithShortForms)[1]["$defs"]
    _add_parts(definitions)
    fields = definitions["OpSpec"]["properties"]
    attr_forms = fields["attrs"]["additionalProperties"]["anyOf"]
    attr_forms[1] = definitions["AttrSpec"]["properties"]["type"]  # so that `by: ` completes too
    shared = {name: field for name, field in fields.items() if name != "op"}
    own = shared | {"axes": definitions["KernelSpec"]["properties"]["axes"]}
    # A member's kernels are merged over the shared ones, and either may hold what is required.
    member = {"type": ["object", "null"], "properties": own, "additionalProperties": False}
    definitions["Family"] = {
        "type": "object",
        "properties": shared | {"family": {"type": "object", "additionalProperties": member}},
        "additionalProperties": False,
    }
    for definition in definitions.values():
        for name, field in definition["properties"].items():
            if name in _HELP:
                field["description"] = _HELP[name]

    def kind(field: str, name: str, otherwise: dict[str, Any]) -> dict[str, Any]:
        return {"if": {"required": [field]}, "then": {"$ref": f"#/$defs/{name}"}, "else": otherwise}

    only_parts = {"required": ["parts"], "maxProperties": 1}
    op_or_parts = {
        "if": only_parts,
        "then": {"properties": {"parts": fields["parts"]}},
        "else": {"$ref": "#/$defs/OpSpec"},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A shaderloom spec",
        "type": "object",
        **kind("extends", "Extension", kind("family", "Family", op_or_parts)),
        "$defs": definitions,
    }
