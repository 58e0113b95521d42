"""What the exports are built and run with: a C++ toolchain, Node, TypeScript and Chromium.

CI installs what is missing. Elsewhere the system is left alone, and what cannot run is reported.
"""

import os
import shutil
import subprocess
from pathlib import Path

import nox

_TYPESCRIPT = "typescript@7"
_DEBIAN = {"c++": "g++", "cmake": "cmake", "ninja": "ninja-build", "node": "nodejs", "npm": "npm"}
_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
_BROWSER_FOLDERS = ("/usr/lib/chromium", "/usr/lib64/chromium-browser", "/opt/google/chrome")


def provide_compilers(session: nox.Session, tools: Path) -> Path:
    """Gives the folder that has `tsc`."""
    if os.environ.get("SHADERLOOM_CI"):
        missing = [package for program, package in _DEBIAN.items() if not shutil.which(program)]
        headers = Path(os.environ.get("VULKAN_SDK", "/usr"), "include", "vulkan")
        if not headers.is_dir():
            missing.append("libvulkan-dev")
        _install(session, missing)
    prefix = tools / "typescript"
    programs = prefix / "node_modules" / ".bin"
    if not shutil.which("tsc", path=programs) and (npm := shutil.which("npm")):
        options = ["--silent", "--no-audit", "--no-fund", "--no-package-lock", "--prefix", prefix]
        session.log(f"npm install {_TYPESCRIPT}")
        if subprocess.run([npm, "install", *options, _TYPESCRIPT]).returncode:
            session.warn("could not install TypeScript, so the export's types go untested")
    return programs


def provide_chromium(session: nox.Session) -> None:
    """Without one the session is skipped, except in CI."""
    installed = (
        any(map(shutil.which, _BROWSERS)) or Path("/Applications/Google Chrome.app").exists()
    )
    if installed or os.environ.get("SHADERLOOM_CHROMIUM"):
        return
    if not os.environ.get("SHADERLOOM_CI"):
        session.skip("needs Chromium: install it, or set SHADERLOOM_CHROMIUM to its program")
    _install(session, ["chromium"])


def provide_swiftshader(session: nox.Session) -> Path:
    """Gives the manifest of the Vulkan driver in Chromium's folder. Skips as for Chromium."""
    name = "vk_swiftshader_icd.json"
    places = [Path(folder, name) for folder in _BROWSER_FOLDERS]
    if os.environ.get("SHADERLOOM_CI") and not any(map(Path.exists, places)):
        _install(session, ["chromium"])
    for manifest in filter(Path.exists, places):
        return manifest
    if os.environ.get("SHADERLOOM_CI"):
        session.error(f"Chromium has no {name}")
    session.skip(f"needs the {name} of Debian's chromium or of Google Chrome")


def _install(session: nox.Session, packages: list[str]) -> None:
    if not packages:
        return
    if not shutil.which("apt-get"):
        session.error(f"CI needs what Debian calls {', '.join(packages)}")
    apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
    session.run_install(*apt, "update", external=True, silent=True)
    install = [*apt, "install", "-y", "--no-install-recommends", *packages]
    session.run_install(*install, external=True, silent=True)
