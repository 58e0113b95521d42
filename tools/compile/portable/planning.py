"""A method and a run's shapes to a plan: bind the sizes, find a structure, and choose variants."""

from typing import Any, NamedTuple

from shaderloom.runtime.dispatch.calls import RULE_ERRORS
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form

from .arrays import words_of
from .primitives import Host, dimensions_of, like
from .recipes import recipe_of
from .records import ARRAY, HOST, OPERAND, SYMBOL, Formula, Method, Model, Plan, Port, Structure
from .wiring import room, wire


class Symbols(NamedTuple):
    """What a method's symbols stand for in one run."""

    host: Host
    table: tuple[Formula, ...]
    values: list[Any]
    known: list[bool]


def plan(host: Host, model: Model, index: int, memory: list[Any], shapes: Any, fed: Any) -> Plan:
    """The plan of a method. `memory` starts empty, and keeps what its next resize can use again.

    `shapes` has those of the inputs, and then of the state. `fed` has the elements of each input
    that the host reads, or None, and then each scalar.
    """
    method: Method = model.methods[index]
    if not memory:
        memory.append(_unknown(host, method))
        for _ in method.structures:
            memory.append([[], [], None, None])
    symbols = memory[0]
    _update(symbols, method, _leaves(host, method, shapes, fed))
    for place in range(len(method.structures) - 1):
        found: Plan | None = _attempt(model, method, place, memory[place + 1], symbols)
        if found:
            return found
    return _planned(model, method, method.structures[-1], memory[-1], symbols)


def _unknown(host: Host, method: Method) -> Symbols:
    count = len(method.formulas)
    return Symbols(host, method.formulas, [None] * count, [False] * count)


def _leaves(host: Host, method: Method, shapes: Any, fed: Any) -> list[Any]:
    """The value of each symbol that a run is fed."""
    symbols, sources = _unknown(host, method), [""] * len(method.formulas)
    for place, (port, shape) in enumerate(
        zip((*method.inputs, *method.states), shapes, strict=True)
    ):
        what = f"{'input' if place < len(method.inputs) else 'state'} `{port.name}`"
        _bind_shape(symbols, sources, what, port, shape)
    for place, port in enumerate((*method.inputs, *method.scalars)):
        if port.leaf >= 0:
            array = place < len(method.inputs)
            value = (ARRAY, port.dtype, shapes[place], fed[place]) if array else fed[place]
            symbols.values[port.leaf], symbols.known[port.leaf] = value, True
    return symbols.values


def _update(symbols: Symbols, method: Method, leaves: list[Any]) -> None:
    """Forget what follows from the leaves that have changed, and check the calls again."""
    stale = [any(leaves[i] != symbols.values[i] for i in group) for group in method.groups]
    for index, formula in enumerate(method.formulas):
        if formula.function is None:
            symbols.values[index], symbols.known[index] = leaves[index], True
        elif stale[formula.group]:
            symbols.known[index] = False
    for check in method.checks:
        resolve(symbols, (SYMBOL, check))


def _bind_shape(symbols: Symbols, sources: list[str], what: str, port: Port, shape: Any) -> None:
    shown = [dim if isinstance(dim, int) else symbols.table[dim[1]].label for dim in port.pattern]
    if len(shape) != len(shown):
        raise Error(
            f"{what} has rank {len(shape)}, as {shape}, and must have rank {len(shown)}, as {shown}"
        )
    for dim, size, label in zip(port.pattern, shape, shown, strict=True):
        if size < 0 or (isinstance(dim, int) and dim != size):
            raise Error(f"{what} has the shape {shape} and must have {shown}")
        if isinstance(dim, int):
            continue
        if not symbols.known[dim[1]]:
            symbols.values[dim[1]], symbols.known[dim[1]], sources[dim[1]] = size, True, what
        elif symbols.values[dim[1]] != size:
            first = f"{symbols.values[dim[1]]} in {sources[dim[1]]}"
            raise Error(f"{label} is {first} and {size} in {what}")


def resolve(symbols: Symbols, tree: Any) -> Any:
    if not isinstance(tree, tuple | list) or not tree or tree[0] == ARRAY:
        return tree
    if tree[0] == HOST:
        return symbols.host
    if tree[0] != SYMBOL:
        return like(tree, [resolve(symbols, item) for item in tree])
    index = tree[1]
    if not symbols.known[index]:
        formula = symbols.table[index]
        symbols.values[index] = formula.function(*resolve(symbols, formula.arguments))
        symbols.known[index] = True
    return symbols.values[index]


def _attempt(model: Model, method: Method, place: int, memory: Any, symbols: Symbols) -> Any:
    try:
        return _planned(model, method, method.structures[place], memory, symbols)
    except RULE_ERRORS:
        return None


def recipes_of(model: Model, structure: Structure, memory: Any, symbols: Symbols) -> Any:
    """Only the kinds that differ from those of the last resize choose again."""
    for guard in structure.guards:
        if not resolve(symbols, guard):
            raise Error("the model was not compiled for these shapes")
    kinds, before, recipes = resolve(symbols, structure.kinds), memory[0], memory[1]
    recipes = [
        recipes[place]
        if before and before[place] == kind
        else recipe_of(symbols.host, model.helpers, kind)
        for place, kind in enumerate(kinds)
    ]
    memory[0], memory[1] = kinds, recipes
    return recipes


def _planned(
    model: Model, method: Method, structure: Structure, memory: Any, symbols: Symbols
) -> Plan:
    recipes = recipes_of(model, structure, memory, symbols)
    forms, steps, outline = list(resolve(symbols, structure.forms)), [], []
    for _, _, tensors, works in recipes:
        forms += [form for form, _, _ in tensors]
        steps += [step for step, _, _ in works]
        own = [(role, detail, _pool(form, role)) for form, role, detail in tensors]
        outline.append((own, [(bindings, pack) for _, bindings, pack in works]))
    if outline != memory[2]:
        memory[2], memory[3] = outline, wire(structure, model.stored, outline, forms)
    rooms = [_largest([room(forms[i]) for i in each[-1]]) for each in memory[3][0]]
    shapes = [resolve(symbols, port.pattern) for port in method.outputs]
    words = [words_of(resolve(symbols, array)) for _, array in structure.uploads]
    return Plan(memory[3], steps, rooms, shapes, words)


def _pool(form: Form, role: int) -> Any:
    """What a tensor's resource must have in common with it, whatever its size."""
    return role != OPERAND and dimensions_of(form.layout) > 1 and (form.dtype, form.layout)


def _largest(rooms: Any) -> Any:
    if len(rooms) < 2:
        return rooms[0] if rooms else None
    extent = [max(sides[axis] for _, sides in rooms) for axis in range(3)]
    return (max(nbytes for nbytes, _ in rooms), extent)
