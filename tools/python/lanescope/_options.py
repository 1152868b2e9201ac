"""The flags of `lanescope run`, as keyword arguments. The native module declares them."""

import os
from collections.abc import Collection, Mapping
from typing import TypeAlias

from ._native import KEYWORDS, Session

OptionValue: TypeAlias = bool | int | float | str | os.PathLike[str] | Collection[object] | None
Options: TypeAlias = dict[str, OptionValue]


def _flag_values(value: OptionValue, choices: list[str]) -> list[str | None]:
    """The text of each occurrence of an option's flag. `None` stands for a flag without a value."""
    if value is None:
        return []
    if choices == ["on", "off"] and not isinstance(value, str):
        return ["on" if value else "off"]
    if isinstance(value, bool):
        return [None] if value else []
    items = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if not items and "none" in choices:
        return ["none"]
    return [str(os.fspath(item) if isinstance(item, os.PathLike) else item) for item in items if item is not None]


def open_session(options: Mapping[str, OptionValue]) -> Session:
    keywords: list[tuple[str, str | None]] = []
    for name, value in options.items():
        if name not in KEYWORDS:
            raise TypeError(f"there is no option `{name}`; there are {', '.join(KEYWORDS)}")
        if name == "blocks" and isinstance(value, tuple) and all(isinstance(each, int) for each in value):
            value = [value]
        keywords += [(name, text) for text in _flag_values(value, KEYWORDS[name])]
    return Session(keywords)
