"""A kernel's `costs` to the name `cost` in the scope of each of its variants."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import fail, suggest

from . import schema
from .costs import Guess
from .scopes import Scope, Symbol
from .signatures import Signature

Label = Callable[[str, Any], str]


class KernelCosts:
    def __init__(self, signature: Signature, kernel: str, label: Label) -> None:
        self._signature, self._kernel, self._label = signature, kernel, label
        self._axes = signature.spec.kernels[kernel].axes
        self._declared: schema.Costs = signature.spec.kernels[kernel].costs
        self._at = partial(signature.spec.document.place, "kernels", kernel, "costs")
        self._guesses: dict[str, Guess] = {}

    def define(self, scope: Scope, axes: dict[str, Any]) -> None:
        """Add `cost`. A term on which every device agrees is folded into the rules."""
        if not (self._declared.micros or self._declared.counts):
            return
        tables, guess = self._signature.spec.costs, self.guess(axes)
        usual = tables.terms(tables.default, guess, self._shipped)
        # The default's own condition matters only where a later file's could also hold.
        devices = (
            tables.devices[:-1] if tables.devices[-1:] == (tables.default,) else tables.devices
        )
        choices = []
        for index, device in enumerate(devices):
            name = f"has_costs_{index}"
            scope.add(scope.derived(name, self._at(), self._conditions[index]))
            choices.append((name, tables.terms(device, guess, self._shipped)))
        members = {}
        for term, value in usual.items():
            own = [(name, terms[term]) for name, terms in choices]
            while own and own[-1][1] == value:
                own.pop()
            text = "".join(f"{number!r} if {name} else " for name, number in own)
            members[term] = scope.compile(f"{text}{value!r}", self._at())
        scope.add(Symbol("cost", self._at(), x.named("cost", "mapping", members=members)))

    def guess(self, axes: dict[str, Any]) -> Guess:
        """The spec's own values for the entry that some axis values belong to."""
        declared = self._declared
        for axis in declared.per:
            if axis not in self._axes:
                raise fail(self._at("per"), f"there is no axis `{axis}`", suggest(axis, self._axes))
        for name in declared.micros.keys() & declared.counts.keys():
            raise fail(self._at("counts", name), f"`{name}` is in `micros` too", "remove one")
        label = "_".join(self._label(axis, axes[axis]) for axis in declared.per) or "all"
        if label not in self._guesses:
            scope = Scope()
            for axis in declared.per:
                scope.add(Symbol(axis, None, x.constant(axes[axis])))
            self._guesses[label] = Guess(
                entry=(self._signature.spec.name, self._kernel, label),
                micros={name: self._value(scope, "micros", name) for name in declared.micros},
                counts={name: self._value(scope, "counts", name) for name in declared.counts},
            )
        return self._guesses[label]

    def _value(self, scope: Scope, field: str, name: str) -> float:
        place, kind = self._at(field, name), x.FLOAT if field == "micros" else x.INT
        guess = scope.compile(getattr(self._declared, field)[name], place, kind)
        if not guess.static or guess.value <= 0:
            raise fail(place, f"the guess for `{name}` must be a constant above 0")
        return float(guess.value) if field == "micros" else int(guess.value)

    @cached_property
    def _shipped(self) -> list[Guess]:
        per = self._declared.per
        rows = product(*(self._axes[axis] for axis in per))
        return [self.guess(dict(zip(per, values, strict=True))) for values in rows]

    @cached_property
    def _conditions(self) -> list[x.Expr]:
        """Each file's `when`, which reads the device alone."""
        scope = Scope()
        scope.add(self._signature.scope.symbol("device"))
        devices = self._signature.spec.costs.devices
        return [scope.compile(each.when, each.place("when"), x.BOOL) for each in devices]
