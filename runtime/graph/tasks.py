"""What a graph is lowered to: calls with their variants chosen, on blocks of memory."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shaderloom.runtime.dispatch.calls import Given
from shaderloom.runtime.dispatch.dispatcher import Dispatcher, Forced
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.views import View, through_views
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Library
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Storage
from shaderloom.runtime.weights import ConstantTensor

from .nodes import Node, Value
from .symbols import Symbol, Values

#: A view, or a symbol for one. It is None, or stands for None, where no view will do.
AnyView = View | Symbol | None
#: Those of some operands, by name and item, each in the order in which the variant walks it.
Views = tuple[tuple[tuple[str, int], AnyView], ...]


@dataclass(eq=False, slots=True)
class ArenaSlot:
    """A buffer or a texture of a graph's working memory."""

    storage: Storage | None = None


@dataclass(eq=False, slots=True)
class Block:
    """The memory of one tensor and its views. Its form may hold symbols."""

    form: Form
    home: ConstantTensor | TensorData | ArenaSlot | None = (
        None  # the arena finds those that have none
    )
    first: int = -1  # the waves in which it is first and last used
    last: int = -1


@dataclass(frozen=True, slots=True)
class Place:
    """A block, as an operand sees it."""

    block: Block
    form: Form
    # Where in the block each element is, by its row-major index, unless the form's layout says so.
    view: AnyView = None
    trail: tuple[Node, ...] = ()  # the nodes that moved it with no dispatch
    source: "Place | None" = None  # what the trail's one node reads, if that fills its block

    @property
    def storage(self) -> Storage:
        home = self.block.home
        assert home and home.storage
        return home.storage


Bound = Place | list[Place] | None


class Request(NamedTuple):
    """What the dispatcher is asked. The forms and attrs may hold symbols."""

    library: Library
    op: str
    forms: list[Given]
    attrs: tuple[Any, ...]
    forced: Forced
    layout: str | None

    def at(self, values: Values) -> "Request":
        forms, attrs = values.resolve(self.forms), values.resolve(self.attrs)
        return Request(self.library, self.op, forms, attrs, self.forced, self.layout)

    def choose(self, dispatcher: Dispatcher, values: Values, views: Views = ()) -> Choice:
        """Views never bear on which variant runs. It is an error if that one refuses them."""
        choice = dispatcher.choose(*self.at(values))
        if views:
            return through_views(choice, dict(values.resolve(views)), dispatcher.device)
        return choice


@dataclass(eq=False, slots=True)
class Group:
    """The tasks that make the same request at every shape, as a model's layers do."""

    request: Request
    reads: frozenset[Symbol]
    choice: Choice
    views: Views = ()
    runs: bool = False  # it has tasks, and was not only asked about or folded


@dataclass(eq=False, slots=True)
class Task:
    group: Group
    bound: Mapping[str, Bound]  # every operand and scratch tensor, by name
    outputs: tuple[Value, ...]
    fused: tuple[str, ...] = ()
    absorbed: tuple[str, ...] = ()  # the ops that only move, which its loads and stores do
    labels: tuple[str, ...] = ()  # what its faults name


class Guard(NamedTuple):
    """Something that a plan takes to hold of the shapes."""

    test: Callable[..., bool]
    args: tuple[Any, ...]
    reads: frozenset[Symbol]


@dataclass
class Lowered:
    tasks: list[Task] = field(default_factory=list)
    groups: dict[Hashable, Group] = field(default_factory=dict)
    guards: dict[Hashable, Guard] = field(default_factory=dict)
    inputs: dict[str, Place] = field(default_factory=dict)
    uploads: dict[Symbol, Place] = field(default_factory=dict)  # what the host computes
    outputs: dict[str, Place] = field(default_factory=dict)
