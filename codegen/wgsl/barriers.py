"""Refuses a barrier that only some threads reach. naga accepts one, and a GPU may hang on it.

This follows values that plainly differ between threads. It refuses less than WGSL's uniformity
analysis does, and never more.
"""

from collections.abc import Iterator, Mapping, Sequence

from . import syntax as s
from .errors import WgslError

_BARRIERS = ("workgroupBarrier", "storageBarrier", "workgroupUniformLoad")
_PER_THREAD = {
    "local_invocation_id",
    "local_invocation_index",
    "global_invocation_id",
    "subgroup_invocation_id",
}
_FIX = "move it out of the branch or loop; in place of an early exit, guard the loads and stores"

#: For each of `return`, `break` and `continue` that only some threads take, the name that decides.
_Exits = dict[str, str]


def check(functions: Mapping[str, s.Function]) -> None:
    for function in functions.values():
        if "compute" in function.attributes:
            varying = frozenset(
                parameter.name
                for parameter in function.parameters
                for builtin in parameter.attributes.get("builtin", ())
                if isinstance(builtin, s.Name) and builtin.text in _PER_THREAD
            )
            _Walk(functions).call(function, varying, "")


def _operands(node: s.Node) -> Sequence[s.Node]:
    match node:
        case s.Call():
            return node.arguments
        case s.Chain():
            return [node.first, *(operand for _, operand in node.rest)]
        case s.Index():
            return node.base, node.index
        case s.Member():
            return (node.base,)
        case s.Unary():
            return (node.operand,)
    return ()


def _within(*roots: s.Node | None) -> Iterator[s.Node]:
    stack = [root for root in roots if root]
    while stack:
        yield (node := stack.pop())
        stack += _operands(node)


class _Walk:
    """`varying` names the values that differ. `split` is one that has parted the threads, or ""."""

    def __init__(self, functions: Mapping[str, s.Function]) -> None:
        self.functions = functions
        self.seen: set[tuple[str, frozenset[str], bool]] = set()

    def call(self, function: s.Function, varying: frozenset[str], split: str) -> None:
        if (key := (function.name, varying, bool(split))) not in self.seen:
            self.seen.add(key)
            self.block(function.body, set(varying), split)

    def source(self, node: s.Node | None, varying: set[str]) -> str:
        """A varying name that the value depends on. A call may give all threads one result."""
        stack = [node] if node else []
        while stack:
            if isinstance(node := stack.pop(), s.Name) and node.text in varying:
                return node.text
            name = node.callee.text if isinstance(node, s.Call) else ""
            if name not in self.functions and not name.startswith(("workgroup", "subgroup")):
                stack += _operands(node)
        return ""

    def evaluate(self, varying: set[str], split: str, *roots: s.Node | None) -> None:
        for node in _within(*roots):
            if isinstance(node, s.Unary) and node.operator == "&":  # it may be overwritten
                varying -= {n.text for n in _within(node) if isinstance(n, s.Name)}
            if not isinstance(node, s.Call):
                continue
            if function := self.functions.get(node.callee.text):
                pairs = zip(function.parameters, node.arguments, strict=False)
                names = frozenset(p.name for p, given in pairs if self.source(given, varying))
                self.call(function, names, split)
            elif split and node.callee.text in _BARRIERS:
                cause = f"only some threads reach this barrier, as `{split}` differs between them"
                raise WgslError(cause, _FIX, node.line)

    def block(self, body: Sequence[s.Node | None], outer: set[str], split: str) -> _Exits:
        varying, exits = set(outer), _Exits()
        for node in body:
            exits |= self.statement(node, varying, split)
            split = split or next(iter(exits.values()), "")
        outer &= varying
        return exits

    def statement(self, node: s.Node | None, varying: set[str], split: str) -> _Exits:
        exits: _Exits = {}
        match node:
            case s.Variable():
                self.evaluate(varying, split, node.value)
                (varying.add if self.source(node.value, varying) else varying.discard)(node.name)
            case s.Assign():
                self.evaluate(varying, split, node.target, node.value)
                whole = node.target.text if isinstance(node.target, s.Name) else ""
                if node.operator == "=" and not self.source(node.value, varying):
                    varying.discard(whole)
            case s.Return():
                self.evaluate(varying, split, node.value)
                exits = {"return": split}
            case s.Jump():
                exits = {node.keyword: split}
            case s.Block():
                exits = self.block(node.body, varying, split)
            case s.If():
                for condition, body in node.arms:
                    self.evaluate(varying, split, condition)
                    split = split or self.source(condition, varying)
                    exits |= self.block(body, varying, split)
                exits |= self.block(node.otherwise or [], varying, split)
            case s.Switch():
                self.evaluate(varying, split, node.selector)
                split = split or self.source(node.selector, varying)
                for case in node.cases:
                    exits |= self.block(case.body, varying, split)
                exits.pop("break", None)
            case s.For(start=s.Node()):
                rest = s.For(node.line, None, node.condition, node.update, node.body)
                exits = self.block([node.start, rest], varying, split)
            case s.For():
                self.evaluate(varying, split, node.condition)
                split = split or self.source(node.condition, varying)
                exits = self.loop([s.Block(node.line, node.body), node.update], varying, split)
            case s.Loop():
                exits = self.loop([*node.body, *node.continuing], varying, split)
            case _:
                self.evaluate(varying, split, node)
        return {kind: name for kind, name in exits.items() if name}

    def loop(self, body: Sequence[s.Node | None], varying: set[str], split: str) -> _Exits:
        exits = self.block(body, varying, split)
        if not split and (left := exits.get("break") or exits.get("return")):
            self.block(body, varying, left)  # the next turn runs without those that left
        return {"return": exits.get("return", "")}
