"""Which adapter `open_backend` picks, among made-up ones."""

import threading
import warnings
from types import SimpleNamespace

import pytest

from shaderloom.runtime import backends
from shaderloom.runtime.errors import Error


@pytest.fixture
def machine(monkeypatch):
    """Set each backend's adapters by their kinds. Opening one gives its name."""

    def install(**kinds):
        def load(name):
            if name not in kinds:
                raise Error("no loader")
            infos = [
                SimpleNamespace(backend=name, kind=kind, name=f"{name} {kind}")
                for kind in kinds[name]
            ]
            return SimpleNamespace(
                adapters=lambda: infos, open_adapter=lambda index, validate: infos[index].name
            )

        monkeypatch.setattr(backends, "_load", load)

    monkeypatch.delenv("SHADERLOOM_ADAPTER", raising=False)
    monkeypatch.setattr(backends, "_software_warning", threading.Lock())
    return install


@pytest.mark.parametrize(
    ("kinds", "best"),
    [
        ({"vulkan": ["integrated"], "wgpu": ["discrete"]}, "vulkan integrated"),
        ({"vulkan": ["cpu"], "wgpu": ["integrated"]}, "wgpu integrated"),
        ({"wgpu": ["discrete", "cpu"]}, "wgpu discrete"),
    ],
)
def test_hardware_first_then_vulkan(machine, kinds, best):
    machine(**kinds)
    assert backends.open_backend(None) == best


def test_software_warns_once_unless_asked_for(machine, monkeypatch):
    machine(vulkan=["cpu"], wgpu=["cpu"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        backends.open_backend(None, adapter=0)
        with monkeypatch.context() as patch:
            patch.setenv("SHADERLOOM_ADAPTER", "WGPU")
            assert backends.open_backend(None) == "wgpu cpu"
        assert not caught
        assert [backends.open_backend(None) for _ in range(2)] == ["vulkan cpu"] * 2
    assert len(caught) == 1
    assert "adapter=" in str(caught[0].message)


def test_errors_name_the_cause(machine):
    machine(wgpu=[])
    with pytest.raises(Error, match=r"no vulkan or wgpu device.*\n  vulkan: no loader"):
        backends.open_backend(None)
    with pytest.raises(Error, match="unknown backend 'cuda': use 'vulkan' or 'wgpu'"):
        backends.open_backend("cuda")
    with pytest.raises(Error, match="index or part of a name"):
        backends.open_backend("wgpu", adapter=1.5)
