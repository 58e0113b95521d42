"""Finding the plan for some shapes: the one in use, a cached one patched, or a new one."""

from collections.abc import Callable, Iterable
from typing import Any

from shaderloom.runtime.context import Context
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.tensors.memory import GROWTH
from shaderloom.runtime.weights import Hold

from .arena import Arena, Claim
from .lowering import Outline, lower
from .plan import Plan
from .symbols import Values
from .tasks import ArenaSlot, Block

CACHED_PLANS = 8


class Planner:
    """The plans share their memory, so every change to either goes through `_change`."""

    def __init__(
        self, context: Context, outline: Outline, hold: Hold, unplanned: Hold, budget: int
    ) -> None:
        self._context, self._outline, self._budget = context, outline, budget
        self._hold, self._unplanned = hold, unplanned
        self._arena = Arena(context.memory)
        self._plans: list[Plan] = []  # the latest used comes last
        self._largest: Plan | None = None  # made for the upper bound, and never dropped
        self._changing = False

    @property
    def reserved(self) -> bool:
        return self._largest is not None and not self._changing

    def forget(self) -> None:
        """Drop every plan. The memory stays for those to come."""
        self._plans, self._largest = [], None

    def rebind(self) -> None:
        """Record again, as some state has new storage or a pipeline has arrived."""
        self._recover()
        self._change(self._record, self._plans)

    def plan(self, values: Values) -> Plan:
        self._recover()
        plans = self._plans
        plan = next((plan for plan in plans if plan.values is values), None)
        if plan is None:
            plan = self._patched(reversed(plans), values) or self._new(values)
        if plan is not self._plans[-1]:
            self._plans = [*(other for other in self._plans if other is not plan), plan]
        return plan

    def reserve(self, largest: Values, smaller: Iterable[Values]) -> None:
        """Allocate for the largest shapes, and for the variants that smaller ones choose."""
        self._recover()
        self.forget()
        self._change(self._reserve, self._lower(largest), smaller)

    def _change(self, change: Callable[..., None], *args: Any) -> None:
        """A change that stops halfway, as on Ctrl-C, leaves no plan or slot that can be trusted."""
        self._changing = True
        try:
            change(*args)
        except BaseException:
            self._recover()
            raise
        self._changing = False

    def _recover(self) -> None:
        if self._changing:
            self.forget()
            self._arena = Arena(self._context.memory)
            self._changing = False

    def _reserve(self, plan: Plan, smaller: Iterable[Values]) -> None:
        self._house(plan, self._arena.assign(self._forms(plan), 1))
        for values in smaller:
            try:
                probe = self._lower(values)
            except Error:  # the graph does not take these shapes
                continue
            self._house(probe, self._arena.assign(self._forms(probe), 1))
        plan.start()
        self._plans, self._largest = [plan], plan

    def _patched(self, plans: Iterable[Plan], values: Values, insist: bool = False) -> Plan | None:
        for plan in plans:
            if change := plan.review(values, insist=insist):
                self._change(plan.apply, change)
                return plan
        return None

    def _new(self, values: Values) -> Plan:
        plan = self._lower(values)
        claims = self._arena.assign(self._forms(plan), GROWTH)
        # Under a bound, a slower variant is better than an allocation.
        allocates = claims or not all(constant.storage for constant in plan.constants)
        if allocates and self._largest and self._patched([self._largest], values, insist=True):
            return self._largest
        self._change(self._add, plan, claims)
        return plan

    def _add(self, plan: Plan, claims: list[Claim]) -> None:
        replaced = self._house(plan, claims)
        plan.start()
        plans = self._plans
        # Those that lost a slot are recorded now, so that going back to their shapes is free.
        stale = [old for old in plans if not replaced.isdisjoint(old.slots)]
        spent = [old for old in stale if plan.review(old.values)]
        others = [old for old in plans if old not in spent and old is not self._largest]
        self._plans = [*filter(None, [self._largest]), *others[1 - CACHED_PLANS :], plan]
        self._record(old for old in stale if old in self._plans)
        if not self._largest:
            self._arena.keep(set().union(*(each.slots for each in self._plans)))

    def _lower(self, values: Values) -> Plan:
        lowered = lower(self._context, self._outline, values)
        return Plan(self._context, lowered, values, self._budget)

    def _forms(self, plan: Plan) -> dict[Block, Form]:
        return {block: plan.values.resolve(block.form) for block in plan.blocks}

    def _house(self, plan: Plan, claims: list[Claim]) -> set[ArenaSlot]:
        """Put a plan's constants and blocks on the device. Returns the slots that were replaced."""
        self._unplanned.clear()
        self._context.weights.place(plan.constants, self._hold)
        return self._arena.grow(claims)

    def _record(self, plans: Iterable[Plan]) -> None:
        for plan in plans:
            plan.record()
