"""Running a shader on the host, with every access watched. docs/checking.md tells what it finds.

All the threads of a dispatch run in step, as NumPy arrays under a mask (`threads`, `values`). Each
access is held to its bounds (`memory`), and noted until the next barrier (`shadow`). So `races` are
found from the accesses themselves, in whatever order a driver would have run them, and `subgroups`
may have any width. `loops` that run on are watched for progress. `wgsl` and `spirv` turn a shader
into functions on a `machine`.
"""

from .findings import Endless, Finding, Stray, TooLong, Unchecked
from .machine import TRACER, Launch, Program, Run, run
from .memory import Tensor
from .shaders import SUBGROUP_SIZES, explain, explain_lanes, load

__all__ = [
    "SUBGROUP_SIZES",
    "TRACER",
    "Endless",
    "Finding",
    "Launch",
    "Program",
    "Run",
    "Stray",
    "Tensor",
    "TooLong",
    "Unchecked",
    "explain",
    "explain_lanes",
    "load",
    "run",
]
