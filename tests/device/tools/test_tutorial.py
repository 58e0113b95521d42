"""The tutorial, followed block by block as a reader would."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from shaderloom.tools.cli import main

PAGE = Path(__file__).parents[3] / "docs" / "tutorial.md"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run(command):
    program, *arguments = shlex.split(command)
    if program == "shaderloom":
        return main(arguments)
    runpy.run_path(*arguments)
    return 0


def patch(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, capsys, open_device):
    for backend in ("vulkan", "wgpu"):
        with open_device(backend) as device:
            if "f16" not in device.info.features:
                pytest.skip("the counts on the page are for a device with f16")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SHADERLOOM_TUNING", str(tmp_path / "tuning"))
    commands = []
    for language, title, text in BLOCK.findall(PAGE.read_text("utf-8")):
        if language == "diff":
            patch(Path(title), text)
        elif language != "console":
            Path(title).write_text(text)
        for step in text.split("$ ")[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            status, output = run(command), "\n".join(capsys.readouterr())
            assert status == ("FAILED" in step), output
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line}\n{output}"
            commands.append(command.split()[1])
    del sys.modules["my_kernels"]
    assert {"init", "check", "explain", "show", "tune", "generate", "main.py"} <= set(commands)
