"""Checks of loaded values against the type annotations of the class that they are for."""

from collections.abc import Callable, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

# It takes a value, and the lengths of the named dimensions so far, to which it adds.
Check = Callable[[Any, dict[str, int]], bool]


def check_for(annotation: Any, any_number: bool) -> Check:
    """With `any_number`, a float passes for an integer, as in a size that was derived from `max_bytes=1e7`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return lambda value, lengths: True
    if origin is Literal:
        return lambda value, lengths: value in arguments
    if origin is Annotated:
        return _array_check(*arguments)
    if hasattr(origin or annotation, "__value__"):  # an alias, as NumPy's NDArray may be
        return check_for((origin or annotation).__value__[arguments], any_number)
    if origin is np.ndarray:
        return _array_check(annotation)
    parts = [check_for(argument, any_number) for argument in arguments if argument is not ...]
    if origin in (Union, UnionType):
        return lambda value, lengths: any(part(value, lengths) for part in parts)
    if origin in (list, tuple, Sequence):
        return lambda value, lengths: (
            isinstance(value, list | tuple)
            and all(parts[index % len(parts)](item, lengths) for index, item in enumerate(value))
        )
    is_number = annotation is float or (any_number and annotation in (int, bool))
    cls = (int, float) if is_number else origin or annotation
    return lambda value, lengths: isinstance(value, cls)


def _array_check(annotation: Any, *details: Any) -> Check:
    (element,) = get_args(get_args(annotation)[-1]) or get_args(annotation)
    record = details[0] if len(details) == 2 else None
    dimensions = [int(name) if name.isdigit() else name for name in details[-1].split()] if details else None

    def check(value: Any, lengths: dict[str, int]) -> bool:
        if type(value) is not np.ndarray or element not in (Any, value.dtype.type):
            return False
        if record is not None and value.dtype != record:
            return False
        if dimensions is None:
            return True
        return value.shape == tuple(
            name if isinstance(name, int) else lengths.setdefault(name, length)
            for name, length in zip(dimensions, value.shape, strict=False)
        ) and value.ndim == len(dimensions)

    return check
