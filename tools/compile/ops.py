"""The ops of a compiled model, which its description refers to by their places."""

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.registry_v1 import Library, Op, Variant


class Ops:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.entries: list[tuple[Library, str]] = []

    def index(self, library: Library, name: str) -> int:
        if (library, name) not in self.entries:
            self.entries.append((library, name))
        return self.entries.index((library, name))

    def helper(self, owner: Library, name: str) -> int:
        """The op that a variant of a library prepacks with."""
        return self.index(self._dispatcher.home_of(name, owner), name)

    def op(self, index: int, attrs: int = 0) -> Op:
        """With its program, if a call gives more attrs than the op has of its own."""
        op = self._dispatcher.op(*self.entries[index])
        return op.with_program if op.program and attrs > len(op.attrs) else op

    def variants(self, index: int) -> list[tuple[Library, Variant]]:
        """All of an op's, each with the library that has it."""
        return [(c.library, c.variant) for c in self._dispatcher.candidates(*self.entries[index])]
