"""Other libraries on the same GPU. Each is used if it is installed and finds the card."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Protocol

from ..cases import Link, Model
from ..measure import Timing

MODULES = {"torch": "torch_cuda", "ort": "ort_webgpu", "ncnn": "ncnn_vulkan"}


class Absent(Exception):
    """Why a peer cannot run here."""


class Contender(Protocol):
    """Its timings are None for work that it has no form of."""

    name: str

    def describe(self) -> str: ...

    def link(self, link: Link, links: int) -> Timing | None: ...

    def model(self, model: Model) -> Timing | None: ...


def installed(names: Iterable[str]) -> Iterator[Contender]:
    for name in names:
        try:
            yield import_module(f".{MODULES[name]}", __name__).Peer()
        except (ImportError, Absent) as reason:
            print(f"{name}: left out ({reason})")
