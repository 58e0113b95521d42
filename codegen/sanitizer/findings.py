"""How a run ends early."""

#: A line of the shader, and then the line of each call that led there.
Site = tuple[int, ...]


class Finding(Exception):
    """A mistake in the shader. A race also has the `other` access."""

    def __init__(self, site: Site, cause: str, fix: str, other: Site = ()) -> None:
        super().__init__(cause)
        self.site, self.cause, self.fix, self.other = site, cause, fix, other


class Stray(Finding):
    """An access out of bounds. Unlike the other mistakes, it does the same on every run."""


class Endless(Finding):
    """A loop that never ends, unless it `waits` for a workgroup that is running in step with it."""

    waits = False


class Unchecked(Exception):
    """The shader does something that cannot be run here. That says nothing against it."""


class TooLong(Unchecked):
    """The run used up its budget."""
