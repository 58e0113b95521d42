"""The faults that a kernel may report, and the tensor in which it sets their flags.

To the rest of the generator that tensor is ordinary scratch, with a word for each fault. So a raw
shader binds it by name, and a host that knows nothing of faults still runs the kernel.
"""

from shaderloom.codegen.errors import fail

from . import schema
from .specs import Spec

FLAGS = "faults"


def kernel_of(spec: Spec, name: str) -> schema.KernelSpec:
    """A kernel with its op's faults before its own, and with the scratch for their flags."""
    kernel = spec.kernels[name]
    if not (faults := spec.op.faults | kernel.faults):
        return kernel
    flags = schema.ScratchSpec(shape=[str(len(faults))], dtype="i32")
    return kernel.model_copy(update={"faults": faults, "scratch": kernel.scratch | {FLAGS: flags}})


def check_name_is_free(spec: Spec, name: str) -> None:
    op, kernel = spec.op, spec.kernels[name]
    taken = (op.inputs, op.outputs, op.attrs, op.values, kernel.axes, kernel.params, kernel.scratch)
    if (op.faults or kernel.faults) and any(FLAGS in names for names in taken):
        cause = f"`{FLAGS}` names the flags of this kernel's faults, and something else too"
        raise fail(spec.document.place("kernels", name), cause, "rename the other")


def functions(kernel: schema.KernelSpec) -> dict[str, str]:
    """The WGSL function that reports each fault, by its name."""
    return {
        f"fault_{name}": f"fn fault_{name}() {{\n  store_{FLAGS}({index}u, 1);\n}}\n"
        for index, name in enumerate(kernel.faults)
    }
