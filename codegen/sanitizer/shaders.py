"""A listing as a program, and what is found in it in the author's terms."""

from shaderloom.codegen.compilers.errors import CompileError, ToolMissing
from shaderloom.codegen.errors import Place, Problem
from shaderloom.codegen.instrument.listing import Listing
from shaderloom.codegen.wgsl import WgslError

from .findings import Finding, Site, Unchecked
from .machine import Program, Run
from .spirv import SpirvProgram
from .wgsl import WgslProgram

#: Those of every GPU, from the most common.
SUBGROUP_SIZES = (32, 64, 16, 8, 128, 4)

_MOST_LINES = 3


def load(listing: Listing) -> Program:
    """Raises `Unchecked`."""
    try:
        if listing.language == "wgsl":
            return WgslProgram(listing.code, listing.uninitialized)
        return SpirvProgram(listing.spirv())
    except ToolMissing as missing:
        raise Unchecked(f"its GLSL needs {missing.tool}, which was not found") from None
    except (CompileError, WgslError) as error:
        raise Unchecked(error.message) from None


def explain(finding: Finding, listing: Listing) -> str:
    place, *callers = _places(finding.site, listing)
    lines = [str(Problem(place, finding.cause)), *(f"  called from {each}" for each in callers)]
    if finding.other and finding.other != finding.site:
        other, *callers = _places(finding.other, listing)
        lines.append(f"  the other access is at {other}")
        lines += [f"    {other.line} | {excerpt}"] if (excerpt := other.excerpt()) else []
        lines += [f"  called from {each}" for each in callers]
    return "\n".join([*lines, f"  fix: {finding.fix}"])


def explain_lanes(runs: list[tuple[Run, Listing]], lanes: int) -> str:
    """Where a shader whose results are wrong may have assumed another size of subgroup."""
    absent = [(site, listing) for run, listing in runs for site in run.absent_lanes]
    used = [(site, listing) for run, listing in runs for site in run.subgroup_sites]
    cause = f"this reads from a lane that is inactive, or past the last of {lanes}"
    if not absent:
        cause = f"this works on a subgroup of {lanes} lanes"
    places = dict.fromkeys(_places(*each)[0] for each in (absent or used)[: 8 * _MOST_LINES])
    return "\n".join(str(Problem(place, cause)) for place in list(places)[:_MOST_LINES])


def _places(site: Site, listing: Listing) -> list[Place]:
    """The author's lines among those of a site, or else their file."""
    return [*dict.fromkeys(filter(None, map(listing.place, site)))] or [listing.locate(0)]
