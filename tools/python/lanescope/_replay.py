"""Keeps a launch's arrays as they were before it, so that its report can run it again to say why."""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from ._memory import Mappings, Memory, View
from ._native import Error

# The largest allocation that is copied, and the most bytes that the copies of all launches take together.
MAX_COPIED_BYTES = 4 << 20
MAX_KEPT_BYTES = 128 << 20
# A copy keeps its address modulo this, since kernels count on alignment.
ALIGNMENT = 256

_lock = threading.Lock()
_kept: deque[tuple["weakref.ref[Snapshot]", int]] = deque()
_kept_bytes = 0


class Snapshot:
    """Small allocations are copied. Large ones, and those that hold pointers, are read as a rerun finds them."""

    def __init__(self, memory: Memory, has_host_addresses: bool) -> None:
        global _kept_bytes
        self.mappings = memory.mappings()
        self.copies: dict[int, bytes] | None = {
            index: ctypes.string_at(address, size)
            for index, (_, address, size, _) in enumerate(self.mappings)
            if size <= MAX_COPIED_BYTES and not has_host_addresses
        }
        others = [it for index, it in enumerate(memory.allocations) if index not in self.copies]
        self.owners = [(view.name, view.address, weakref.ref(view.owner)) for it in others for view in it.views]
        # Even a snapshot without copies counts, so that `_kept` cannot grow without end.
        size = 4096 + sum(map(len, self.copies.values()))
        with _lock:
            _kept.append((weakref.ref(self), size))
            _kept_bytes += size
            while _kept_bytes > MAX_KEPT_BYTES:
                oldest, size = _kept.popleft()
                _kept_bytes -= size
                if snapshot := oldest():
                    snapshot.copies = None

    @contextmanager
    def restored(self) -> Iterator[tuple[Mappings, list[str]]]:
        """The mappings for another run, and the names of the arrays that have their present contents."""
        if (copies := self.copies) is None:
            raise Error("the arrays of this launch are no longer kept, since many have followed it; launch it again")
        owners = [owner() for _, _, owner in self.owners]
        for (name, address, _), owner in zip(self.owners, owners, strict=True):
            if owner is None or (view := View.of(name, owner)) is None or view.address != address:
                raise Error(f"`{name}` was not copied before the launch, and is gone; keep it, and launch again")
        mappings = list(self.mappings)
        buffers = []
        for index, data in copies.items():
            name, address, size, is_writable = mappings[index]
            buffers.append(ctypes.create_string_buffer(size + 2 * ALIGNMENT))
            start = ctypes.addressof(buffers[-1]) + 8
            start += (address - start) % ALIGNMENT
            ctypes.memmove(start, data, size)
            mappings[index] = (name, start, size, is_writable)
        yield mappings, [name for name, _, _ in self.owners]
