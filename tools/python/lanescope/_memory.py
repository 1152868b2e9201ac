"""Arrays and tensors as device memory. Those that overlap share one allocation, as they share their storage."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._native import Error

# By the names of NumPy, ml_dtypes, PyTorch and Triton.
TYPES = {
    **{f"{long}{bits}": f"f{bits}" for long in ["float", "fp"] for bits in [16, 32, 64]},
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]},
    **{"bfloat16": "bf16", "bf16": "bf16", "bool": "u8"},
    **{"float8_e4m3fn": "e4m3", "fp8e4nv": "e4m3", "float8_e5m2": "e5m2", "fp8e5": "e5m2"},
    **{"float4_e2m1fn_x2": "e2m1x2", "float6_e2m3fn": "e2m3", "float6_e3m2fn": "e3m2", "float8_e8m0fnu": "ue8m0"},
}
# For each allocation: its name, its address, its size, and whether it may be written.
Mappings = list[tuple[str, int, int, bool]]


@dataclass(eq=False)
class View:
    name: str
    address: int
    dtype: str | None
    element_bytes: int
    shape: tuple[int, ...]
    # The strides are in bytes.
    strides: tuple[int, ...]
    is_writable: bool
    # This reference keeps the memory alive.
    owner: Any

    @staticmethod
    def of(name: str, value: Any) -> "View | None":
        """The view of an array or a tensor, or None if the value is neither."""
        dtype = TYPES.get(str(getattr(value, "dtype", "")).removeprefix("torch."))
        if hasattr(value, "data_ptr") and hasattr(value, "stride"):
            if getattr(getattr(value, "device", None), "type", "cpu") != "cpu":
                raise Error(f"`{name}` is on the device {value.device}, and lanescope takes CPU tensors")
            size = value.element_size()
            strides = tuple(stride * size for stride in value.stride())
            return View(name, value.data_ptr(), dtype, size, tuple(value.shape), strides, True, value)
        if hasattr(value, "ctypes") and hasattr(value, "strides"):
            if value.dtype.hasobject or not value.dtype.isnative:
                raise Error(f"`{name}` has the type {value.dtype}, which a GPU does not")
            return View(
                name, value.ctypes.data, dtype, value.itemsize, value.shape, value.strides, value.flags.writeable, value
            )
        return None

    @cached_property
    def span(self) -> range:
        """The addresses from the view's lowest byte to its highest."""
        if 0 in self.shape:
            return range(self.address, self.address)
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.address + low, self.address + high + self.element_bytes)


@dataclass
class Allocation:
    views: list[View]
    span: range


# The spans that launches are using, and the condition on which others wait for them.
_in_use: list[list[range]] = []
_released = threading.Condition()


class Memory:
    def __init__(self, views: Iterable[View]) -> None:
        positions = {view: index for index, view in enumerate(views)}
        self.allocations: list[Allocation] = []
        # Empty views come last, so that none stands between two that overlap.
        for view in sorted(positions, key=lambda view: (not view.span, view.span.start)):
            span = view.span
            last = self.allocations[-1] if self.allocations else None
            if last and span and span.start < last.span.stop:
                last.views.append(view)
                last.span = range(last.span.start, max(last.span.stop, span.stop))
            else:
                self.allocations.append(Allocation([view], span))
        # Reports must not depend on where the host has put things.
        self.allocations.sort(key=lambda allocation: min(map(positions.__getitem__, allocation.views)))
        # For each view: its allocation's index, and its offset there.
        self.places = {
            view: (index, view.address - allocation.span.start)
            for index, allocation in enumerate(self.allocations)
            for view in allocation.views
        }

    def mappings(self) -> Mappings:
        return [
            (
                allocation.views[0].name,
                allocation.span.start,
                len(allocation.span),
                any(view.is_writable for view in allocation.views),
            )
            for allocation in self.allocations
        ]

    def arrays(self) -> list[tuple[Any, ...]]:
        """For each view: its name, its place, the size of an element, its axes, and its type."""
        return [
            (view.name, place, view.element_bytes, list(zip(view.shape, view.strides, strict=True)), view.dtype)
            for view, place in self.places.items()
        ]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Launches on the same memory take turns, as in one stream."""
        wanted = [allocation.span for allocation in self.allocations]

        def is_free() -> bool:
            return not any(a.start < b.stop and b.start < a.stop for spans in _in_use for a in spans for b in wanted)

        with _released:
            _released.wait_for(is_free)
            _in_use.append(wanted)
        try:
            yield
        finally:
            with _released:
                _in_use.remove(wanted)
                _released.notify_all()
