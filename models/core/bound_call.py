"""Two faster ways to call a kernel, which lean on Numba's internals. Both check the arguments' types.

On each call Numba works out the type of every array in every argument and unpacks it, which can take longer than a row
does. `call_typed` remembers the types. `call_and_bind` also keeps the unpacked arguments, in a call frame.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numba._dispatcher import compute_fingerprint  # type: ignore
from numba.core import cgutils, types
from numba.extending import intrinsic

from .arrays import Array
from .jit import kernel


class Typed(NamedTuple):
    """An argument of many calls, with the fingerprint of its type. Make it with `of`."""

    value: Any
    fingerprint: bytes

    @classmethod
    def of(cls, value: Any) -> Typed:
        fingerprint = compute_fingerprint(value)
        return cls(value, _fingerprints.setdefault(fingerprint, fingerprint))


_fingerprints: dict[bytes, bytes] = {}  # one copy of each, as they take kilobytes and there may be thousands of models
_entry_points: dict[tuple[Any, ...], Any] = {}


def call_typed(function: Any, model: Typed, scratch: Typed, *others: Any) -> Any:
    """Call a kernel as Numba would, but work out the types of the last arguments alone."""
    key = function, model.fingerprint, scratch.fingerprint, compute_fingerprint(others)
    if key not in _entry_points:
        _entry_points[key] = function.compile(tuple(map(typeof, (model.value, scratch.value, *others))))
    return _entry_points[key](model.value, scratch.value, *others)


def call_and_bind(call: partial[Any]) -> tuple[Any, Callable[[], Any]]:
    """Make a call through Numba, which checks its types. Returns the result, and a fast way to repeat the call."""
    result = call()
    if len(getattr(call.func, "overloads", ())) != 1:  # or else the only compiled form is the one that just ran
        return result, call
    size, address, fill, enter = _entry_functions(call.func)
    frame = np.empty(size, np.uint8)
    fill(frame, call.args)
    again = partial(enter, frame, address, None, None)
    vars(again)["arguments"] = call.args  # the frame points into them
    return result, again


@cache
def _entry_functions(function: Any) -> tuple[int, int, Any, Any]:
    """The size of a kernel's frame, its address, and the functions that fill a frame and call it with one."""

    def fill(frame: Array, arguments: Any) -> None:
        _store(frame, arguments)  # type: ignore

    def enter(frame: Array, address: int, argument_types: Any, result_type: Any) -> Any:
        return _call(frame, address, argument_types, result_type)  # type: ignore

    def compiled(entry: Any, *signature: Any) -> Any:
        # Cache files of its own: processes that add different forms to one file at once can mix them up.
        entry.__qualname__ += f".{function.__module__}.{function.__name__}"
        return kernel(entry).compile((types.uint8[::1], *signature))

    (form,) = function.overloads.values()
    arguments, result = types.Tuple(form.signature.args), form.signature.return_type
    return (
        form.target_context.get_abi_sizeof(form.target_context.get_value_type(arguments)),
        form.library.get_pointer_to_function(form.fndesc.llvm_func_name),
        compiled(fill, arguments),
        compiled(enter, types.intp, types.TypeRef(arguments), types.TypeRef(result)),
    )


def _contents(context: Any, builder: Any, frame: Any, kind: Any) -> Any:
    data = context.make_array(types.uint8[::1])(context, builder, frame).data
    return builder.bitcast(data, context.get_value_type(kind).as_pointer())


@intrinsic
def _store(_: Any, frame: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[1], _contents(context, builder, values[0], arguments))

    return types.none(frame, arguments), emit


@intrinsic
def _call(_: Any, frame: Any, address: Any, arguments: Any, result: Any) -> Any:
    kinds, returned = arguments.instance_type, result.instance_type

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention = context.call_conv
        target = builder.inttoptr(values[1], convention.get_function_type(returned, tuple(kinds)).as_pointer())
        given = cgutils.unpack_tuple(builder, builder.load(_contents(context, builder, values[0], kinds)), len(kinds))
        status, value = convention.call_function(builder, target, returned, tuple(kinds), given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return returned(frame, address, arguments, result), emit
