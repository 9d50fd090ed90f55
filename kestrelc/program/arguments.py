"""Refuses arguments of the wrong type, by name, before they fail somewhere deep."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kestrelc.runtime.files.stored import wrong_type


def expect(value: object, kinds: Any, what: str, expected: str) -> None:
    if not isinstance(value, kinds):
        raise wrong_type(value, what, expected)


def check_switch(value: object, name: str) -> None:
    """The string "False" would count as true."""
    expect(value, bool | np.bool_, name, "True or False")


def check_progress(progress: object) -> None:
    expect(progress, (Callable, type(None)), "progress", "a function that takes a line of text")


def check_engine(engine: object) -> None:
    expect(engine, str | None, "the engine", "a name such as 'vector'")


def public_names(public: str | Iterable[str]) -> frozenset[str]:
    """A string is one name, and not the names of its letters."""
    expect(public, Iterable, "public", "a list of the names of inputs")
    names = [public] if isinstance(public, str) else list(public)
    for name in names:
        expect(name, str, "each entry of public", "the name of an input")
    return frozenset(names)
