"""A program that holds an idle CUDA context on one card until its standard input closes.

It runs in a process of its own, with the standard library alone. Its arguments are the card's name
and, unless no other card has that name, its UUID in hex. It closes its standard output when the
context is open, and exits at once where it cannot open one.
"""

import ctypes
import os
import sys

_COMPUTE_MODE = 20  # a device attribute, which is 0 where processes may share the card
_STACK_SIZE, _PRINTF_SIZE, _HEAP_SIZE = 0, 1, 2


def find_card(cuda: ctypes.CDLL, name: str, uuid: str) -> int | None:
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return None
    for ordinal in range(count.value):
        card, mode = ctypes.c_int(), ctypes.c_int()
        own_name, own_uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(ctypes.byref(card), ordinal)
        cuda.cuDeviceGetName(own_name, len(own_name), card)
        cuda.cuDeviceGetUuid(own_uuid, card)
        cuda.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, card)
        if own_uuid.raw.hex() == uuid if uuid else own_name.value.decode() == name:
            # In an exclusive mode, this context would lock every other one out.
            return None if mode.value else card.value
    return None


def open_context(cuda: ctypes.CDLL, name: str, uuid: str) -> bool:
    card, context = find_card(cuda, name, uuid), ctypes.c_void_p()
    if card is None or cuda.cuCtxCreate_v2(ctypes.byref(context), 0, card):
        return False
    # It runs no kernel, so what is set aside for kernels can go. That is half of its memory.
    for limit in (_STACK_SIZE, _PRINTF_SIZE, _HEAP_SIZE):
        cuda.cuCtxSetLimit(limit, ctypes.c_size_t(0))
    return True


def main(name: str, uuid: str) -> None:
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    if open_context(cuda, name, uuid):
        os.close(sys.stdout.fileno())
        sys.stdin.buffer.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
