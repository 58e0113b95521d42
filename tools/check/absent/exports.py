"""Narrowing an export to one device, and checking what is left for it."""

from dataclasses import replace
from pathlib import Path

from shaderloom.codegen import model
from shaderloom.runtime.errors import Error
from shaderloom.tools.library import open_library
from shaderloom.tools.profiles import Profile

from ..options import FEW_VARIANTS
from ..report import Outcome, Report
from ..subjects import subjects
from .shaders import Inspector
from .survey import Survey

_OF_WEBGPU = frozenset({"f16", "subgroups", "timestamps"})


def for_target(profile: Profile, target: str, features: list[str] | None) -> Profile:
    """The device as an export's host would have it, with only the features that are asked for."""
    device = profile.device
    if target == "cpp" and device.backend != "vulkan":
        cause = f"`{profile.name}` is a WebGPU device, and --to cpp runs on Vulkan"
        raise Error(f"{cause}\n  fix: use --to js, or a profile of Vulkan")
    if target == "js":
        kept = device.features & _OF_WEBGPU
        device = replace(device, backend="wgpu", features=kept, matrix_sizes=(), matrix_shapes=())
    if features is not None:
        device = replace(device, features=device.features.intersection(features))
    return replace(profile, device=device)


class Vetting:
    """Called with an export's library, it gives the variants that the device could never run."""

    def __init__(self, profile: Profile, specs: Path | None) -> None:
        self._profile, self._specs = profile, specs
        self.report = Report(())

    def __call__(self, library: model.Library) -> set[str]:
        own, builtin = open_library(self._specs), open_library(None)
        names = {variant.name for op in library.ops for variant in op.variants}
        outcomes: list[Outcome] = []
        with Inspector(self._profile) as inspector:
            survey = Survey(self._profile, own, inspector, thorough=len(names) <= FEW_VARIANTS)
            for op in library.ops:
                sources = [own] if op.name in own.ops else []
                sources += [builtin] if op.name not in own.library.ops else []
                found = [each for source in sources for each in subjects(source, op.name)]
                # One that the device cannot run may have calls that nothing else serves.
                cut = {each for each in found if each.variant.name not in names}
                if found := [each for each in found if each not in cut or survey.unsupported(each)]:
                    outcomes += survey.check(found, cut)
        self.report = survey.report(outcomes)
        if failed := self.report.having("failed"):
            fix = "mend them, or keep them from this device with `when`"
            raise Error(f"{Report(tuple(failed))}\nnothing was exported\n  fix: {fix}")
        return {outcome.variant for outcome in self.report.having("unsupported")}
