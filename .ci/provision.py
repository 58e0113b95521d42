"""Provide the native tools that a machine lacks: from conda-forge if micromamba is there, else apt.

What already works is left alone, and a software driver is added only where Vulkan finds no device,
or only a software one that ends long loops early.
conda-forge's packages go under .nox/, and reach commands through the variables returned.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import nox

_PROBE = Path(__file__).with_name("probe.py")
_LAVAPIPE = "share/vulkan/icd.d/lvp_icd*.json"
_DRIVER_LISTS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")


class Provisioner:
    def __init__(self, session: nox.Session, python: str, folder: Path) -> None:
        self._session = session
        self._python = python
        self._folder = folder
        self._variables: dict[str, str] = {}

    def provide(self, *, validation: bool) -> dict[str, str]:
        """Install what is missing, and give the variables under which it is found."""
        if (naga := self._folder / "naga" / "bin").is_dir():
            self._prepend("PATH", naga)
        if sys.platform == "linux":
            # Mesa complains on every start without it.
            self._variables["XDG_RUNTIME_DIR"] = self._get("XDG_RUNTIME_DIR") or str(self._folder)
        self._provide_shaderc(validation)
        self._provide_vulkan(validation)
        return self._variables

    def _provide_shaderc(self, validation: bool) -> None:
        if not self._from_conda("recent-shaderc", "shaderc", self._use_shaderc):
            self._require("shaderc", "shaderc", self._use_shaderc, "glslc libshaderc1")
            self._lacking(
                "this shaderc is too old to build the tensor-core kernels: install micromamba, "
                "or a current Vulkan SDK, and run again"
            )
        if validation:
            self._require("programs", "shaderc", self._use_shaderc, "glslc spirv-tools")

    def _provide_vulkan(self, validation: bool) -> None:
        if sys.platform != "linux":
            if not self._works("layers" if validation else "device"):
                self._lacking("only wgpu may work here: install the Vulkan SDK for Vulkan too")
            return
        self._require("loader", "libvulkan-loader", self._use_loader, "libvulkan1")
        self._require("device", "mesa-lavapipe", self._use_lavapipe, "mesa-vulkan-drivers")
        if not self._from_conda("long-loops", "mesa-lavapipe", self._use_only_lavapipe):
            self._lacking(
                "this software driver ends long loops early, so kernels that have them raise an "
                "error: install micromamba, and run again with VK_DRIVER_FILES unset"
            )
        if validation:
            self._require(
                "layers", "vulkan-validation-layers", self._use_layers, "vulkan-validationlayers"
            )

    def _lacking(self, message: str) -> None:
        if os.environ.get("SHADERLOOM_CI"):
            self._session.error(message)
        self._session.warn(message)

    def _require(self, need: str, conda: str, use: Callable[[Path], None], apt: str) -> None:
        if not (self._from_conda(need, conda, use) or self._from_apt(need, apt)):
            self._session.error(
                f"could not provide {conda}. Install micromamba and run again, or install it "
                f"yourself: conda-forge's {conda}, Debian's {apt}, or the Vulkan SDK.\n"
                f"{self._probe(need)}"
            )

    def _from_conda(self, need: str, package: str, use: Callable[[Path], None]) -> bool:
        """Each package has its own prefix, so that none holds another back a version."""
        if self._works(need):
            return True
        prefix = self._folder / package
        # conda writes the prefix into its files, so a checkout that has moved starts again.
        done = prefix / "complete"
        if not (done.exists() and done.read_text() == str(prefix)):
            if not shutil.which("micromamba"):
                return False
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "-c", "conda-forge"]
            if not self._call("micromamba", "create", "-qy", "-p", str(prefix), *channel, package):
                return False
            done.write_text(str(prefix))
        before = dict(self._variables)
        self._use_runtime(prefix)
        use(prefix)
        if self._works(need):
            return True
        self._variables = before
        return False

    def _from_apt(self, need: str, packages: str) -> bool:
        if not shutil.which("apt-get"):
            return False
        apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
        if shutil.which(apt[0]):
            self._call(*apt, "update")
            self._call(*apt, "install", "-y", "--no-install-recommends", *packages.split())
        return self._works(need)

    def _use_shaderc(self, prefix: Path) -> None:
        self._prepend("PATH", prefix / ("Library/bin" if sys.platform == "win32" else "bin"))
        libraries = [*prefix.glob("lib/libshaderc*.so.1"), *prefix.glob("lib/libshaderc*.dylib")]
        if libraries and not self._get("SHADERLOOM_SHADERC"):
            self._variables["SHADERLOOM_SHADERC"] = str(libraries[0])

    def _use_loader(self, prefix: Path) -> None:
        self._expose(prefix / "lib" / "libvulkan.so.1")

    def _use_lavapipe(self, prefix: Path) -> None:
        # The loader ignores added drivers when the user has named some.
        named = [name for name in _DRIVER_LISTS if self._get(name)]
        for manifest in prefix.glob(_LAVAPIPE):
            self._prepend(named[0] if named else "VK_ADD_DRIVER_FILES", manifest)

    def _use_only_lavapipe(self, prefix: Path) -> None:
        """Vulkan has found no GPU, so this hides none. Drivers that the user has named stay."""
        if not any(map(os.environ.get, _DRIVER_LISTS)):
            for manifest in prefix.glob(_LAVAPIPE):
                self._variables["VK_DRIVER_FILES"] = str(manifest)

    def _use_layers(self, prefix: Path) -> None:
        """The manifest names its library without a folder, so write one that has the folder."""
        name = "VkLayer_khronos_validation.json"
        manifest = json.loads((prefix / "share/vulkan/explicit_layer.d" / name).read_text())
        library = Path(manifest["layer"]["library_path"]).name
        manifest["layer"]["library_path"] = str(prefix / "lib" / library)
        (prefix / "layer").mkdir(exist_ok=True)
        (prefix / "layer" / name).write_text(json.dumps(manifest))
        # This also hides the system's older layers, of the same name.
        self._prepend("VK_LAYER_PATH", prefix / "layer")
        # A loader older than the layers would refuse the extension that configures them.
        self._variables["VK_LOADER_DISABLE_INST_EXT_FILTER"] = "1"

    def _use_runtime(self, prefix: Path) -> None:
        """NumPy loads the system's C++ runtime first, and conda's libraries may need a newer one.
        The system's own drivers work with a newer one too, but never with an older."""
        runtime = prefix / "lib" / "libstdc++.so.6"
        if not runtime.exists():
            return
        show = "import ctypes; ctypes.CDLL('libstdc++.so.6'); print(open('/proc/self/maps').read())"
        if _runtime_version(runtime.resolve().name) > _runtime_version(
            self._run("-c", show).stdout
        ):
            self._expose(runtime)
            self._expose(prefix / "lib" / "libgcc_s.so.1")

    def _expose(self, library: Path) -> None:
        """Put one library on the search path. The rest of its folder would shadow the system's."""
        link = library.parent.parent / "exposed" / library.name
        link.parent.mkdir(exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(library)
        self._prepend("LD_LIBRARY_PATH", link.parent)

    def _get(self, name: str) -> str:
        return self._variables.get(name, os.environ.get(name, ""))

    def _prepend(self, name: str, path: Path) -> None:
        others = [item for item in self._get(name).split(os.pathsep) if item not in ("", str(path))]
        self._variables[name] = os.pathsep.join([str(path), *others])

    def _works(self, need: str) -> bool:
        return self._probe(need).endswith("yes")

    def _probe(self, need: str) -> str:
        done = self._run(str(_PROBE), need)
        # A fault in the package is no reason to install anything.
        if done.returncode:
            self._session.error(f"the check for {need} crashed:\n{done.stderr}")
        return done.stdout.strip()

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        variables = os.environ | self._variables
        command = [self._python, *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def _call(self, *command: str) -> bool:
        self._session.log(" ".join(command))
        return subprocess.run(command).returncode == 0


def _runtime_version(text: str) -> int:
    found = re.search(r"libstdc\+\+\.so\.6\.0\.(\d+)", text)
    return int(found[1]) if found else 0
