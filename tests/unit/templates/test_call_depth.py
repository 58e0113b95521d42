"""Past 13 nested calls, NVIDIA's driver leaves a tensor-core kernel's arrays in memory."""

import functools

from shaderloom.codegen.spirv.module import decode
from shaderloom.generated import LIBRARY

FUNCTION, FUNCTION_CALL = 54, 57


def depth_of(code):
    callees = {}
    for opcode, operands in decode(code):
        if opcode == FUNCTION:
            current = callees[operands[1]] = set()
        elif opcode == FUNCTION_CALL:
            current.add(operands[2])

    @functools.cache
    def depth(function):
        return 1 + max(map(depth, callees[function]), default=0)

    return max(map(depth, callees))


def test_no_tensor_core_kernel_nests_its_calls_too_deeply():
    depths = {
        step.name: depth_of(LIBRARY.shader(op, step, "spv").read_bytes())
        for op in LIBRARY.ops
        for variant in LIBRARY.variants(op)
        if "cooperative_matrix" in variant.requires
        for step in variant.steps
    }
    assert max(depths.values()) > 3
    assert not {name: depth for name, depth in depths.items() if depth > 13}
