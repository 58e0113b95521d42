"""A rendered template as tokens: what it defines, what it names, and what must go before it."""

from collections.abc import Callable, Iterator

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.wgsl import Editor, extensions

_DECLARING = ("fn", "let", "const", "var")
_BEFORE_A_CALL = ("return", "else", "do")


class TemplateText:
    """Its directives and its `@uninitialized` marks are taken out of `editor`, and kept here.

    `carried` is the WGSL of a GLSL template. What that names and defines counts as the template's.
    """

    def __init__(
        self,
        text: str,
        language: str,
        locate: Callable[[int], Place],
        carried: "TemplateText | None" = None,
    ) -> None:
        self.carried = carried
        self.editor, self.language, self.locate = Editor(text, language), language, locate
        self.names = self.editor.names()
        self.directives: list[str] = []
        self.extensions: list[str] = []  # of GLSL
        self.uninitialized: set[str] = set()
        if language == "wgsl":
            self.defined = {
                self._declared(at) for word in _DECLARING for at in self.editor.find(word)
            }
            self.features = extensions.used(self.editor, self.defined)
            self._take_wgsl_directives()
            self._take_marks()
            self._check_declarations()
        else:
            self.defined = {self.editor.at(at) for at in self.glsl_functions()}
            self.features = {"subgroups"} if any(map(self._uses_subgroups, self.names)) else set()
            self._take_glsl_directives()
        if carried:
            self.names |= carried.names
            self.defined |= carried.defined
            self.features |= carried.features
            self.uninitialized |= carried.uninitialized

    def place(self, token: int | None) -> Place:
        return self.locate(0 if token is None else self.editor.lines[token])

    def place_of(self, *texts: str) -> Place:
        """Where these tokens first follow one another."""
        if self.carried and not self.editor.has(*texts):
            return self.carried.place_of(*texts)
        return self.place(next(self.editor.find(*texts), None))

    def calls(self, name: str) -> bool:
        return self.editor.has(name, "(") or bool(self.carried and self.carried.calls(name))

    def may_write(self, binding: str) -> bool:
        """False where WGSL only passes on or assigns items of an array that it names."""
        if self.carried and self.carried.may_write(binding):
            return True
        tokens = self.editor.original
        for at in self.editor.find(binding):
            if self.language != "wgsl" or tokens[at + 1] != "[":
                return True
            callee = tokens[at - 2]
            is_argument = tokens[at - 1] == "(" and (callee.isidentifier() or callee == ">")
            is_value = is_argument or tokens[at - 1] in ("=", ",", "return")
            if not is_value or self.editor.at(self.editor.closer(at + 1) + 1) not in (
                ";",
                ",",
                ")",
            ):
                return True
        return False

    def glsl_functions(self) -> Iterator[int]:
        """The name of each function where it is declared, which is after its type."""
        tokens = self.editor.original
        in_macros = {at for span in self.editor.directives() for at in range(*span)}
        for at in self.editor.find("("):
            kind, name = tokens[at - 2], tokens[at - 1]
            typed = kind.isidentifier() and kind not in _BEFORE_A_CALL
            if typed and name.isidentifier() and in_macros.isdisjoint((at - 2, at)):
                yield at - 1

    def _uses_subgroups(self, name: str) -> bool:
        function = name.startswith("subgroup") and name[8:9].isupper() and name not in self.defined
        return name.startswith(("gl_Subgroup", "gl_NumSubgroups")) or (
            function and self.calls(name)
        )

    def _declared(self, keyword: int) -> str:
        editor = self.editor
        return editor.at(
            editor.next(keyword, ">") + 1 if editor.at(keyword + 1) == "<" else keyword + 1
        )

    def _take(self, start: int, end: int) -> None:
        self.directives.append(self.editor.copy(start, end))
        self.editor.replace(start, end, "")

    def _take_wgsl_directives(self) -> None:
        editor = self.editor
        for start in sorted(
            at for word in ("enable", "requires", "diagnostic") for at in editor.find(word)
        ):
            # Anywhere else it is an attribute, or a mistake that the compiler will point to.
            if editor.original[start - 1] in ("", ";", "}") and editor.at(
                end := editor.next(start, ";")
            ):
                self._take(start, end + 1)

    def _take_glsl_directives(self) -> None:
        for start, end in self.editor.directives():
            if self.editor.at(start + 1) == "extension":
                self.extensions.append(self.editor.at(start + 2))
            if self.editor.at(start + 1) in ("version", "extension"):
                self._take(start, end)

    def _take_marks(self) -> None:
        editor = self.editor
        for at in editor.find("@", "uninitialized", "var", "<", "workgroup"):
            self.uninitialized.add(self._declared(at + 2))
            editor.replace(at, at + 3, "var")

    def _check_declarations(self) -> None:
        editor = self.editor
        for at in editor.find("@", "binding"):
            fix = "declare the tensor in the spec, or give the shader its own `@compute` function"
            raise fail(self.place(at), "the toolkit declares a template's bindings", fix)
        for at in editor.find("override"):
            name = editor.at(at + 1)
            if editor.at(editor.next(at, "=", ";")) == ";" and editor.original.count(name) > 1:
                fix = "give it a default, or make it a param and list that under `specialize`"
                raise fail(self.place(at), f"the override `{name}` has no value", fix)
