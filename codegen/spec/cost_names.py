"""A kernel's `costs` to the name `cost` in the scope of each of its variants."""

import ast
import re
from functools import cached_property, partial
from itertools import product
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.model import cost_name

from .axes import label
from .costs import Guess, Terms
from .scopes import Scope, Symbol
from .signatures import Signature


def conditions(signature: Signature) -> list[Expr]:
    """The `when` of each of the library's cost files, which reads the device alone."""
    scope = Scope()
    scope.add(signature.scope.symbol("device"))
    devices = signature.spec.costs.devices
    return [scope.compile(each.when, each.place("when"), x.BOOL) for each in devices]


class KernelCosts:
    def __init__(self, signature: Signature, kernel: str) -> None:
        self._signature, self._kernel = signature, kernel
        self._axes = signature.spec.kernels[kernel].axes
        self._declared = signature.spec.kernels[kernel].costs
        self._at = partial(signature.spec.document.place, "kernels", kernel, "costs")
        self._guesses: dict[str, Guess] = {}

    @property
    def declared(self) -> bool:
        return bool(self._declared.micros or self._declared.counts)

    def define(self, scope: Scope, axes: dict[str, Any]) -> None:
        """Add `cost` to a variant's scope, if its kernel declares any.

        Each term is a local name, and never a constant, so that a fit can give it another value.
        """
        if not self.declared:
            return
        members, devices = {}, self.by_device(axes)
        for term, usual in self.usual(axes).items():
            own = [(condition, terms[term]) for condition, terms in devices]
            while own and own[-1][1] == usual:
                own.pop()
            value = x.constant(usual)
            for condition, number in reversed(own):
                choice = ast.IfExp(condition.node, x.constant(number).node, value.node)
                value = Expr(choice, value.type)
            members[term] = use = x.named(cost_name(term), value.type)
            scope.add(Symbol(cost_name(term), self._at(), use, value, local=True))
        scope.add(Symbol("cost", self._at(), x.named("cost", "mapping", members=members)))

    def usual(self, axes: dict[str, Any]) -> Terms:
        """The terms on a device that no file is for."""
        tables = self._signature.spec.costs
        return tables.terms(tables.default, self.guess(axes), self.shipped)

    def by_device(self, axes: dict[str, Any]) -> list[tuple[Expr, Terms]]:
        """For each of the library's files, its condition and the terms where that holds."""
        tables, guess = self._signature.spec.costs, self.guess(axes)
        terms = [tables.terms(device, guess, self.shipped) for device in tables.devices]
        return list(zip(self._conditions, terms, strict=True))

    def guess(self, axes: dict[str, Any]) -> Guess:
        """The spec's own values for the entry that some axis values belong to."""
        declared = self._declared
        for axis in declared.per:
            if axis not in self._axes:
                raise fail(self._at("per"), f"there is no axis `{axis}`", suggest(axis, self._axes))
        for name in declared.counts:
            if name in declared.micros:
                raise fail(self._at("counts", name), f"`{name}` is in `micros` too", "remove one")
        if declared.like is not None and not re.fullmatch(r"\w+\.\w+", declared.like):
            raise fail(self._at("like"), "`like` names a built-in kernel, as in matmul.tiled")
        key = "_".join(label(axis, axes[axis]) for axis in declared.per) or "all"
        if key not in self._guesses:
            scope = Scope()
            for axis in declared.per:
                scope.add(Symbol(axis, None, x.constant(axes[axis])))
            op, _, kernel = (declared.like or "").partition(".")
            self._guesses[key] = Guess(
                entry=(self._signature.spec.name, self._kernel, key),
                micros={name: self._value(scope, "micros", name) for name in declared.micros},
                counts={name: self._value(scope, "counts", name) for name in declared.counts},
                like=(op, kernel) if declared.like else None,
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
