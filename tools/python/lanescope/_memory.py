"""Arrays and tensors as device memory. Those that overlap share one allocation, as they share their storage."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ._native import Error

# Compilers assume this much of an address's alignment, so it is kept.
ALIGNMENT = 16
# By the names of NumPy, ml_dtypes, PyTorch and Triton.
TYPES = {
    **{f"{long}{bits}": f"f{bits}" for long in ["float", "fp"] for bits in [16, 32, 64]},
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]},
    **{"bfloat16": "bf16", "bf16": "bf16", "bool": "u8"},
    **{"float8_e4m3fn": "e4m3", "fp8e4nv": "e4m3", "float8_e5m2": "e5m2", "fp8e5": "e5m2"},
}


@dataclass
class View:
    name: str
    address: int
    dtype: str | None
    element_bytes: int
    shape: tuple[int, ...]
    # In bytes.
    strides: tuple[int, ...]
    is_writable: bool

    @staticmethod
    def of(name: str, value: Any) -> "View | None":
        """None if the value is no array."""
        dtype = TYPES.get(str(getattr(value, "dtype", "")).removeprefix("torch."))
        if hasattr(value, "data_ptr") and hasattr(value, "stride"):
            if getattr(getattr(value, "device", None), "type", "cpu") != "cpu":
                raise Error(f"`{name}` is on the device {value.device}, and lanescope takes CPU tensors")
            size = value.element_size()
            return View(
                name, value.data_ptr(), dtype, size, tuple(value.shape), tuple(s * size for s in value.stride()), True
            )
        if hasattr(value, "ctypes") and hasattr(value, "strides"):
            if value.dtype.hasobject or not value.dtype.isnative:
                raise Error(f"`{name}` has the type {value.dtype}, which a GPU does not")
            return View(
                name, value.ctypes.data, dtype, value.itemsize, value.shape, value.strides, value.flags.writeable
            )
        return None

    def span(self) -> range:
        """From its lowest byte to its highest."""
        if 0 in self.shape:
            return range(self.address, self.address)
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.address + low, self.address + high + self.element_bytes)

    def dense(self) -> tuple[str, list[int]] | None:
        """The row-major tensor in which its elements have their coordinates, and an expression for that.

        A transposed view is named as the transpose. Gaps between rows or elements are further coordinates.
        """
        moving = [axis for axis, extent in enumerate(self.shape) if extent > 1 and self.strides[axis] != 0]
        ranked = iter(sorted(moving, key=lambda axis: -self.strides[axis]))
        order = [next(ranked) if axis in moving else axis for axis in range(len(self.shape))]
        shape, outer = [], 0
        for axis in order:
            stride = self.strides[axis]
            if axis not in moving:
                shape.append(1)
            elif stride < 0 or outer % stride or 0 < outer < stride * self.shape[axis] or stride % self.element_bytes:
                return None
            else:
                shape.append(outer // stride or self.shape[axis])
                outer = stride
        shape += [outer // self.element_bytes] * (outer > self.element_bytes)
        suffix = "" if order == sorted(order) else ".T" if order == [1, 0] else f".permute{tuple(order)}"
        return self.name + suffix, shape or [1]


@dataclass
class Allocation:
    views: list[View]
    span: range

    @property
    def padding(self) -> int:
        return self.span.start % ALIGNMENT

    def read(self) -> bytes:
        return bytes(self.padding) + bytes((ctypes.c_char * len(self.span)).from_address(self.span.start))

    def write(self, data: bytes) -> None:
        ctypes.memmove(self.span.start, data[self.padding :], len(self.span))


class Memory:
    def __init__(self, views: Iterable[View]) -> None:
        given, self.allocations = list(views), list[Allocation]()
        # Empty views come last, so that none stands between two that overlap.
        for view in sorted(given, key=lambda view: (not view.span(), view.span().start)):
            span, last = view.span(), self.allocations[-1] if self.allocations else None
            if last and span and span.start < last.span.stop:
                last.views.append(view)
                last.span = range(last.span.start, max(last.span.stop, span.stop))
            else:
                self.allocations.append(Allocation([view], span))
        # Reports must not depend on where the host has put things.
        self.allocations.sort(key=lambda allocation: given.index(allocation.views[0]))
        self.before = [allocation.read() for allocation in self.allocations]

    def place(self, view: View) -> tuple[int, int]:
        """Its allocation's index, and its offset there."""
        index, own = next((index, own) for index, own in enumerate(self.allocations) if view in own.views)
        return index, own.padding + view.address - own.span.start

    def describe(self) -> dict[str, Any]:
        views = [
            {"name": dense[0], "shape": dense[1], "dtype": view.dtype, "place": self.place(view)}
            for allocation in self.allocations
            for view in allocation.views
            if view.dtype and view.span() and (dense := view.dense())
        ]
        return {"names": [allocation.views[0].name for allocation in self.allocations], "views": views}

    def update(self, after: list[bytes]) -> None:
        changed = [(own, new) for own, old, new in zip(self.allocations, self.before, after, strict=True) if old != new]
        for allocation, _ in changed:
            if not any(view.is_writable for view in allocation.views):
                raise Error(f"the kernel writes to `{allocation.views[0].name}`, which is read-only")
        for allocation, data in changed:
            allocation.write(data)
