"""Cutting the model down to what a host asks for, and to what that relies on."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from shaderloom.codegen import model
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec import schema


@dataclass(frozen=True)
class Filters:
    """None lets everything through."""

    dtypes: Collection[str] | None = None
    layouts: Collection[str] | None = None
    features: Collection[str] | None = None
    vulkan: str | None = None
    wgsl: bool = False  # only what a browser can run

    def usable(self, shader: Shader) -> bool:
        """What can be told before compiling, so that no tool is needed for what is left out."""
        source = shader.source
        return (
            self.supports(shader.requires)
            and (source.is_wgsl or source.by_naga or not self.wgsl)
            and source.vulkan <= (self.vulkan or source.vulkan)
        )

    def supports(self, requires: Collection[str]) -> bool:
        return self.features is None or {*requires} <= {*self.features}

    def stores(self, variant: model.VariantInfo) -> bool:
        """Weights and biases stay row_major beside any other layout."""
        return {*variant.layouts.values()} <= {*(self.layouts or schema.LAYOUTS), "row_major"}

    def served(self, name: str, variant: model.VariantInfo) -> list[str]:
        """Those of the dtypes asked for that a variant serves under one of its dtype names."""
        return [dtype for dtype in self.dtypes or schema.DTYPES if variant.serves(name, dtype)]

    def keeps(self, variant: model.VariantInfo) -> bool:
        dtypes = all(self.served(name, variant) for name in variant.dtypes)
        return dtypes and variant.layout in (self.layouts or schema.LAYOUTS)


def narrow(
    library: model.Library,
    wanted: Collection[str],
    filters: Filters,
    needed: Callable[[model.OpInfo, model.VariantInfo], bool] | None = None,
) -> model.Library:
    """The variants of `wanted` that pass, with those that prepack and convert their inputs."""
    ops = {op.name: op for op in library.ops}
    pool = {
        op.name: [v for v in op.variants if filters.supports(v.requires) and filters.stores(v)]
        for op in library.ops
    }

    def serving(name: str, dtype: str) -> list[model.VariantInfo]:
        first = ops[name].inputs[0]
        return [v for v in pool[name] if _takes(first, v, dtype)]

    def taken(operand: model.InputInfo, variant: model.VariantInfo) -> list[str]:
        shared = operand.dtype in variant.by_width and filters.served(operand.dtype, variant)
        return shared or [_dtype_of(operand, variant)]

    def helpers(op: model.OpInfo, variant: model.VariantInfo) -> Iterator[tuple[str, str]]:
        inputs = {operand.name: operand for operand in op.inputs}
        return ((how.op, d) for how in variant.prepack for d in taken(inputs[how.operand], variant))

    def whole(op: model.OpInfo, variant: model.VariantInfo) -> bool:
        return all(ops[name].view or serving(name, dtype) for name, dtype in helpers(op, variant))

    queue = [
        (ops[name], variant)
        for name in wanted
        for variant in pool[name]
        if filters.keeps(variant) and whole(ops[name], variant)
        if needed is None or needed(ops[name], variant)
    ]
    kept = {variant.name for _, variant in queue}
    present = {name for name in wanted if ops[name].view}
    reads: set[tuple[str, str]] = set()  # the dtypes and layouts that inputs are converted to
    for op, variant in queue:
        present.add(op.name)
        reads |= {(d, variant.layouts[i.name]) for i in op.inputs for d in taken(i, variant)}
        for name, dtype in helpers(op, variant):
            present.add(name)
            fresh = [v for v in serving(name, dtype) if v.name not in kept and whole(ops[name], v)]
            kept |= {v.name for v in fresh}
            queue += [(ops[name], v) for v in fresh]
    if any(ops[name].view for name in present):
        reads |= {(dtype, "row_major") for dtype in filters.dtypes or schema.DTYPES}
    if conversions := _conversions(ops[model.CONVERT], pool[model.CONVERT], reads):
        present.add(model.CONVERT)
        kept |= conversions

    cut = tuple(_cut(op, kept) for op in library.ops if op.name in present)
    steps = model.Library(cut, {}).steps()
    return model.Library(cut, {step.name: library.code[step.name] for step in steps})


def _conversions(
    op: model.OpInfo, pool: Collection[model.VariantInfo], reads: Collection[tuple[str, str]]
) -> set[str]:
    """The variants that give these dtypes and layouts, by way of row_major where they must."""
    x, y = op.inputs[0], op.outputs[0]
    routes = {v.name: (_dtype_of(x, v), v.layouts[x.name], v.layouts[y.name]) for v in pool}
    wanted = {(d, a, b) for d, b in reads for a in schema.LAYOUTS if a != b}
    wanted |= {(d, a, "row_major") for d, a, _ in wanted - {*routes.values()} if a != "row_major"}
    return {name for name, route in routes.items() if route in wanted}


def _cut(op: model.OpInfo, kept: Collection[str]) -> model.OpInfo:
    tuning = (
        e if e.variant in kept else replace(e, variant=None, workgroups=()) for e in op.tuning
    )
    variants = (variant for variant in op.variants if variant.name in kept)
    return replace(op, variants=tuple(variants), tuning=tuple(tuning))


def _takes(operand: model.InputInfo, variant: model.VariantInfo, dtype: str) -> bool:
    if operand.dtype in variant.by_width:
        return variant.serves(operand.dtype, dtype)
    return _dtype_of(operand, variant) == dtype


def _dtype_of(operand: model.InputInfo, variant: model.VariantInfo) -> str:
    return variant.dtypes.get(operand.dtype, operand.dtype)
