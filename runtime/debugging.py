"""What `Device(debug=True)` needs of a debugger.

A debugger rewrites shaders, which takes the generator, and the runtime imports none of that. So the
package's front door tells this module how to get one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .backends.protocol import Backend
    from .faults import Faults
    from .registry_v1 import Library, Variant


class Debugger(Protocol):
    def choose_backend(self, named: str | None) -> str | None:
        """The backend to open, or None for the best. Raises `Error` if it cannot be debugged."""

    def attach(self, backend: "Backend", faults: "Faults") -> "Backend":
        """The backend, made to instrument its pipelines and to report what they record."""

    def watch(self, library: "Library", op: str, variant: "Variant") -> "Variant":
        """The variant to run in place of this one. It has the same key."""


#: Its last item makes a debugger for a new device.
FACTORIES: list[Callable[[], Debugger]] = []
