"""What `Graph.export` calls. It takes the generator, so the package's front door hands it over."""

from collections.abc import Callable
from typing import Any

#: Its last item gives `sl.export`.
FACTORIES: list[Callable[[], Callable[..., Any]]] = []
