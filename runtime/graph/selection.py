"""What one lowering has asked the dispatcher, and what it has taken to hold of the shapes."""

from collections.abc import Callable, Sequence
from typing import Any

from shaderloom.runtime.dispatch.dispatcher import Dispatcher, Forced
from shaderloom.runtime.dispatch.operands import mapped
from shaderloom.runtime.registry_v1 import Library

from .symbols import Values, freeze, symbols_in
from .tasks import Bound, Group, Guard, Lowered, Request, Views


class Selection:
    """Both are noted in `result`, as a plan must check them again at other shapes."""

    def __init__(self, dispatcher: Dispatcher, values: Values) -> None:
        self._dispatcher, self._values = dispatcher, values
        self.result = Lowered()

    def assume(self, test: Callable[..., bool], *args: Any) -> bool:
        """Whether a test holds now. If it does, the plan serves only shapes where it does."""
        if not test(*self._values.resolve(args)):
            return False
        if reads := symbols_in(args):
            self.result.guards[test, freeze(args)] = Guard(test, args, reads)
        return True

    def select(
        self,
        library: Library,
        op: str,
        inputs: Sequence[Bound],
        attrs: tuple[Any, ...],
        forced: Forced,
        layout: str | None,
    ) -> Group:
        forms = [mapped(lambda place: place.form, given) for given in inputs]
        return self.group(Request(library, op, forms, attrs, forced, layout))

    def group(self, request: Request, views: Views = ()) -> Group:
        key = freeze((request, views))
        if (group := self.result.groups.get(key)) is None:
            choice = request.choose(self._dispatcher, self._values, views)
            reads = symbols_in((request, views))
            group = self.result.groups[key] = Group(request, reads, choice, views)
        return group
