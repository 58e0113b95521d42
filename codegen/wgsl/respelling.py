"""WGSL that wgpu or a browser refuses or gets wrong, written in another way with the same meaning.

The walk that translates a shader notes each such place here. Every line stays where it was, and
what is added comes after the last.
"""

from collections.abc import Callable, Iterator
from functools import partial

from . import syntax as s
from . import types as t
from .editing import Editor
from .names import OWN
from .types import Type
from .values import Value, components

Edit = Callable[[Editor], None]

_REMAINDER = """(a: {a}, b: {b}) -> {result} {{
  return (a - a / b * b) * {b}(b != {b}());
}}"""
_KEEP = """(index: u32) -> u32 {{
  {variable} = index;
  return index;
}}"""
_ELECT = """fn subgroupElect() -> bool {
  return subgroupExclusiveAdd(1u) == 0u;
}"""

_PRODUCTS, _SHIFTS = ("*", "/", "%"), ("<<", ">>")
_ARITHMETIC, _COMPARISONS = ("+", "-", *_PRODUCTS), ("==", "!=", "<", ">", "<=", ">=")
#: For each operator, those that its operands may have outside brackets.
_UNBRACKETED = {
    **dict.fromkeys(_ARITHMETIC, _ARITHMETIC),
    **dict.fromkeys(_SHIFTS, ()),
    **dict.fromkeys(_COMPARISONS, (*_ARITHMETIC, *_SHIFTS)),
    **{operator: (operator,) for operator in "&|^"},
    **{operator: (operator, *_ARITHMETIC, *_SHIFTS, *_COMPARISONS) for operator in ("&&", "||")},
}


class Respellings:
    def __init__(self) -> None:
        # Inner expressions come first. The walk may pass a place twice, hence the keys.
        self._edits: dict[tuple[str, int], Edit] = {}
        self._entry = "main"

    def add(self, kind: str, token: int, edit: Edit) -> None:
        self._edits.setdefault((kind, token), edit)

    def apply(self, source: str) -> str:
        if self._edits:
            editor = Editor(source)
            for edit in self._edits.values():
                edit(editor)
            source = editor.result()
        return source if self._entry == "main" else _renamed_to_main(source, self._entry)

    def remainder(self, left: Value, right: Value, start: int, operator: int, end: int) -> None:
        """wgpu makes `%` on `i32` an OpSRem, which Vulkan leaves undefined for a negative side."""
        if "i32" in (left.type.scalar, right.type.scalar):
            self.add("%", operator, partial(_remainder, left, right, start, operator, end))

    def brackets(self, node: s.Chain, at: int) -> None:
        """WGSL's grammar has no `a * b & c`. wgpu reads it as C does, and browsers refuse it.

        `at` counts the operators of the chain, from 1.
        """
        operator, right = node.rest[at - 1]
        sides = [(node.marks[0], node.rest[at - 2][0] if at > 1 else ""), (right.span[0], "")]
        if isinstance(right, s.Chain) and right.span[0] == right.marks[0]:
            sides[1] = right.span[0], right.rest[-1][0]
        for (start, inner), end in zip(sides, node.marks[at : at + 2], strict=True):
            if inner and inner not in _UNBRACKETED[operator]:
                self.add(f"({start}", end, partial(_bracket, start, end))

    def unset_local(self, type_: s.Node) -> None:
        """wgpu zeroes a local once for each call, not each time that its declaration is reached."""

        def edit(editor: Editor) -> None:
            editor.tokens[type_.span[1] - 1] += f" = {editor.copy(*type_.span)}()"

        self.add("var", type_.span[0], edit)

    def bitcast(self, node: s.Call, argument: Value, result: Value, *, in_const: bool) -> None:
        """wgpu has no `bitcast` in constants, nor between `f16` vectors and words."""
        halves = (argument.type.scalar == "f16") != (result.type.scalar == "f16")
        if result.data is not None and (halves or in_const):
            numbers = ", ".join(map(repr, components(result)))
            text = f"{result.type.name}({numbers})"
            self.add("bitcast", node.span[0], lambda editor: editor.replace(*node.span, text))
        elif halves:
            self.add("bitcast", node.span[0], partial(_bitcast, node, argument.type, result.type))

    def elect(self) -> None:
        """wgpu has no `subgroupElect`."""
        self.add("elect", 0, lambda editor: editor.declare(_ELECT))

    def function(self, node: s.Function, result: Type) -> None:
        """wgpu wants a last `return` even where nothing reaches it, as after an endless loop."""

        def edit(editor: Editor) -> None:
            editor.tokens[node.span[1] - 1] = f"return {result.name}(); }}"

        if node.result and not _ends_in_return(node.body) and "next" not in _exits(node.body):
            self.add("return", node.span[0], edit)

    def entry_point(self, node: s.Function) -> None:
        """Every host calls the entry point `main`."""
        self._entry = node.name


def _renamed_to_main(source: str, entry: str) -> str:
    """Anything else that is called `main` gives way."""
    editor = Editor(source)
    for index in editor.find("main"):
        editor.tokens[index] = editor.unused("main_")
    for index in editor.find("fn", entry):
        editor.tokens[index + 1] = "main"
    return editor.result()


def _bracket(start: int, end: int, editor: Editor) -> None:
    editor.tokens[start] = f"({editor.tokens[start]}"
    editor.tokens[end - 1] += ")"


def _remainder(
    left: Value, right: Value, start: int, operator: int, end: int, editor: Editor
) -> None:
    counts = left.type.count, right.type.count
    a, b, result = (t.vector("i32", count).name for count in (*counts, max(counts)))
    function = editor.unused(OWN + "rem_{}_{}".format(*counts))
    editor.declare(f"fn {function}" + _REMAINDER.format(a=a, b=b, result=result))
    if editor.original[operator] == "%=":
        target = _target_again(editor, start, operator, effects=left.effects)
        editor.tokens[operator] = f"= {function}({target},"
    else:
        editor.replace(start, start + 1, f"{function}({editor.tokens[start]}")
        editor.tokens[operator] = ","
        editor.gaps[operator] = editor.gaps[operator].rstrip(" ")
    editor.tokens[end - 1] += ")"


def _target_again(editor: Editor, start: int, end: int, *, effects: bool) -> str:
    """The target of an assignment, to read. An index with effects is worked out only once."""
    pieces = []
    for opener, closer in _subscripts(editor, start, end) if effects else ():
        variable, keep = (editor.unused(f"{OWN}{stem}_{opener}") for stem in ("index", "keep"))
        editor.declare(f"var<private> {variable}: u32;")
        editor.declare(f"fn {keep}" + _KEEP.format(variable=variable))
        pieces += [editor.copy(start, opener), f"[{variable}]"]
        editor.tokens[opener], editor.tokens[closer] = f"[{keep}(u32(", "))]"
        start = closer + 1
    return "".join(pieces) + editor.copy(start, end)


def _subscripts(editor: Editor, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The outermost pairs of square brackets."""
    while (opener := editor.next(start, "[")) < end:
        start = editor.closer(opener)
        yield opener, start


def _bitcast(node: s.Call, source: Type, target: Type, editor: Editor) -> None:
    """Every `f16` is an `f32` too, so packing it as one keeps its bits, if it is not a NaN."""
    words = t.vector("u32", target.size // 4).name
    if source.scalar == "f16":
        pairs = ["e"] if source.count == 2 else ["e.xy", "e.zw"]
        packed = ", ".join(f"pack2x16float(vec2f({pair}))" for pair in pairs)
        body = [f"return bitcast<{target.name}>({words}({packed}));"]
    else:
        lanes = ["w"] if source.count == 1 else ["w.x", "w.y"]
        unpacked = ", ".join(f"vec2h(unpack2x16float({lane}))" for lane in lanes)
        body = [f"let w = bitcast<{words}>(e);", f"return {target.name}({unpacked});"]
    function = editor.unused(f"{OWN}{source.base}_as_{target.base}")
    editor.declare(
        "\n  ".join([f"fn {function}(e: {source.name}) -> {target.name} {{", *body]) + "\n}"
    )
    editor.replace(*node.callee.span, function)


def _ends_in_return(body: list[s.Node]) -> bool:
    """Whether the last statement is a `return`, or has one last in each of its branches."""
    match next((node for node in reversed(body) if not isinstance(node, s.Comment)), None):
        case s.Return():
            return True
        case s.Block(body=inner):
            return _ends_in_return(inner)
        case s.If(arms=arms, otherwise=otherwise):
            return all(map(_ends_in_return, [*(arm for _, arm in arms), otherwise or []]))
        case s.Switch(cases=cases):
            return all(_ends_in_return(case.body) for case in cases)
    return False


def _exits(body: list[s.Node]) -> set[str]:
    """How control may leave these statements, short of returning: next, break or continue."""
    found: set[str] = set()
    for node in body:
        own = _exits_of(node)
        found |= own - {"next"}
        if "next" not in own:
            return found
    return found | {"next"}


def _exits_of(node: s.Node) -> set[str]:
    match node:
        case s.Return():
            return set()
        case s.Jump():
            return {node.keyword}
        case s.Block():
            return _exits(node.body)
        case s.If():
            return _exits(node.otherwise or []).union(*(_exits(arm) for _, arm in node.arms))
        case s.Switch():
            inner = {way for case in node.cases for way in _exits(case.body)}
            return {"next" if way == "break" else way for way in inner}
        case s.Loop():
            return {"next"} if "break" in _exits(node.body) | _exits(node.continuing) else set()
        case s.For(condition=None):
            return {"next"} if "break" in _exits(node.body) else set()
    return {"next"}
