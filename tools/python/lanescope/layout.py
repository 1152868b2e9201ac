"""CuTe's layout algebra. Each function of `lanescope layout --list` is an attribute of this module.

>>> tile = Layout((8, 64), (64, 1))
>>> composition(Swizzle(3, 3, 3), tile)(1, 0)
72

Integers and tuples are Python's own, `None` is CuTe's `_`, and a string is an expression, such as `"f16"` or the name
of an atom. `evaluate` also takes source of C++ or of the CuTe DSL, and layouts from Triton's IR.
"""

import ast
import hashlib
import re
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _native

__all__ = ["Layout", "Value", "evaluate"]

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"

Sources: TypeAlias = tuple[tuple[str, str], ...]
"""The names that an expression uses, each with the text whose value it is."""

max_leaves: int = 1024
"""The most leaves of a layout or a tuple, as `--max-leaves` sets it for the command."""


class Value:
    """A swizzle, a tensor, an atom, a tiled MMA or copy, a descriptor, or a layout of Triton. It prints as CuTe does.

    A verdict, such as that of `agree` or `equivalent`, is true or false, and prints its reason.
    """

    _expression: str
    _sources: Sources = ()
    _text: str

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._text == other._text

    def __bool__(self) -> bool:
        return not self._text.startswith("no: ")

    def __hash__(self) -> int:
        return hash(self._text)

    def __call__(self, *coordinate: Any) -> Any:
        """The offset at a coordinate, or with a `None` in it the slice."""
        where = coordinate[0] if len(coordinate) == 1 else coordinate
        return _call("slice" if re.search(r"\b_\b", _expression(where)) else "crd2idx", self, where)

    def svg(self) -> str:
        return _native.svg(list(self._sources), self._expression, max_leaves)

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
        self._sources = made._sources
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
    if isinstance(value, int):
        # Only in hexadecimal can a descriptor have its top bit set.
        return hex(value) if value >= 1 << 63 else str(int(value))
    return value._expression if isinstance(value, Value) else "_" if value is None else str(value)


def _sources(value: Any) -> Sources:
    if isinstance(value, tuple | list):
        return tuple(dict.fromkeys(source for item in value for source in _sources(item)))
    return value._sources if isinstance(value, Value) else ()


def _call(function: str, /, *arguments: Any, **keywords: Any) -> Any:
    listed = [*map(_expression, arguments), *(f"{name}={_expression(value)}" for name, value in keywords.items())]
    return _evaluate(_sources([*arguments, *keywords.values()]), f"{function}({', '.join(listed)})")


def evaluate(expression: str) -> Any:
    """The value of the last statement: an integer, a tuple of them, a `Layout`, or another `Value`."""
    return _evaluate((), expression)


def _evaluate(sources: Sources, expression: str) -> Any:
    text, remarks = _native.evaluate(list(sources), expression, max_leaves)
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    plain = re.sub(r"_(?=-?\d)", "", text)
    if re.fullmatch(r"[-\d(),]+", plain):
        return ast.literal_eval(re.sub(r"(?<=[\d)])\)", ",)", plain))
    is_layout = re.fullmatch(r"(Sw<[-\d,]+> o -?\d+ o )?[-\d(),]+:[-\d(),]+", plain)
    waits_for_pointer = "](unset) o " in text
    value = object.__new__(Layout if is_layout or waits_for_pointer else Value)
    # A layout is what it prints, so a long derivation does not grow ever longer.
    value._expression = text
    value._text = text
    if not is_layout:
        value._expression = f"value_{hashlib.sha256(expression.encode()).hexdigest()[:16]}"
        value._sources = (*sources, (value._expression, expression))
    return value


def __getattr__(function: str) -> Callable[..., Any]:
    if function.startswith("_"):
        raise AttributeError(function)
    return lambda *arguments, **keywords: _call(function, *arguments, **keywords)
