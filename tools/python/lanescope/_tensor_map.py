"""Tensor maps as arguments of a launch."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from ._memory import View
from ._native import Error

PACKED_BITS = {"u4": 4, "u4_padded": 4, "u6_padded": 6}


@dataclass(frozen=True)
class TensorMap:
    """A `CUtensorMap` of an array, which a kernel takes by value. Lists have the innermost axis first, as in CUDA.

    The fields are the keys of a launch file's `[tensor_maps]`. The array gives `dtype`, `dims` and `strides`.
    """

    array: Any
    box: Sequence[int] | None = None
    _: KW_ONLY
    swizzle: str = "none"
    dtype: str | None = None
    dims: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    offset: int = 0
    element_strides: Sequence[int] | None = None
    interleave: str = "none"
    l2_promotion: str = "none"
    oob_fill: str = "zero"
    lower_corner: Sequence[int] | None = None
    upper_corner: Sequence[int] | None = None
    channels: int | None = None
    pixels: int | None = None


@dataclass(frozen=True)
class MappedView:
    view: View
    # The keys of the map, as JSON.
    keys: str

    @staticmethod
    def of(name: str, given: TensorMap) -> "MappedView":
        view = View.of(name, given.array)
        if not view:
            raise Error(f"the tensor map `{name}` is of a {type(given.array).__name__}: expected an array or a tensor")
        keys = {field.name: getattr(given, field.name) for field in fields(given) if field.name != "array"}
        keys["dtype"] = str(given.dtype or view.dtype or f"u{8 * view.element_bytes}")
        if given.dims is None:
            if view.shape[-1:] != (1,) and view.strides[-1:] != (view.element_bytes,):
                raise Error(f"the tensor map `{name}` needs an array whose last axis is contiguous")
            bits = PACKED_BITS.get(keys["dtype"], 8 * view.element_bytes)
            innermost = [extent * 8 * view.element_bytes // bits for extent in view.shape[-1:]]
            keys["dims"] = [*innermost, *view.shape[-2::-1]]
            keys["strides"] = view.strides[-2::-1] if given.strides is None else given.strides
        return MappedView(view, json.dumps(keys, default=lambda numbers: numbers.tolist()))
