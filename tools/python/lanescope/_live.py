"""The arrays and tensors that the process has, for a kernel that loads their addresses from a table."""

import gc
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from ._memory import View


def _variables() -> dict[str, Any]:
    """The local variables of all calling frames, except those of lanescope and Triton."""
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("lanescope", "triton"):
            found = {**frame.f_locals, **found}
    return found


def _arrays(variables: dict[str, Any]) -> Iterator[Any]:
    objects = gc.get_objects()
    if torch := sys.modules.get("torch"):
        # Subclasses and other layouts may have no memory of their own.
        tensors = (item for item in objects if type(item) in (torch.Tensor, torch.nn.Parameter))
        yield from (item for item in tensors if item.is_cpu and item.layout == torch.strided and not item.is_nested)
    if numpy := sys.modules.get("numpy"):
        # The collector knows no NumPy array, nor the tuples and dictionaries that hold nothing else.
        held = [*variables.values(), *gc.get_referents(*objects)]
        held += gc.get_referents(*(item for item in held if type(item) in (tuple, dict) and not gc.is_tracked(item)))
        yield from (
            item for item in held if type(item) is numpy.ndarray and item.dtype.isnative and not item.dtype.hasobject
        )


def live_views() -> list[View]:
    """A view of each live array, named after a variable that holds it if there is one."""
    variables = _variables()
    names = {id(value): name for name, value in variables.items()}
    names = {
        id(item): f"{name}[{index}]"
        for name, value in variables.items()
        if type(value) in (list, tuple)
        for index, item in enumerate(value)
    } | names
    views = []
    for key, array in {id(array): array for array in _arrays(variables)}.items():
        try:
            view = View.of(names.get(key, f"an array of shape {tuple(array.shape)}"), array)
        except RuntimeError:
            # PyTorch has tensors without storage, as within `vmap`.
            continue
        if view and view.address and view.span:
            # Only the arguments' shapes are to name fragments.
            view.dtype = None
            views.append(view)
    return views
