"""A planned model and its ops' code, as the emitters take them."""

from collections.abc import Collection

from shaderloom.codegen import model
from shaderloom.codegen.emit import translation as dialects
from shaderloom.codegen.emit.compiled import Compiled, Port, Signature
from shaderloom.codegen.package.export.graphs import for_graphs
from shaderloom.tools.interpreters import without_interpreters

from .formulas import translation
from .library import library_of
from .planned import Planned, with_variants
from .portable import planning, records
from .portable.records import SYMBOL
from .remembering import remembering


def assemble(planned: Planned, target: str) -> Compiled:
    ops, kept = planned.ops, planned.variants.kept
    builtin = ops.entries[planned.model.helpers.convert][0]
    places = {(library is builtin, name): i for i, (library, name) in enumerate(ops.entries)}
    tables = planned.variants.tuning
    for _, entry in tables.entries:
        if entry.key:
            kept[places[entry.builtin, entry.op]].add(int(entry.key, 16))
    library = library_of(ops, kept, builtin, tables.unshipped, spirv=target == "cpp")
    shipped = {name for library, name in ops.entries if library is builtin}
    library, *_ = tables.with_costs(tables.with_winners(library, shipped)[0], shipped)

    def allowed(index: int, keys: Collection[int]) -> list[int]:
        variants = library.ops[index].variants
        kernels = {v.kernel for _, v in ops.variants(index) if v.key in keys}
        return [
            place
            for place, v in enumerate(variants)
            if int(v.key, 16) in keys or (v.tuned_only and v.kernel in kernels)
        ]

    description = with_variants(planned.model, allowed)
    fused = {
        library.ops[kind.request.op].variants[place].key
        for method in description.methods
        for structure in method.structures
        for kind in structure.kinds
        if ops.op(kind.request.op, len(kind.request.attrs)).plain
        for place in kind.request.among
    }
    library = without_interpreters(library, fused, spirv=True)
    return Compiled(
        library=model.Library(tuple(map(for_graphs, library.ops)), library.code),
        description=remembering(description),
        planner=planning.plan,
        translation=translation(dialects.JS if target == "js" else dialects.CPP),
        methods=[_signature(method) for method in description.methods],
    )


def _signature(method: records.Method) -> Signature:
    def port(each: records.Port) -> Port:
        if each.pattern is None or each.pattern[:1] == (SYMBOL,):
            return Port(each.name, each.dtype, None)
        dims = (
            d if isinstance(d, int) else method.formulas[d[1]].label or None for d in each.pattern
        )
        return Port(each.name, each.dtype, tuple(dims))

    groups = (method.inputs, method.scalars, method.states, method.outputs)
    return Signature(method.name, *(list(map(port, ports)) for ports in groups))
