"""A graph's symbols as formulas that a host can work out."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.codegen.emit.translation import JS, Dialect, Translation, Untranslatable
from shaderloom.codegen.emit.translation.dialects import MOST_WHOLE
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import of_layout
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.graph.symbols import Symbol
from shaderloom.runtime.registry_v1 import Library, Op

from .ops import Ops
from .portable import arrays, graphs, onnx
from .portable.primitives import NATIVE
from .portable.records import HOST, SYMBOL, Formula

Function = Callable[..., Any]
#: A function, and the arguments to call it with.
Applied = tuple[Function, Sequence[Any]]

_WAY_OUT = (
    "compute it with arithmetic on sizes, or with graph.host of min, max, abs or np.arange; "
    "or compute it in your own program, and feed it as a graph.scalar or a graph.input"
)
_NUMPY_DTYPES = {"int16": "i16", "uint16": "u16", "int64": "i64", "uint64": "i64", "float64": "f64"}
_NUMPY_DTYPES |= {dtype.numpy.name: name for name, dtype in DTYPES.items()}
_ARITHMETIC: dict[Function, Function] = {
    operator.add: graphs.add,
    operator.sub: graphs.subtract,
    operator.mul: graphs.multiply,
    operator.truediv: graphs.divide,
    operator.floordiv: graphs.floor_divide,
    operator.mod: graphs.remainder,
    operator.pow: graphs.power,
}
_ON_LISTS = (
    abs,
    bool,
    float,
    int,
    len,
    list,
    math.floor,
    math.prod,
    math.sqrt,
    max,
    min,
    sum,
    tuple,
)
_GRAPH, _ONNX = "shaderloom.runtime.graph.", "shaderloom.importers.onnx."
#: What stands for a function that takes the same arguments. Ours go by name, as some need `onnx`.
TWINS: dict[Function | str, Function] = {
    np.arange: arrays.numbers,
    np.ndarray.item: arrays.element,
    np.ravel: arrays.flattened,
    np.shape: arrays.shape_of,
    np.size: arrays.size_of,
    operator.eq: graphs.equal,
    operator.getitem: arrays.item_of,
    f"{_GRAPH}destinations._equal": graphs.equal,
    f"{_GRAPH}recorder._as_array": arrays.for_upload,
    f"{_GRAPH}symbols._item": arrays.item_of,
    f"{_GRAPH}symbols._slice": arrays.part_of,
    f"{_GRAPH}symbols.plain": arrays.plain,
    "shaderloom.runtime.operators.indexing._position": graphs.position,
    "shaderloom.runtime.operators.indexing._whole": graphs.whole_index,
    f"{_ONNX}ops_einsum._diagonal": onnx.diagonal,
    f"{_ONNX}ops_images._scaled_size": onnx.scaled_size,
    f"{_ONNX}ops_indexing._flat_places": onnx.flat_places,
    f"{_ONNX}ops_integer._taps": onnx.taps,
    f"{_ONNX}ops_quantized._blocks": onnx.blocks,
    f"{_ONNX}ops_shapes._narrow": onnx.narrowed,
    f"{_ONNX}ranks._broadcast": onnx.broadcast_size,
}
#: Those that bind a call, which a host's dispatcher does.
BINDING: dict[str, Function] = {
    f"{_GRAPH}inference._output_shapes": graphs.output_shapes,
    f"{_GRAPH}movement.joining_axis": graphs.joined_axis,
    f"{_GRAPH}movement._picks": graphs.picks,
}
#: Guards that only say why a plan is not a faster one. A host would choose as well without them.
ADVISORY = (f"{_GRAPH}patterns._refuses", f"{_GRAPH}lowering._settles")


def translation(dialect: Dialect) -> Translation:
    return Translation(dialect, NATIVE, {of_layout: graphs.of_layout})


def name_of(function: Function) -> str:
    own = getattr(function, "__qualname__", None) or repr(function)
    return f"{getattr(function, '__module__', None) or ''}.{own}".lstrip(".").removeprefix(
        "__main__."
    )


def _dtype(given: Any) -> str:
    return _NUMPY_DTYPES[np.dtype(given).name]


def _element_function(op: str, attrs: Any) -> Function:
    return onnx.ELEMENTWISE["Fmod" if op == "Mod" and dict(attrs).get("fmod") else op]


def _computed(op: str, attrs: Any, dtype: str, *inputs: Any) -> Applied:
    if op in onnx.ELEMENTWISE:
        return arrays.elementwise, (_element_function(op, attrs), _dtype(dtype), *inputs)
    function, count, defaults = onnx.OPS[op]
    settings = [dict(attrs).get(name, default) for name, default in defaults.items()]
    padded = (*inputs, *[None] * (count - len(inputs)))
    return onnx.compute, (function, _dtype(dtype), padded, settings)


def _computed_one(op: str, attrs: Any, dtype: str, dtypes: Sequence[str], row: Any) -> Applied:
    own = [_dtype(each) for each in dtypes]
    return onnx.compute_one, (_element_function(op, attrs), _dtype(dtype), own, row)


#: What stands for a function whose arguments must change, given those.
REWRITES: dict[Function | str, Callable[..., Applied]] = {
    np.array: lambda value, dtype=None: (arrays.array_of, (value, dtype and _dtype(dtype))),
    np.equal: lambda a, b: (arrays.elementwise, (graphs.equal, "bool", a, b)),
    "shaderloom.runtime.dispatch.calls.check_attr": lambda attr, value: (
        graphs.listed_attr,
        (attr.name, attr.length, value),
    ),
    f"{_ONNX}host._as_given": lambda array, dtype: (arrays.array_of, (array, _dtype(dtype))),
    f"{_ONNX}host._compute": _computed,
    f"{_ONNX}host._scalar": _computed_one,
    f"{_ONNX}terms._pack": lambda items, shape, dtype: (onnx.packed, (items, shape, _dtype(dtype))),
}


class Formulas:
    """Those of one graph. `libraries` has the library of each op that it calls, by the op's id."""

    def __init__(self, ops: Ops, libraries: Mapping[int, Library], builtin: Library) -> None:
        self._ops, self._libraries, self._builtin = ops, libraries, builtin
        self._trial = translation(JS)
        self._places: dict[Symbol, int] = {}
        self.symbols: list[Symbol] = []
        self.table: list[Formula] = []

    def index(self, symbol: Symbol) -> int:
        if symbol not in self._places:
            formula = self._formula(symbol)
            self._places[symbol] = len(self.table)
            self.symbols.append(symbol)
            self.table.append(formula)
        return self._places[symbol]

    def tree(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return (SYMBOL, self.index(value))
        if isinstance(value, np.ndarray):
            return arrays.make(_dtype(value.dtype), value.shape, self.tree(value.ravel().tolist()))
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, tuple | list | range):
            items = [self.tree(item) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if type(value) is int:
            return max(-MOST_WHOLE, min(value, MOST_WHOLE))
        if callable(value):
            self._trial.callee(value)
        elif not isinstance(value, bool | float | str | None):
            raise Untranslatable(f"it is given a {type(value).__name__}")
        return value

    def _formula(self, symbol: Symbol) -> Formula:
        if symbol._function is None:
            return Formula(None, (), repr(symbol))
        try:
            function, arguments = self._applied(symbol._function, symbol._args)
            return Formula(self.tree(function), self.tree(arguments), "")
        except Untranslatable as reason:
            self._trial = translation(JS)
            name = name_of(symbol._function)
            cause, fix = str(reason), _WAY_OUT
            if name.startswith(_ONNX):
                cause = "it works on the model's dynamic sizes in NumPy"
                fix = "export the model from its framework with fixed sizes"
            message = f"the host function `{name}` cannot be exported, as {cause}"
            raise Error(f"{message}\n  fix: {fix}") from None

    def _applied(self, function: Function, args: Sequence[Any]) -> Applied:
        name = name_of(function)
        key = name if name.startswith("shaderloom.") else function
        if any(function is each for each in _ON_LISTS):
            return arrays.on_lists, (function, *args)
        if any(function is each for each in _ARITHMETIC):
            return graphs.arithmetic, (_ARITHMETIC[function], *args)
        if any(key is each or key == each for each in TWINS):
            return TWINS[key], args
        if any(key is each or key == each for each in REWRITES):
            return REWRITES[key](*args)
        if name in BINDING:
            op, given, attrs, _ = args
            library = self._libraries.get(id(op), self._builtin)
            inputs = given if BINDING[name] is graphs.output_shapes else [given]
            return BINDING[name], self._call(library, op, inputs, attrs)
        if name == f"{_GRAPH}patterns._takes":
            dispatcher, library, op, inputs, attrs, shape, _ = args
            return graphs.gives, (
                *self._call(library, dispatcher.op(library, op), inputs, attrs),
                shape,
            )
        if name.startswith("shaderloom.runtime."):
            return function, args
        if name.startswith("shaderloom."):
            return arrays.on_lists, (function, *args)
        raise Untranslatable("it is Python code of your own, which no other host can run")

    def _call(self, library: Library, op: Op, inputs: Any, attrs: Any) -> tuple[Any, ...]:
        return (HOST,), self._ops.index(library, op.name), [flat([g]) for g in inputs], attrs
