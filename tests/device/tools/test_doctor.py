"""`shaderloom doctor`."""

import os

from shaderloom.runtime.backends import list_adapters
from shaderloom.tools.cli import doctor, main
from shaderloom.tools.profiles import load_profile


def test_lists_the_devices_and_the_folders(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SHADERLOOM_TUNING", str(tmp_path / "tables"))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    for name in ("vulkan", "wgpu"):
        assert f"\n{name}\n  0: {list_adapters(name)[0].name}\n" in report
    if os.environ.get("SHADERLOOM_CI"):
        assert "fix:" not in report
    assert f"\ntuning\n  {tmp_path / 'tables'}\n" in report
    assert report.endswith(f"{tmp_path / 'cache'}\n")


def test_gives_a_fix_for_each_thing_missing(capsys, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("SHADERLOOM_SHADERC", str(tmp_path / "libshaderc.so"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(doctor.metadata.Distribution, "discover", lambda **_: iter(()))
    monkeypatch.setattr(doctor, "list_adapters", lambda name: [])
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert report.startswith("shaderloom (not installed), ")
    assert report.count("no device\n    fix: ") == 2
    for fix in ("unset SHADERLOOM_SHADERC", "cargo install naga-cli", "set SHADERLOOM_CACHE"):
        assert fix in report


def test_a_written_profile_is_the_device(device, tmp_path, capsys):
    words = ["doctor", "--backend", device.info.backend, "--write-profile", f"{tmp_path}/own.toml"]
    assert main(words) == 0 and load_profile(tmp_path / "own.toml") == device.info
    assert main(words) == 1 and "exists already" in capsys.readouterr().err
