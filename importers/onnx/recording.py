"""Recording nodes in a graph, and noting all that stands in the way.

A model, the branch of an If that is taken, and an op's function body are all recorded by `record`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK, Array
from shaderloom.runtime.graph.recorder import NoKernel
from shaderloom.runtime.graph.symbols import Symbol

from . import custom, fusions, host, precision, ranks, schemas, table
from .files import contents
from .model import NEWEST_OPSET, SHORT, Model, Node, Port, numpy_dtype
from .opsets import upgrade
from .siblings import merge_products
from .terms import BF16, INT64, Blocked, Context, Dtype, Need, Term, natural_dtype
from .tidying import tidy
from .uses import COUNTS, MOVES, find_uses

# What NumPy or a mapping raises when a node's inputs and attributes contradict each other.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
_F16, _F32, _I32 = map(np.dtype, ("float16", "float32", "int32"))
#: These take bf16 as it is. Any other op computes in f32, and its result is rounded.
_KEEP_BF16 = MOVES | {"Cast", "CastLike", "Identity", "Shape", "Size", "Where"}


def prepare(context: Context, model: Model) -> Model:
    """Note what is wrong with any node as it stands, and tidy the model and the bodies in it."""
    model = upgrade(model)
    for node in model.nodes:
        node.faults = list(custom.faults(node) if node.mapping else table.faults(node))
        for fault in node.faults:
            context.report(f"{context.within}{node.op}: {fault}", node.label)
        node.attrs |= {name: prepare(context, body) for name, body in node.bodies.items()}
    return merge_products(tidy(model), context.graph.device.info.max_binding_bytes)


def declare(context: Context, port: Port) -> Term:
    """An input of the graph, which the host can read too."""
    if port.dtype is None or port.shape is None:
        raise Error("it must be a tensor with a declared dtype and rank")
    if len(port.shape) > MAX_RANK:
        flat, dims = context.graph._flat_input(port.name, port.shape, context.stored(port.dtype))
        return Term(context, port.name, port.dtype, device=flat, dims=dims)
    value = context.graph.input(port.name, port.shape, context.stored(port.dtype))
    term = Term(context, port.name, port.dtype, device=value)
    precision.apply_uses(term)
    host.take_from_device(term)
    return term


def record(context: Context, model: Model, given: Mapping[str, Term]) -> list[Term]:
    """The outputs of a prepared model, given its inputs and what it captures."""
    outer, terms = context.uses, dict(given)
    readers = Counter(name for node in model.nodes for name in node.inputs)
    returned = {name for _, name in model.outputs}
    readers.update([*given, *(name for _, name in model.outputs)])

    def find(name: str, reader: str, place: str) -> Term:
        if name not in terms and name in model.constants:
            terms[name] = constant(context, contents(model.constants[name]), name)
        elif name not in terms:
            fault = context.report(f"{reader}: no node computes `{name}`", place)
            terms[name] = Term(context, name, INT64, fault=fault)
        return terms[name]

    context.uses = outer and find_uses(model)
    try:
        for node in model.nodes:
            inputs = [find(name, node.op, node.label) if name else None for name in node.inputs]
            terms.update(zip(node.outputs, _add(context, node, inputs), strict=False))
            for name in returned.intersection(node.outputs):
                terms[name].returned = True
            readers.subtract(node.inputs)
            for name in node.inputs:
                if name and not readers[name]:
                    terms[name].release()
    finally:
        context.uses, context.floats = outer, None
    return [find(name, "output", port.name) for port, name in model.outputs]


def apply(op: str, first: Term, *others: Term | None, **attrs: Any) -> Term:
    """The result of one more standard op, for a mapping that is made of them."""
    context, floats = first.context, first.context.floats
    node = Node(op, [], [""], attrs, op, NEWEST_OPSET)
    node.inputs = [term.name if term else "" for term in (first, *others)]
    if fault := next(table.faults(node), None):
        raise Error(fault)
    try:
        return _map(_blank(context, node, [first, *others]))[0]
    finally:
        context.floats = floats


def converted(term: Term, dtype: Dtype) -> Term:
    if term.dtype == dtype:
        return term
    return apply("Cast", term, to=helper.np_dtype_to_tensor_dtype(dtype))


def constant(context: Context, array: Any, name: str = "") -> Term:
    array = np.asarray(array)
    term = Term(context, name, array.dtype, array)
    if array.dtype.kind in "OSU":
        term.host, term.fault = None, ("weight: tensors of strings are not supported", name)
    return term


def fault_of(error: Exception, what: str, place: str) -> tuple[str, str]:
    if isinstance(error, Blocked):
        return error.args[0], error.args[1]
    cause = error if isinstance(error, Error) else f"its inputs and attributes conflict: {error}"
    return f"{what}: {cause}", place


def _blank(context: Context, node: Node, inputs: Sequence[Term | None]) -> Term:
    name = next(filter(None, node.outputs), "")
    return Term(context, name, INT64, op=node.op, node=node, inputs=inputs)


def _add(context: Context, node: Node, inputs: Sequence[Term | None]) -> list[Term]:
    first = _blank(context, node, inputs)
    # The steps of a function body go by the node that it stands for.
    naming = nullcontext() if context.within else context.graph._open().labelled(_named(node))
    try:
        with naming:
            results = _map(first)
    except (Blocked, Error, *_MALFORMED) as error:
        fault = fault_of(error, context.within + node.op, node.label)
        if first.host is None and host.is_shape_arithmetic(first):
            with suppress(Error, *_MALFORMED):  # then the first fault stands
                host.read_back(first)  # as for a bound of a slice that needs all 64 bits
        first.fault = fault
        # What the host knows may never be needed on the device.
        if first.host is None:
            context.report(*fault)
        results = [first] * len(node.outputs)
    results = [term.alias() if term in inputs else term for term in results]
    for name, term in zip(node.outputs, results, strict=False):
        term.name = term.name or name
    return results


def _named(node: Node) -> str:
    return f"{node.op} `{node.label}`"


def _map(term: Term) -> list[Term]:
    """A term for each output of a node. `term` is filled in as the first."""
    node, context = term.node, term.context
    assert node
    given = [each for each in term.inputs if each]
    if node.faults:
        raise Blocked(f"{context.within}{node.op}: {node.faults[0]}", node.label)
    for each in given:
        if each.fault and each.host is None:
            raise Blocked(*each.fault)
    term.dtype = _dtype(node, term.inputs)
    if node.op == "Cast" and given[0].dtype == term.dtype and given[0].constant is None:
        return [given[0]]
    term.fed = any(each.fed for each in given)
    term.host = host.evaluate(node, term.inputs, term.dtype)
    if isinstance(term.host, np.ndarray) and not term.fed and not _spread(term.host):
        if term.constant is None:
            term.need = Need.EXACT  # it follows from shapes
        else:
            term.op, term.inputs = "", ()  # no pattern looks behind a constant
        return [term]
    results = _compute(term, node, {each.dtype for each in given})
    if len(results) < len(node.outputs):
        raise Error(f"only {len(results)} of its {len(node.outputs)} outputs can be computed")
    return results


def _compute(term: Term, node: Node, dtypes: set[Dtype]) -> list[Term]:
    """Record a node in the dtypes that it has kernels for."""
    if node.mapping:
        with term.context.graph._open().needing_kernels():
            return custom.call(term.context, node, term.inputs)
    as_it_is = node.op in _KEEP_BF16 or node.bodies or "Sequence" in node.op
    mapped = node.op in table.MAPPINGS
    # A function's steps are not rounded, as those inside a kernel are not.
    narrow = dtypes & ({BF16} if mapped else {BF16, _F16})
    if narrow and not as_it_is:
        return _widened(term, node, narrow, _F32)
    try:
        return _by_mapping(term, node) if mapped else _by_body(term, node)
    except Error as error:
        narrow = {dtype for dtype in dtypes if dtype.kind in "iu" and dtype.itemsize == 1}
        if not narrow or (not isinstance(error, NoKernel) and node.op not in ("Div", "Mod", "Pow")):
            raise
    return _widened(term, node, narrow, _F32 if node.op == "MaxPool" else _I32)


def _widened(term: Term, node: Node, narrow: set[Dtype], wide: Dtype) -> list[Term]:
    inputs = [t and (converted(t, wide) if t.dtype in narrow else t) for t in term.inputs]
    results = _map(_blank(term.context, node, inputs))
    dtypes = [each and each.dtype for each in term.inputs]
    for index, result in enumerate(results[: len(node.outputs)]):
        wanted = schemas.output_dtype(node, index, dtypes) or (None if index else term.dtype)
        if node.outputs[index] and wanted in narrow and result.dtype == wide:
            results[index] = converted(result, np.dtype(wanted))
    return results


def _by_mapping(term: Term, node: Node) -> list[Term]:
    context = term.context
    with context.graph._open().needing_kernels():
        results: Any = None if ranks.is_elementwise(term) else fusions.fuse(term)
        if results is None:
            precision.assign(term, node.op, term.inputs)
            mapping = ranks.mapping(term) or table.MAPPINGS[node.op]
            results = table.call(mapping, node, context, term.inputs)
    results = results if isinstance(results, list) else [results]
    dtypes, terms = [each and each.dtype for each in term.inputs], []
    for index, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
        if result is None:  # it was not asked for
            result = Term(context, name, term.dtype)
        elif not isinstance(result, Term):
            stated = schemas.output_dtype(node, index, dtypes)
            dtype = natural_dtype(result, stated, term.dtype)
            if isinstance(term.host, Symbol) and not term.fed and dtype == INT64:
                # Indices that follow from shapes alone are uploaded once for each resize.
                shape = None if result.rank is None else result.shape
                result = context.upload(term.host, INT64, shape)
            result = replace(term, name=name, dtype=dtype, device=result, uploads={})
        terms.append(result)
    return terms


def _by_body(term: Term, node: Node) -> list[Term]:
    context, outer = term.context, term.context.within
    body = schemas.body(node, [each and (each.dtype, each.fixed_shape) for each in term.inputs])
    given = zip((port.name for port in body.inputs), filter(None, term.inputs), strict=True)
    context.within = outer or f"{node.op}, in its function body: "
    try:
        results = iter(record(context, prepare(context, body), dict(given)))
    finally:
        context.within = outer
    terms = [next(results) if name else Term(context, "", term.dtype) for name in node.outputs]
    for name, each in zip(node.outputs, terms, strict=True):
        if each not in term.inputs:
            each.name = name
    return terms


def _spread(array: Array) -> bool:
    """Whether it is a large broadcast, which a shader is to fill."""
    return array.size > SHORT and 0 in array.strides and not array.flags.forc


def _dtype(node: Node, inputs: Sequence[Term | None]) -> Dtype:
    """The ONNX dtype of a node's first output, as far as that is known before it is mapped."""
    dtypes = [each.dtype if each else None for each in inputs]
    if node.op in COUNTS:
        return INT64
    if node.op == "ConstantOfShape":
        return np.asarray(node.attrs.get("value", np.float32(0))).dtype
    for attr in ("to", "dtype") if node.version else ():
        if attr in node.attrs:
            return np.dtype(numpy_dtype(node.attrs[attr]))
    found = (schemas.output_dtype(node, 0, dtypes), *dtypes, _F32)
    return next(dtype for dtype in found if dtype is not None)
