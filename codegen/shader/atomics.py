"""The accessors of a tensor that its kernel lists under `atomic`.

Its one binding, `NAME_atomics`, is an array of 32-bit atomics. A float is held as its bits, so no
device feature is needed.
"""

from collections.abc import Set
from dataclasses import replace

from shaderloom.codegen.spec.operands import Operand

from . import accessors
from .accessors import Refusal

#: By the type that a tensor is computed in: its operations, other than `compare_exchange`.
_OPERATIONS = {
    "i32": ("add", "sub", "min", "max", "and", "or", "xor", "exchange"),
    "u32": ("add", "sub", "min", "max", "and", "or", "xor", "exchange"),
    "f32": ("add", "sub", "min", "max", "exchange"),
    "bool": ("and", "or", "xor", "exchange"),
}
_EVERY = (*_OPERATIONS["u32"], "compare_exchange")
PREFIXES = tuple(f"atomic_{operation}_" for operation in _EVERY)

# In these, PLACE stands for the pointer to the element.
_FLOAT_SUM = """\
// Take the sum out, add to it and put it back. What another thread left there meanwhile is carried
// round again. Unlike a compare-and-swap, this does not slow with the number of threads that wait.
var carried = bitcast<u32>(SIGNvalue);
while carried != 0u {
  let sum = bitcast<f32>(atomicExchange(PLACE, 0u)) + bitcast<f32>(carried);
  carried = atomicExchange(PLACE, bitcast<u32>(sum));
}"""
_FLOAT_EXTREME = """\
// A NaN wins, and then stays.
var bits = atomicLoad(PLACE);
var old = bitcast<f32>(bits);
while !is_nan(old) && (is_nan(value) || value BEATS old) {
  let result = atomicCompareExchangeWeak(PLACE, bits, bitcast<u32>(value));
  if result.exchanged {
    break;
  }
  bits = result.old_value;
  old = bitcast<f32>(bits);
}
return old;"""
_COMPARE_EXCHANGE = """\
// The built-in may fail for no reason, and this may not.
var result = atomicCompareExchangeWeak(PLACE, EXPECTED, VALUE);
while !result.exchanged && result.old_value == EXPECTED {
  result = atomicCompareExchangeWeak(PLACE, EXPECTED, VALUE);
}
return OLD;"""


def as_used(operand: Operand, names: Set[str]) -> Operand:
    """Scratch that a step only reads is plain there. Atomic loads are uncached, and take turns."""
    if not operand.atomic or operand.role != "scratch":
        return operand
    writes = {f"{each}{operand.name}{at}" for each in (*PREFIXES, "store_") for at in ("", "_at")}
    writes |= {f"store4_{operand.name}", f"store4_{operand.name}_at", binding(operand)}
    return operand if writes & names else replace(operand, atomic=False)


def declaration(operand: Operand) -> str:
    word = "i32" if operand.dtype == "i32" else "u32"
    return f"var<storage, read_write> {binding(operand)}: array<atomic<{word}>>;"


def binding(operand: Operand) -> str:
    return f"{operand.name}_atomics"


def refusals(operand: Operand) -> dict[str, Refusal]:
    """For a tensor that is not atomic."""
    name = operand.name
    refusal = Refusal(
        f"`{name}` is not atomic",
        f"give the kernel its initial value, as in `atomic: {{{name}: 0}}`",
    )
    if operand.role == "input":
        refusal = Refusal(f"`{name}` is an input, so it is read-only", "accumulate in an output")
    return {f"{prefix}{name}{at}": refusal for prefix in PREFIXES for at in ("", "_at")}


def functions(operand: Operand) -> dict[str, str | Refusal]:
    name, kind = operand.name, operand.element.computed
    found = accessors.functions(operand)
    vectors = ("load2_", "load4_", "load8_", "store2_", "store4_")
    wide = [key for key in found if key.startswith(vectors)]
    for key in (*wide, *accessors.bindings(operand)):
        found[key] = Refusal(
            f"`{name}` is atomic, so there is no `{key}`", f"use load_{name} and store_{name}"
        )
    for key in refusals(operand):
        found[key] = Refusal(
            f"there is no `{key}` for {kind}", f"it has {', '.join(_OPERATIONS[kind])}"
        )
    permuted = operand.arrangement.permuted
    forms = {
        "": ("i: u32", f"{name}_offset({name}_coords(i))" if permuted else "i"),
        "_at": ("at: vec4u", f"{name}_offset(at)" if permuted else f"{name}_index(at)"),
    }
    for suffix, (argument, offset) in forms.items():
        for prefix, (rest, body) in _bodies(kind).items():
            key = f"{prefix}_{name}{suffix}"
            lines = [f"let offset = {offset};", *body.split("\n")]
            text = "".join(f"  {line}\n" for line in lines)
            text = text.replace("PLACE", f"&{binding(operand)}[offset]")
            found[key] = f"fn {key}({argument}{rest} {{\n{text}}}\n"
    return found


def _bodies(kind: str) -> dict[str, tuple[str, str]]:
    """By the start of its name, the rest of each function's head after the index, and its body."""
    to_word = {"f32": "bitcast<u32>({})", "bool": "u32({})"}.get(kind, "{}").format
    of_word = {"f32": "bitcast<f32>({})", "bool": "{} != 0u"}.get(kind, "{}").format
    value, gives_old, gives_nothing = (
        to_word("value"),
        f", value: {kind}) -> {kind}",
        f", value: {kind})",
    )
    bodies = {
        "load": (f") -> {kind}", f"return {of_word('atomicLoad(PLACE)')};"),
        "store": (gives_nothing, f"atomicStore(PLACE, {value});"),
    }
    for operation in _OPERATIONS[kind]:
        call = f"atomic{operation.title()}(PLACE, {value})"
        bodies[f"atomic_{operation}"] = gives_old, f"return {of_word(call)};"
    if kind == "f32":
        bodies["atomic_add"] = gives_nothing, _FLOAT_SUM.replace("SIGN", "")
        bodies["atomic_sub"] = gives_nothing, _FLOAT_SUM.replace("SIGN", "-")
        bodies["atomic_min"] = gives_old, _FLOAT_EXTREME.replace("BEATS", "<")
        bodies["atomic_max"] = gives_old, _FLOAT_EXTREME.replace("BEATS", ">")
    swap = _COMPARE_EXCHANGE.replace("EXPECTED", to_word("expected")).replace("VALUE", value)
    swap = swap.replace("OLD", of_word("result.old_value"))
    bodies["atomic_compare_exchange"] = f", expected: {kind}{gives_old}", swap
    return bodies
