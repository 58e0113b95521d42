"""The virtual environment that the nox sessions share."""

import copy
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from provision import Provisioner

ROOT = Path(__file__).resolve().parent.parent
_SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"


class Environment:
    """An editable install, with the dependency groups and extras that a session names.

    `tools` adds shaderc and a Vulkan device, and `validation` what the tests check them with.
    Commands see all of the caller's variables, such as HF_HUB_*.
    """

    def __init__(
        self,
        session: nox.Session,
        *,
        groups: Sequence[str] = (),
        extras: Sequence[str] = (),
        tools: bool = False,
        validation: bool = False,
    ) -> None:
        self._session = session
        self._venv = ROOT / ".nox" / "shared"
        self._variables = {"PATH": os.environ["PATH"], "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        # Python compiles a module when it is first imported, and so pip need not compile them all.
        self._variables["PYTHONDONTWRITEBYTECODE"] = ""
        self._install(groups, extras)
        if tools:
            provisioner = Provisioner(session, self._which("python"), ROOT / ".nox" / "tools")
            self._variables |= provisioner.provide(validation=validation)

    def run(self, program: str, *arguments: str, quiet: bool = False, **variables: str) -> None:
        variables = self._variables | {"PATH": self._path()} | variables
        variables["VIRTUAL_ENV"] = str(self._venv)
        self._session.run(self._which(program), *arguments, env=variables, silent=quiet)

    def add_to_path(self, folder: Path) -> None:
        self._variables["PATH"] += f"{os.pathsep}{folder}"

    def add_program(self, program: str, package: str) -> None:
        """Take a program that is not on the path from conda-forge, if micromamba is there."""
        prefix = ROOT / ".nox" / "tools" / program
        self.add_to_path(prefix / "bin")
        if self._which(program) == program and shutil.which("micromamba"):
            options = ["-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
            self._session.run_install("micromamba", "create", *options, package, external=True)

    def separate(self, folder: Path) -> "Environment":
        """An empty virtual environment with the same tools."""
        self._session.run(sys.executable, "-m", "venv", str(folder))
        other = copy.copy(self)
        other._venv = folder
        other._variables = self._variables | {"PYTHONPATH": ""}
        return other

    def _path(self) -> str:
        return os.pathsep.join([str(self._venv / _SCRIPTS), self._variables["PATH"]])

    def _which(self, program: str) -> str:
        return shutil.which(program, path=self._path()) or program

    def _install(self, groups: Sequence[str], extras: Sequence[str]) -> None:
        """Call pip only for what this pyproject.toml has not installed already."""
        pyproject = ROOT / "pyproject.toml"
        digest = hashlib.sha256(f"{ROOT}{sys.version}".encode()).hexdigest()[:16]
        record = self._venv / f"installed-{digest}.txt"
        if not record.exists():
            self._session.run_install(sys.executable, "-m", "venv", "--clear", str(self._venv))
            record.touch()

        config = nox.project.load_toml(pyproject)
        wanted = ["--editable=.", *nox.project.dependency_groups(config, *groups)]
        for extra in extras:
            wanted += config["project"]["optional-dependencies"][extra]
        version = hashlib.sha256(pyproject.read_bytes()).hexdigest()
        lines = record.read_text().splitlines()
        installed = lines if lines[:1] == [version] else [version]
        if missing := [item for item in wanted if item not in installed]:
            command = [self._which("python"), "-m", "pip", "install", "--no-compile", *missing]
            self._session.run_install(*command, env=self._variables, silent=True)
            record.write_text("\n".join(installed + missing))
