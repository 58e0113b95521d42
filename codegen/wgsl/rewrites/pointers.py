"""Pointers into buffers and workgroup memory, which neither GLSL nor wgpu can pass to a function.

A function that takes one is copied for each place that it is called with, and takes that place's
indices in place of the pointer. A texture or a sampler is passed in the same way.
"""

from dataclasses import dataclass, replace

from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.editing import Editor
from shaderloom.codegen.wgsl.errors import WgslError, located

from .parsed import Parsed, within

MAX_COPIES = 256
_SPACES = ("storage", "workgroup", "uniform")


@dataclass(frozen=True)
class _Place:
    path: str  # from a module-scope variable on, with `{}` for each index
    indices: tuple[str, ...] = ()


def unshadow(shader: Parsed) -> str:
    """Rename each local that hides a module-scope variable, so that `specialize` can name those."""
    if not _specialized(shader):
        return shader.source
    editor, hidden, names = shader.editor, {node.name for node in shader.variables}, {}
    for node in (node for function in shader.functions for node in within(function)):
        if isinstance(node, s.Variable | s.Field) and node.name in hidden:
            names[id(node)] = shader.fresh(f"{node.name}_local")
            editor.tokens[editor.next(node.span[0], node.name)] = names[id(node)]
        elif isinstance(node, s.Name) and id(shader.target(node)) in names:
            editor.tokens[editor.next(node.span[0], node.text)] = names[id(shader.target(node))]
    return editor.result()


def specialize(shader: Parsed) -> str:
    return _Specializer(shader).run() if _specialized(shader) else shader.source


def _kind(shader: Parsed, type_: s.Node | None) -> str:
    """ "pointer" or "handle" for a type that cannot be passed as it is, and else nothing."""
    match shader.unaliased(type_):
        case s.Name(text="ptr", template=[s.Name(text=space), *_]) if space in _SPACES:
            return "pointer"
        case s.Name(text=name) if name not in shader.declared:
            return "handle" if name.startswith(("texture_", "sampler")) else ""
    return ""


def _specialized(shader: Parsed) -> dict[str, s.Function]:
    return {
        function.name: function
        for function in shader.functions
        if any(_kind(shader, field.type) for field in function.parameters)
    }


class _Specializer:
    def __init__(self, shader: Parsed) -> None:
        self.shader, self.generic = shader, _specialized(shader)
        self.blank = shader.editor.fork()
        self.names: dict[tuple[str, ...], str] = {}  # of the copies, by function and paths
        self.copies: dict[str, list[str]] = {name: [] for name in self.generic}

    def run(self) -> str:
        editor = self.shader.editor
        for function in self.shader.functions:
            if function.name not in self.generic:
                with located(function.line):
                    self.body(function, editor, {})
        for name, function in self.generic.items():
            first, *others = self.copies[name] or [""]
            editor.replace(*function.whole, first)
            for text in others:
                editor.declare(text)
        return editor.result()

    def body(self, function: s.Function, editor: Editor, places: dict[int, _Place]) -> None:
        """`places` has what each pointer stands for, by the `id` of its declaration."""
        for node in within(function):
            match node:
                case s.Name() if isinstance(field := self.shader.target(node), s.Field):
                    if _kind(self.shader, field.type) == "handle":
                        editor.replace(*node.span, places[id(field)].path)
                case s.Variable(value=s.Unary(operator="&") | s.Name() as value):
                    # The header of a `for` has no room for the indices.
                    is_statement = editor.original[node.span[0] - 1] != "("
                    is_pointer = (
                        isinstance(value, s.Unary) or id(self.shader.target(value)) in places
                    )
                    if is_statement and is_pointer and self.place(value, editor, places):
                        self.pin(node, value, editor)
                        places[id(node)] = self.place(value, editor, places) or _Place("")
                case s.Call() if isinstance(callee := self.shader.target(node.callee), s.Function):
                    if callee.name in self.generic:
                        editor.replace(*node.span, self.call(node, callee, editor, places))

    def pin(self, node: s.Variable, value: s.Node, editor: Editor) -> None:
        """Work out a pointer's indices once, just before it is declared."""
        while isinstance(value, s.Unary | s.Member | s.Index):
            if isinstance(value, s.Index):
                name, start = self.shader.fresh(f"{node.name}_{value.span[1]}"), node.span[0]
                index = editor.copy(*value.index.span)
                editor.tokens[start] = f"let {name} = {index}; {editor.tokens[start]}"
                editor.replace(*value.index.span, name)
            value = value.operand if isinstance(value, s.Unary) else value.base

    def place(self, node: s.Node, editor: Editor, places: dict[int, _Place]) -> _Place | None:
        match node:
            case s.Unary(operator="&" | "*"):
                return self.place(node.operand, editor, places)
            case s.Member() if base := self.place(node.base, editor, places):
                return replace(base, path=f"{base.path}.{node.name}")
            case s.Index() if base := self.place(node.base, editor, places):
                index = f"u32({editor.text(*node.index.span)})"
                return _Place(base.path + "[{}]", (*base.indices, index))
            case s.Name() if variable := self.shader.variable(node):
                shared = "binding" in variable.attributes or variable.space == ["workgroup"]
                return _Place(variable.name) if shared else None
        return places.get(id(self.shader.target(node)))

    def call(
        self, node: s.Call, callee: s.Function, editor: Editor, places: dict[int, _Place]
    ) -> str:
        if len(node.arguments) != len(callee.parameters):
            cause = f"`{callee.name}` takes {len(callee.parameters)} arguments"
            raise WgslError(cause, line=node.line)
        arguments, given = list[str](), {}
        for field, argument in zip(callee.parameters, node.arguments, strict=True):
            if not _kind(self.shader, field.type):
                arguments.append(editor.text(*argument.span))
            elif place := self.place(argument, editor, places):
                given[field.name] = place
                arguments += place.indices
            else:
                cause = f"the variable behind `{field.name}` of `{callee.name}` cannot be told"
                fix = "pass a module-scope variable, or a pointer that a `let` statement declares"
                raise WgslError(cause, fix, node.line)
        return f"{self.copy(callee, given)}({', '.join(arguments)})"

    def copy(self, function: s.Function, given: dict[str, _Place]) -> str:
        """The name of the function's copy for these places."""
        key = (function.name, *(place.path for place in given.values()))
        if key in self.names:
            return self.names[key]
        if len(self.names) >= MAX_COPIES:
            cause = f"pointers are passed in more ways than the limit of {MAX_COPIES}"
            raise WgslError(cause, "pass an index instead", function.line)
        name = self.names[key] = self.shader.fresh(f"{function.name}_{len(self.names)}")
        editor, parameters, places = self.blank.fork(), list[str](), {}
        opener = function.span[0] + 1
        closer = editor.closer(opener)
        for field in function.parameters:
            if field.name not in given:
                parameters.append(editor.copy(*field.span))
                continue
            path, count = given[field.name].path, len(given[field.name].indices)
            indices = tuple(self.shader.fresh(f"{field.name}_{name}_{n}") for n in range(count))
            parameters += [f"{index}: u32" for index in indices]
            places[id(field)] = _Place(path, indices)
            if _kind(self.shader, field.type) == "pointer":
                pointer = f" let {field.name} = &{path.format(*indices)};"
                editor.tokens[editor.next(closer, "{")] += pointer
        editor.replace(function.span[0], closer + 1, f"{name}({', '.join(parameters)})")
        self.body(function, editor, places)
        self.copies[function.name].append(editor.text(*function.whole))
        return name


def root(shader: Parsed, node: s.Node | None) -> s.Variable | None:
    """The module-scope variable that a reference or a pointer leads into."""
    while node:
        match node:
            case s.Unary(operator="&" | "*"):
                node = node.operand
            case s.Member() | s.Index():
                node = node.base
            case s.Name() if variable := shader.variable(node):
                return variable
            case s.Name() if isinstance(local := shader.target(node), s.Variable):
                node = local.value if is_pointer(shader, local.value) else None
            case _:
                break
    return None


def is_pointer(shader: Parsed, node: s.Node | None) -> bool:
    while isinstance(node, s.Name) and not shader.variable(node):
        local = shader.target(node)
        node = local.value if isinstance(local, s.Variable) else None
    return isinstance(node, s.Unary) and node.operator == "&"


def simplify(shader: Parsed) -> str:
    """Drop the names of pointer types. Nothing changes a uniform, so its value serves as well."""
    editor = shader.editor
    for declaration in shader.declared.values():
        if isinstance(declaration, s.Alias) and _kind(shader, declaration.type) == "pointer":
            editor.replace(*declaration.whole, "")
    for node in (node for function in shader.functions for node in within(function)):
        match node:
            case s.Variable(value=s.Node() as value) if _kind(shader, node.type) == "pointer":
                editor.replace(node.span[0] + 2, value.span[0], " =")
            case s.Unary(operator="&" | "*") if variable := root(shader, node):
                if variable.space == ["uniform"]:
                    editor.tokens[editor.next(node.span[0], node.operator)] = " "
    return editor.result()


def accesses(shader: Parsed) -> tuple[set[str], set[str]]:
    """The module-scope variables that are read, and those that are written."""
    nodes = [node for function in shader.functions for node in within(function)]
    targets, unread = list[s.Node | None](), list[s.Node | None]()
    for node in nodes:
        match node:
            case s.Assign():
                targets.append(node.target)
                if node.operator == "=":
                    unread.append(node.target)
            case s.Call(callee=s.Name(text=name), arguments=[first, *_]):
                if name.startswith("atomic") or name == "textureStore":
                    targets.append(first)
                if name in ("arrayLength", "atomicStore", "textureStore", "textureDimensions"):
                    unread.append(first)
            case s.Variable() if is_pointer(shader, node.value):
                unread.append(node.value)
    skipped = set()
    for reference in unread:
        while isinstance(reference, s.Unary | s.Member | s.Index):
            reference = reference.operand if isinstance(reference, s.Unary) else reference.base
        skipped.add(id(reference))
    names = [node for node in nodes if isinstance(node, s.Name) and id(node) not in skipped]
    read = {variable.name for node in names if (variable := root(shader, node))}
    return read, {variable.name for target in targets if (variable := root(shader, target))}
