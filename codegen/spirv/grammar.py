"""The numbers of the SPIR-V specification that shaderloom uses."""

from enum import IntEnum


class Opcode(IntEnum):
    NAME, MEMBER_NAME, EXTENSION, EXT_INST, ENTRY_POINT = 5, 6, 10, 12, 15
    EXECUTION_MODE, CAPABILITY, EXECUTION_MODE_ID, MODULE_PROCESSED = 16, 17, 331, 330
    DECORATE, MEMBER_DECORATE = 71, 72
    UNDEFINED, LINE, NO_LINE = 1, 8, 317

    VOID, BOOL, INT, FLOAT, VECTOR, MATRIX, IMAGE, SAMPLER, SAMPLED_IMAGE = range(19, 28)
    ARRAY, RUNTIME_ARRAY, STRUCT, POINTER, FORWARD_POINTER = 28, 29, 30, 32, 39
    COOPERATIVE_MATRIX, TENSOR_LAYOUT, TENSOR_VIEW = 4456, 5370, 5371

    TRUE, FALSE, CONSTANT, COMPOSITE, NULL = 41, 42, 43, 44, 46
    SPEC_TRUE, SPEC_FALSE, SPEC_CONSTANT, SPEC_COMPOSITE, SPEC_OP = range(48, 53)

    FUNCTION, PARAMETER, FUNCTION_END, CALL, VARIABLE = 54, 55, 56, 57, 59
    LOAD, STORE, COPY_MEMORY, ARRAY_LENGTH = 61, 62, 63, 68
    ACCESS_CHAIN, IN_BOUNDS_CHAIN, POINTER_CHAIN, COPY = 65, 66, 67, 83
    ATOMIC_LOAD, ATOMIC_STORE, COMPARE_EXCHANGE = 227, 228, 230
    MATRIX_LOAD, MATRIX_STORE, MATRIX_LENGTH, TENSOR_LOAD, TENSOR_STORE = (
        4457,
        4458,
        4460,
        5367,
        5368,
    )
    MATRIX_MULTIPLY_ADD, CONTROL_BARRIER, MEMORY_BARRIER = 4459, 224, 225
    IMAGE_FETCH, IMAGE_READ, IMAGE_WRITE, IMAGE_SIZE_AT_LEVEL, IMAGE_SIZE = 95, 98, 99, 103, 104

    EXTRACT_DYNAMIC, INSERT_DYNAMIC, SHUFFLE, INSERT = 77, 78, 79, 82
    CONSTRUCT, EXTRACT, UNSIGNED_CONVERT, SIGNED_CONVERT, BITCAST = 80, 81, 113, 114, 124
    ADD, SUBTRACT, MULTIPLY, DIVIDE, SHIFT_LEFT, BIT_AND, BIT_NOT = (
        128,
        130,
        132,
        134,
        196,
        199,
        200,
    )
    FLOAT_CONVERT, FLOAT_ADD, DOT = 115, 129, 148
    AND, SELECT, LESS, LESS_OR_EQUAL = 167, 169, 176, 178  # the last two are unsigned
    PHI, SELECTION_MERGE, LABEL, BRANCH, BRANCH_IF = 245, 247, 248, 249, 250
    LOOP_MERGE, SWITCH, RETURN_VALUE = 246, 251, 254


class Decoration(IntEnum):
    SPEC_ID, BLOCK, BUFFER_BLOCK, ROW_MAJOR, ARRAY_STRIDE, MATRIX_STRIDE = 1, 2, 3, 4, 6, 7
    BUILT_IN, NON_WRITABLE, NON_READABLE, BINDING, SET, OFFSET = 11, 24, 25, 33, 34, 35


class StorageClass(IntEnum):
    OPAQUE, UNIFORM, WORKGROUP, PRIVATE, PUSH_CONSTANT, STORAGE = 0, 2, 4, 6, 9, 12
    INPUT, FUNCTION = 1, 7


LOCAL_SIZE, LOCAL_SIZE_ID = 17, 38  # execution modes
WORKGROUP_SIZE = 25  # a built-in

#: The instructions that declare a type.
TYPES = frozenset(
    [
        *range(Opcode.VOID, Opcode.FORWARD_POINTER),
        *(Opcode.COOPERATIVE_MATRIX, Opcode.TENSOR_LAYOUT, Opcode.TENSOR_VIEW),
    ]
)
#: The atomics that read, change and write a number. The last three are for floats.
ATOMIC_UPDATES = (*range(229, 243), 5614, 5615, 6035)
#: The instructions that write through a pointer, and which of their words it is.
WRITES: dict[int, int] = {
    **dict.fromkeys((Opcode.STORE, Opcode.COPY_MEMORY, Opcode.ATOMIC_STORE), 0),
    **dict.fromkeys((Opcode.MATRIX_STORE, Opcode.TENSOR_STORE), 0),
    **dict.fromkeys(ATOMIC_UPDATES, 2),
}
#: Those that only read through one, which is their third word.
READS = (Opcode.LOAD, Opcode.ATOMIC_LOAD, Opcode.MATRIX_LOAD, Opcode.TENSOR_LOAD)
