"""The one error that translation raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class WgslError(Exception):
    """Source that is not WGSL, or is outside the subset. Lines count from 1."""

    def __init__(self, message: str, fix: str = "", line: int = 0) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.line = line  # 0 until the error passes through the node that caused it

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" + (f"\n  fix: {self.fix}" if self.fix else "")


@contextmanager
def located(line: int) -> Iterator[None]:
    """Give this line to any error that has none yet."""
    try:
        yield
    except WgslError as error:
        error.line = error.line or line
        raise
    except RecursionError:
        raise WgslError("this is nested too deeply", "split it into steps", line) from None
