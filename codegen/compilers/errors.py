"""What the wrappers of the outside compilers raise."""


class CompileError(Exception):
    """A compiler refused a shader. `line` counts from 1 in the source given; 0 is unknown."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line = line
        self.message = message

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


class TooCostly(CompileError):
    """A compiler was stopped at its limit of time or memory."""


class ToolMissing(Exception):
    """A compiler is absent or too old, which is no fault of the shader."""

    def __init__(self, tool: str, fix: str) -> None:
        super().__init__(tool, fix)
        self.tool = tool
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.tool} was not found: {self.fix}"


class NoDriver(Exception):
    """There is no naga-cli to validate WGSL, and no driver on which wgpu could."""
