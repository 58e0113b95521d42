"""What can be learned of a choice's shaders without their device."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

from shaderloom.runtime.dispatch.launches import Choice, Dispatch
from shaderloom.runtime.dispatch.pipelines import pipeline_source
from shaderloom.runtime.errors import Error
from shaderloom.tools.profiles import Profile

from ..report import Usage
from .mesa import Crashed, MesaCompiler, Unavailable
from .validity import NoValidator, problem


class Verdict(NamedTuple):
    status: str = "passed"  # as an outcome's
    detail: str = ""
    usage: Usage | None = None


class Inspector:
    """Validates pipelines and, where Mesa has the device's compiler, builds them."""

    def __init__(self, profile: Profile) -> None:
        self._device = replace(profile.device, backend="vulkan")
        self._verdicts: dict[object, Verdict] = {}
        self._compiler: MesaCompiler | None = None
        #: Where the registers and spills come from, or why there are none.
        self.note = f"no registers or spills are shown, as `{profile.name}` names no Mesa driver"
        if profile.mesa:
            try:
                self._compiler = compiler = MesaCompiler(profile.mesa)
                self.note = f"registers and spills are from {compiler.info.driver}"
                self.note += f", for {compiler.info.name}"
            except Unavailable as error:
                self.note = f"no registers or spills are shown, as {error}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if self._compiler:
            self._compiler.close()

    def inspect(self, choices: Iterable[Choice]) -> Verdict:
        """The worst that is found of any of their pipelines."""
        verdicts = []
        for choice in choices:
            for dispatch in choice.dispatches:
                if (key := (dispatch.step.key, dispatch.constants)) not in self._verdicts:
                    self._verdicts[key] = self._inspected(choice, dispatch)
                verdicts.append(self._verdicts[key])
        usages = [verdict.usage for verdict in verdicts if verdict.usage]
        usage = max(usages, key=lambda u: (u.spills, u.registers or 0), default=None)
        order = ("passed", "untested", "failed")
        worst = max(verdicts, key=lambda v: order.index(v.status), default=Verdict())
        return worst._replace(usage=usage)

    def _inspected(self, choice: Choice, dispatch: Dispatch) -> Verdict:
        """WGSL was validated when it was built. What its overrides do shows in its SPIR-V."""
        step = dispatch.step
        if step.name in choice.library.without_spirv:
            fix = "fix: install shaderc, and generate the package again"
            return Verdict("untested", f"it has no SPIR-V to validate\n{fix}")
        source = pipeline_source(choice, dispatch, self._device)
        verdict = Verdict()
        try:
            if said := problem(source.code, source.constants, choice.variant.requires):
                return Verdict("failed", f"{step.name} is invalid with its constants there: {said}")
        except NoValidator as error:
            verdict = Verdict("untested", str(error))
        if self._compiler is None or not source.requires <= self._compiler.info.features:
            return verdict
        try:
            return verdict._replace(usage=self._compiler.usage(source))
        except Crashed as error:
            return Verdict("failed", str(error))
        except Error as error:
            return Verdict("failed", f"Mesa's driver refuses it: {error}")
