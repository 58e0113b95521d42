"""Mesa's compilers for GPUs that are not here, unpacked from Debian's packages into one folder.

Nothing is installed. apt gets lists and a cache of its own, and sees an empty system, so it fetches
every library that the drivers need, down to the C library.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import nox

_SUITE = "trixie"
_PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def provide_mesa(session: nox.Session, folder: Path) -> Path:
    """Gives the folder for SHADERLOOM_MESA. One that is named there already is left as it is."""
    if named := os.environ.get("SHADERLOOM_MESA"):
        return Path(named)
    if (done := folder / "complete").exists():
        return folder
    if not (mirror := _debian_mirror()):
        session.skip("needs Debian's apt, or Mesa's drivers and shims in SHADERLOOM_MESA")
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        for part in ("lists/partial", "archives/partial", "none"):
            (state / part).mkdir(parents=True)
        (state / "status").touch()
        suites = (_SUITE, f"{_SUITE}-backports")
        lines = (f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for suite in suites)
        (state / "sources.list").write_text("".join(lines))
        options = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "none",
            "Dir::State::Lists": state / "lists",
            "Dir::State::Status": state / "status",
            "Dir::Cache": state,
            "Debug::NoLocking": 1,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
        fetch = ["install", "--download-only", "--no-install-recommends", "-t", suites[1]]
        session.run(*apt, "update", external=True, silent=True, log=False)
        session.run(*apt, *fetch, *_PACKAGES, external=True, silent=True, log=False)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for package in sorted((state / "archives").glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    done.touch()
    return folder


def _debian_mirror() -> str | None:
    """The one that this machine uses."""
    if not (shutil.which("apt-get") and Path(_KEYRING).exists()):
        return None
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirrors = subprocess.run(listing, capture_output=True, text=True).stdout.split()
    return next((uri for uri in mirrors if uri.endswith("/debian/")), None)
