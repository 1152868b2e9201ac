"""CuTe's layout algebra. Each function of `lanescope layout --list` is an attribute of this module.

>>> tile = Layout((8, 64), (64, 1))
>>> composition(Swizzle(3, 3, 3), tile)(1, 0)
72

Integers and tuples are Python's own, `None` is CuTe's `_`, and a string is an expression, such as `"f16"` or the name
of an atom.
"""

import ast
import re
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _native

__all__ = ["Layout", "Value", "evaluate"]

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"

max_leaves: int = 1024
"""The most leaves of a layout or a tuple, as `--max-leaves` sets it for the command."""


class Value:
    """A swizzle, a tensor, an atom, a tiled MMA or a tiled copy. It prints as CuTe does."""

    _expression: str
    _text: str

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __call__(self, *coordinate: Any) -> Any:
        """The offset at a coordinate, or with a `None` in it the slice."""
        where = coordinate[0] if len(coordinate) == 1 else coordinate
        return _call("slice" if re.search(r"\b_\b", _expression(where)) else "crd2idx", self, where)

    def svg(self) -> str:
        return _native.svg(self._expression, max_leaves)

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg()
        except _native.Error:
            return None


class Layout(Value):
    """From a shape and strides, which are compact if left out, or from what CuTe prints."""

    def __init__(self, shape: "IntTuple | str", stride: "IntTuple | None" = None) -> None:
        if isinstance(shape, str):
            made = evaluate(shape)
        elif stride is None:
            made = _call("make_layout", shape)
        else:
            made = _call("make_layout", shape, stride)
        if not isinstance(made, Layout):
            raise _native.Error(f"`{shape}` is no layout")
        self._expression = made._expression
        self._text = made._text

    @property
    def shape(self) -> Any:
        return _call("shape", self)

    @property
    def stride(self) -> Any:
        return _call("stride", self)


def _expression(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"make_tile({', '.join(map(_expression, value))})"
    return value._expression if isinstance(value, Value) else "_" if value is None else str(value)


def _call(function: str, *arguments: Any) -> Any:
    return evaluate(f"{function}({', '.join(map(_expression, arguments))})")


def evaluate(expression: str) -> Any:
    """An integer, a tuple of them, a `Layout`, or another `Value`."""
    text, remarks = _native.evaluate(expression, max_leaves)
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    plain = re.sub(r"_(?=-?\d)", "", text)
    if re.fullmatch(r"[-\d(),]+", plain):
        return ast.literal_eval(re.sub(r"(?<=[\d)])\)", ",)", plain))
    is_layout = re.fullmatch(r"(Sw<[-\d,]+> o -?\d+ o )?[-\d(),]+:[-\d(),]+", plain)
    value = object.__new__(Layout if is_layout else Value)
    # A layout is what it prints, so a long derivation does not nest ever deeper.
    value._expression = text if is_layout else expression
    value._text = text
    return value


def __getattr__(function: str) -> Callable[..., Any]:
    if function.startswith("_"):
        raise AttributeError(function)
    return lambda *arguments: _call(function, *arguments)
