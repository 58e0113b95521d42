"""A kernel's `costs` to the name `cost` in the scope of each of its variants."""

from functools import cached_property, partial
from itertools import product
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import fail, suggest
from shaderloom.codegen.expressions import Expr

from .axes import label
from .costs import Guess
from .scopes import Scope, Symbol
from .signatures import Signature


def conditions(signature: Signature) -> list[Expr]:
    """The `when` of each of the library's cost files, which reads the device alone."""
    scope = Scope()
    scope.add(signature.scope.symbol("device"))
    devices = signature.spec.costs.devices
    return [scope.compile(each.when, each.place("when"), x.BOOL) for each in devices]


def unknown(term: str) -> str:
    """The name that stands for a term while it is being fitted."""
    return f"cost_{term}"


class KernelCosts:
    def __init__(self, signature: Signature, kernel: str) -> None:
        self._signature, self._kernel = signature, kernel
        self._axes = signature.spec.kernels[kernel].axes
        self._declared = signature.spec.kernels[kernel].costs
        self._at = partial(signature.spec.document.place, "kernels", kernel, "costs")
        self._guesses: dict[str, Guess] = {}

    def define(self, scope: Scope, axes: dict[str, Any]) -> None:
        """Add `cost` to a variant's scope, if its kernel declares any."""
        if self._declared.micros or self._declared.counts:
            terms = self._unknowns if self._signature.spec.costs.unknown else self._by_device
            members = terms(scope, self.guess(axes))
            scope.add(Symbol("cost", self._at(), x.named("cost", "mapping", members=members)))

    def _by_device(self, scope: Scope, guess: Guess) -> dict[str, Expr]:
        """Each term as a choice by device, or as a constant where every device agrees."""
        tables = self._signature.spec.costs
        choices = []
        for index, device in enumerate(tables.devices):
            name = f"has_costs_{index}"
            scope.add(scope.derived(name, self._at(), self._conditions[index]))
            choices.append((name, tables.terms(device, guess, self.shipped)))
        members = {}
        for term, usual in tables.terms(tables.default, guess, self.shipped).items():
            own = [(name, terms[term]) for name, terms in choices]
            while own and own[-1][1] == usual:
                own.pop()
            text = "".join(f"{value!r} if {name} else " for name, value in own)
            members[term] = scope.compile(f"{text}{usual!r}", self._at())
        return members

    def _unknowns(self, scope: Scope, guess: Guess) -> dict[str, Expr]:
        kinds = dict.fromkeys(guess.micros, x.FLOAT) | dict.fromkeys(guess.counts, x.INT)
        members = {term: x.named(unknown(term), kind) for term, kind in kinds.items()}
        for term, use in members.items():
            scope.add(Symbol(unknown(term), self._at(), use))
        return members

    def guess(self, axes: dict[str, Any]) -> Guess:
        """The spec's own values for the entry that some axis values belong to."""
        declared = self._declared
        for axis in declared.per:
            if axis not in self._axes:
                raise fail(self._at("per"), f"there is no axis `{axis}`", suggest(axis, self._axes))
        for name in declared.counts:
            if name in declared.micros:
                raise fail(self._at("counts", name), f"`{name}` is in `micros` too", "remove one")
        key = "_".join(label(axis, axes[axis]) for axis in declared.per) or "all"
        if key not in self._guesses:
            scope = Scope()
            for axis in declared.per:
                scope.add(Symbol(axis, None, x.constant(axes[axis])))
            self._guesses[key] = Guess(
                entry=(self._signature.spec.name, self._kernel, key),
                micros={name: self._value(scope, "micros", name) for name in declared.micros},
                counts={name: self._value(scope, "counts", name) for name in declared.counts},
            )
        return self._guesses[key]

    @cached_property
    def shipped(self) -> list[Guess]:
        """The guess for each entry that the kernel's own axes make."""
        per = self._declared.per
        rows = product(*(self._axes[axis] for axis in per))
        return [self.guess(dict(zip(per, values, strict=True))) for values in rows]

    @cached_property
    def _conditions(self) -> list[Expr]:
        return conditions(self._signature)

    def _value(self, scope: Scope, field: str, name: str) -> float:
        place, kind = self._at(field, name), x.FLOAT if field == "micros" else x.INT
        guess = scope.compile(getattr(self._declared, field)[name], place, kind)
        if not guess.static or guess.value <= 0:
            raise fail(place, f"the guess for `{name}` must be a constant above 0")
        return float(guess.value) if field == "micros" else int(guess.value)
