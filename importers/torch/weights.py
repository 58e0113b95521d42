"""Telling cheaply whether a weight still has the elements that it had.

A tensor's version counter misses writes through `.data`, so the elements are hashed. To spare that
at each call, their storage is then marked copy-on-write. Nothing shares it, so the next write
copies nothing, but it does clear the mark.
"""

import weakref
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import torch
import xxhash

from shaderloom.runtime.formats import Array, host_array

#: The digests of the tensors over each storage, which hold for as long as it is marked.
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, bytes]] = (
    weakref.WeakKeyDictionary()
)


def digest(tensor: torch.Tensor) -> bytes:
    storage = tensor.untyped_storage()
    key = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    known = _digests.setdefault(storage, {})
    if not torch._C._is_cow_tensor(tensor):
        known.clear()
    if key not in known:
        alone = _held_alone(tensor, storage)
        data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
        known[key] = xxhash.xxh3_128_digest(np.from_dlpack(data).data)
        if alone:
            with suppress(RuntimeError):  # not every allocator's memory can be marked
                torch._lazy_clone(tensor.detach())
    return known[key]


def _held_alone(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    """Whether nothing has the tensor's memory that could write it and leave the mark.

    Storage that cannot be resized is shared with NumPy or a file. A DLPack capsule shows only as
    one more holder of the tensor, or of its storage. The two arguments themselves count as (1, 2).
    """
    holders = tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)
    return storage.resizable() and holders == (1, 2)


def snapshot(tensor: torch.Tensor) -> Array:
    return host_array(tensor.detach().to("cpu", copy=True))
