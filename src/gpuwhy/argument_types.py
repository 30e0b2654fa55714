"""Holds the arguments of public functions to their annotations, so that a wrong type gets a message that names it.

It is lenient where Python's users expect that: NumPy's numbers are numbers, and any iterable does for a list.
"""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from gpuwhy.model.errors import GpuwhyError

P = ParamSpec("P")
R = TypeVar("R")

_LISTS = (Sequence, Iterable, list)
_NOUNS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    NoneType: "None",
    "Kernels": "what kernels_of returns",
}
_PLURALS = {str: "strings", int: "whole numbers", float: "numbers"}


class _MismatchError(Exception):
    """Its argument, where it has one, is the value at fault, which may lie inside a list or a dict."""


def checks_types(function: Callable[P, R]) -> Callable[P, R]:
    """An annotation that is not understood, such as a quoted one, lets any value pass."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> R:
        try:
            bound = signature.bind(*positional, **keywords)
        except TypeError:
            return function(*positional, **keywords)  # Python's own message names the function and the argument
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(checked_type(name, one, parameter.annotation) for one in value)
            elif parameter.kind is not parameter.VAR_KEYWORD and parameter.annotation is not parameter.empty:
                bound.arguments[name] = checked_type(name, value, parameter.annotation)
        return function(*bound.args, **bound.kwargs)

    return call


def checked_type(name: str, value: Any, kind: Any) -> Any:
    """The value as `kind` has it: an iterator as a list, and 1e3 as a whole number."""
    try:
        return _as(kind, value)
    except _MismatchError as error:
        (wrong,) = error.args
        came = f"{'not' if wrong is value else 'but it holds'} {_described(wrong)}"
        advice = " Save the table as CSV, and give its path." * (_is_table(wrong) and os.PathLike in _origins(kind))
        raise GpuwhyError(f"The argument {name} must be {_wanted(kind)}, {came}.{advice}") from None


def _choices(kind: Any) -> tuple[Any, ...]:
    """Of a Literal only the type counts, since the function itself says which values it knows."""
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return tuple(type(get_args(one)[0]) if get_origin(one) is Literal else one for one in choices)


def _origins(kind: Any) -> list[Any]:
    return [get_origin(choice) or choice for choice in _choices(kind)]


def _as(kind: Any, value: Any) -> Any:
    value = list(value) if isinstance(value, Iterator) and not hasattr(value, "read") and _takes_lists(kind) else value
    wrong = value
    for choice, origin in zip(_choices(kind), _origins(kind), strict=True):
        try:
            return _as_one(origin, get_args(choice), value)
        except _MismatchError as error:
            wrong = error.args[0] if error.args else wrong
    raise _MismatchError(wrong)


def _takes_lists(kind: Any) -> bool:
    return any(origin in _LISTS for origin in _origins(kind))


def _as_one(origin: Any, parts: tuple[Any, ...], value: Any) -> Any:
    if origin in (int, float):
        return _number(value, is_whole=origin is int)
    if origin is bool and _is_flag(value):
        return bool(value)
    if origin is Mapping and isinstance(value, Mapping):
        return {_as(parts[0], key): _as(parts[1], item) for key, item in value.items()}
    if origin in _LISTS:
        return _items(parts[0], value)
    is_understood = isinstance(origin, type) and origin is not Any and not getattr(origin, "_is_protocol", False)
    if not is_understood or isinstance(value, origin):
        return value
    raise _MismatchError


def _is_flag(value: Any) -> bool:
    """NumPy's bool is no Integral, and is known here by its name."""
    return value is None or ((isinstance(value, Integral) or type(value).__name__ == "bool") and value in (0, 1))


def _number(value: Any, *, is_whole: bool) -> Any:
    if isinstance(value, bool | str) or not hasattr(value, "__float__"):
        raise _MismatchError
    with suppress(TypeError, ValueError, RuntimeError):  # an array or a tensor of several
        if isinstance(value, Integral):
            return int(value)
        number = float(value)
        if not is_whole or number.is_integer():
            return int(number) if is_whole else number
    raise _MismatchError


def _items(kind: Any, value: Any) -> Any:
    if isinstance(value, str) and kind is str:  # one name for a list of them
        return value
    if isinstance(value, str | bytes | Mapping | Real) or _is_table(value) or hasattr(value, "read"):
        raise _MismatchError
    with suppress(TypeError):  # not iterable
        return [_as(kind, item) for item in value]
    raise _MismatchError


def _is_table(value: Any) -> bool:
    return hasattr(type(value), "columns")


def _wanted(kind: Any) -> str:
    """The plain choices come first, so that "those" can stand for them."""
    choices = sorted(zip(_origins(kind), _choices(kind), strict=True), key=lambda pair: pair[0] in (*_LISTS, Mapping))
    *first, last = dict.fromkeys(_noun(origin, get_args(choice)) for origin, choice in choices)
    return f"{', '.join(first)} or {last}" if first else last


def _noun(origin: Any, parts: tuple[Any, ...]) -> str:
    if origin is Mapping:
        return f"a dict of {_PLURALS.get(parts[1], 'such values')} by name"
    if origin in _LISTS:
        return f"a list of {_PLURALS.get(parts[0], 'those')}"
    return _NOUNS.get(origin) or _NOUNS.get(origin.__name__) or f"a {origin.__name__} object"


def _described(value: Any) -> str:
    if value is None:
        return "None"
    is_plain = isinstance(value, str | bytes | Real | list | tuple | dict | set)
    shown = " ".join(reprlib.repr(value).split())
    return f"the {type(value).__name__} {shown}" if is_plain else f"an object of type {type(value).__name__}"
