"""The dispatches for one kind of call, on the device and at the shapes at hand.

A structure fixes where each operand lies. Whichever variant wins is fitted to that: an operand that
it cannot take as it is gets copied, converted or prepacked on the way in, or on the way out.
"""

from math import prod
from typing import Any, NamedTuple

from shaderloom.runtime.dispatch.views import View, described, is_dense
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form, same_bytes
from shaderloom.runtime.registry_v1 import DENSE

from .primitives import Host, binding_limit, choose, element_bytes
from .records import FAULTS, OPERAND, PACKED, TEMPORARY, WORK, Choice, Helpers, Kind, Request


class Recipe(NamedTuple):
    host: Host
    helpers: Helpers
    tensors: list[Any]  # a form, a role and a detail; the call's operands come first
    works: list[Any]  # a step, each binding's tensor and if it writes, and what it prepacks or -1


class Tensor(NamedTuple):
    form: Form
    view: View | None
    constant: bool
    packing: Any
    local: int  # its place among the recipe's tensors


def recipe_of(host: Host, helpers: Helpers, kind: Kind) -> Recipe:
    recipe = Recipe(host, helpers, [], [])
    inputs = [[_operand(recipe, each) for each in given] for given in kind.reads]
    _call(recipe, kind.request, inputs, [_operand(recipe, each) for each in kind.writes])
    return recipe


def _operand(recipe: Recipe, operand: Any) -> Tensor:
    form, view, constant, packing = operand
    return Tensor(form, view, constant, packing, _add(recipe, form, OPERAND).local)


def _add(recipe: Recipe, form: Form, role: int = WORK, detail: Any = None) -> Tensor:
    recipe.tensors.append((form, role, detail))
    return Tensor(form, None, False, None, len(recipe.tensors) - 1)


def _as(tensor: Tensor, form: Form, view: View | None = None) -> Tensor:
    """The same memory under another form."""
    return Tensor(form, view, False, None, tensor.local)


def _call(recipe: Recipe, request: Request, inputs: Any, targets: Any) -> Any:
    """Add a call's works, and give its outputs. Those go to `targets`, if there are any."""
    forms = [[tensor.form for tensor in given] for given in inputs]
    choice = choose(recipe.host, request, forms, ())
    if choice.viewed >= 0:
        return [_as(_in_layout(recipe, inputs[choice.viewed][0], "row_major"), choice.made[0])]
    if not choice.dispatches:
        return targets or [_add(recipe, form) for form in choice.made]
    count = len(choice.layouts) - len(choice.made)
    operands = [
        [_readable(recipe, choice, index, tensor) for tensor in inputs[index]]
        if index < len(inputs)
        else []
        for index in range(count)
    ]
    wanted = [
        _as(target, Form(form.shape, form.dtype, target.form.layout), target.view)
        for target, form in zip(targets, choice.made, strict=False)
    ]
    for index, form in enumerate(choice.made):
        direct = wanted and _takes(recipe, choice, count + index, wanted[index])
        operands.append([wanted[index] if direct else _add(recipe, form)])
    views = [_views(recipe, choice, index, given) for index, given in enumerate(operands)]
    if any(views):
        choice = choose(recipe.host, request, forms, views)
    for form, faults in choice.scratch:
        operands.append([_add(recipe, form, FAULTS if faults else WORK, faults)])
    for step, slots in choice.dispatches:
        bindings = [(_bound(operands, index, item), writes) for index, item, writes in slots]
        recipe.works.append((step, bindings, -1))
    outputs = [operands[count + index][0] for index in range(len(choice.made))]
    for made, target in zip(outputs, wanted, strict=False):
        if made.local != target.local:
            _deliver(recipe, request, made, target)
    return wanted or outputs


def _bound(operands: Any, index: int, item: int) -> int:
    if index < 0 or not operands[index]:
        return -1
    local: int = operands[index][min(item, len(operands[index]) - 1)].local
    return local


def _followed(recipe: Recipe, choice: Choice, index: int, tensor: Tensor) -> Any:
    """A tensor's view as the variant's rules read it, or None if the variant cannot follow it."""
    most = binding_limit(recipe.host) // element_bytes(tensor.form.dtype)
    for operand, width, needs in choice.strided:
        if operand == index and tensor.view:
            return described(tensor.view, width, needs, most)
    return None


def _takes(recipe: Recipe, choice: Choice, index: int, tensor: Tensor) -> bool:
    """Whether the variant can use a tensor where it is."""
    if not same_bytes(tensor.form.shape, tensor.form.layout, choice.layouts[index]):
        return False
    return tensor.view is None or _followed(recipe, choice, index, tensor) is not None


def _views(recipe: Recipe, choice: Choice, index: int, given: Any) -> Any:
    if all(tensor.view is None for tensor in given):
        return []
    return [n for tensor in given for n in _followed(recipe, choice, index, tensor) or DENSE]


def _readable(recipe: Recipe, choice: Choice, index: int, tensor: Tensor) -> Tensor:
    layout, packing = choice.layouts[index], None
    for operand, op, attrs in choice.prepacks:
        if operand == index:
            packing = (op, attrs, layout)
    if tensor.packing is not None:
        if packing != tensor.packing:
            raise Error("a weight was prepacked for other shapes: compile the model for these")
        return tensor
    if packing is None and _takes(recipe, choice, index, tensor):
        return tensor
    tensors, works = len(recipe.tensors), len(recipe.works)
    ready = _dense(recipe, _as(tensor, tensor.form, tensor.view))
    if packing is not None:
        ready = _call(recipe, Request(packing[0], packing[1], None, None, None), [[ready]], [])[0]
    ready = _in_layout(recipe, ready, layout)
    if tensor.constant and tensor.view is None and ready.local != tensor.local:
        # What is made from a weight is made once, and kept.
        for local in range(tensors, len(recipe.tensors)):
            form, role, detail = recipe.tensors[local]
            if local == ready.local:
                role, detail = PACKED, (tensor.local, tensor.form, packing, layout)
            recipe.tensors[local] = (form, TEMPORARY if role == WORK else role, detail)
        for place in range(works, len(recipe.works)):
            recipe.works[place] = (recipe.works[place][0], recipe.works[place][1], ready.local)
    return ready


def _flat(tensor: Tensor, size: int, view: View | None = None) -> Tensor:
    return _as(tensor, Form((size,), tensor.form.dtype, "row_major"), view)


def _dense(recipe: Recipe, tensor: Tensor) -> Tensor:
    view = tensor.view
    if view is None or is_dense(view):
        return _as(tensor, tensor.form)
    attrs = (view.extents, view.moves, view.offset)
    request = Request(recipe.helpers.copier, attrs, "row_major", None, None)
    return _as(_call(recipe, request, [[_flat(tensor, view.end)]], [])[0], tensor.form)


def _in_layout(recipe: Recipe, tensor: Tensor, layout: str, targets: Any = ()) -> Tensor:
    """A dense tensor in a layout."""
    form = tensor.form
    if not targets and same_bytes(form.shape, form.layout, layout):
        return _as(tensor, Form(form.shape, form.dtype, layout))
    request = Request(recipe.helpers.convert, (layout,), form.layout, None, None)
    converted: Tensor = _call(recipe, request, [[tensor]], targets)[0]
    return converted


def _deliver(recipe: Recipe, request: Request, made: Tensor, target: Tensor) -> None:
    """Move an output from where its variant could write it to where it belongs."""
    helpers, layout = recipe.helpers, target.form.layout
    if target.view is None:
        _in_layout(recipe, made, layout, [target])
        return
    if request.op == helpers.copier and request.among == helpers.scatters:
        raise Error("no kernel can write through this view")
    size = prod(made.form.shape)
    request = Request(helpers.copier, ((size,), (1,), 0), "row_major", helpers.scatters, None)
    source = _flat(_in_layout(recipe, made, layout), size)
    _call(recipe, request, [[source]], [_flat(target, size, target.view)])
