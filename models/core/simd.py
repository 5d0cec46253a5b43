"""SIMD vectors for kernels: sixteen numbers, one in each lane, that are worked on at once.

Numba vectorises only long, plain loops. A value of this type is one LLVM vector, which the compiler maps to
whatever registers the processor has. It takes Python's operators, `min`, `max`, `abs` and an index, and a
number that meets it stands for sixteen of the same.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.extending import lower_builtin, register_model, type_callable

WIDTH = 16
Vector = Any
_INDEX = ir.IntType(32)


def padded(count: int) -> int:
    """A count rounded up to whole vectors."""
    return -(-count // WIDTH) * WIDTH


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _define(function: Any, result: Callable[..., Any], arity: int, emit: Callable[..., Any], shared: bool) -> None:
    """Teach Numba a function on vectors. `result` gives its type; a `shared` one also has meanings for other types."""

    def typer(*kinds: Any) -> Any:
        return None if shared and not any(isinstance(kind, _Vector) for kind in kinds) else result(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(_Call(context, builder, signature, values))

    # Numba reads the typer's signature.
    fixed = [lambda: typer(), lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)][arity]
    type_callable(function)(lambda _: fixed)
    mixes = [(_Vector,)] if arity == 1 else [(_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)]
    for kinds in mixes if shared else [(types.Any,) * arity]:
        lower_builtin(function, *kinds)(lower)


class _Call:
    """One call of a vector operation, as it is being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, signature.args, values
        self.result = signature.return_type
        self.vector = context.get_value_type(self.result)

    def lanes(self, position: int, dtype: Any) -> Any:
        """An argument as a vector."""
        if isinstance(self.kinds[position], _Vector):
            return self.values[position]
        number = self.context.cast(self.builder, self.values[position], self.kinds[position], dtype)
        first = self.builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, _INDEX(0))
        return self.shuffle(first, [0] * WIDTH)

    def shuffle(self, vector: Any, order: list[int], second: Any = None) -> Any:
        return self.builder.shuffle_vector(vector, second or vector, ir.VectorType(_INDEX, WIDTH)(order))

    def address(self, width: int = WIDTH) -> Any:
        """The address of the vector in the first argument, a contiguous array, at the flat index in the second."""
        array = self.context.make_array(self.kinds[0])(self.context, self.builder, self.values[0])
        index = self.context.cast(self.builder, self.values[1], self.kinds[1], types.intp)
        if self.context.enable_boundscheck:
            for end in index, self.builder.add(index, index.type(width - 1)):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems)
        vector = ir.VectorType(array.data.type.pointee, width)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), vector.as_pointer())

    def intrinsic(self, name: str, result: Any, *values: Any) -> Any:
        element = values[0].type.element
        suffix = f"i{element.width}" if isinstance(element, ir.IntType) else element.intrinsic_name
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v{WIDTH}{suffix}")
        return self.builder.call(function, values)


def _common(*kinds: Any) -> Any:
    lanes = {kind for kind in kinds if isinstance(kind, _Vector)}
    return lanes.pop() if len(lanes) == 1 else None


def _binary(function: Any, emit: Callable[..., Any], result: Callable[..., Any] = _common) -> None:
    def both(call: _Call) -> Any:
        dtype = _common(*call.kinds).dtype
        return emit(call.builder, dtype, call.lanes(0, dtype), call.lanes(1, dtype))

    _define(function, result, 2, both, shared=True)


def _arithmetic(name: str, instruction: str) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return getattr(builder, "f" * isinstance(dtype, types.Float) + instruction)(left, right)

    _binary(getattr(operator, name), emit)
    _binary(getattr(operator, "i" + name.rstrip("_")), emit)


def _compare(builder: Any, dtype: Any, symbol: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)


def _comparison(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, dtype, *both: _compare(builder, dtype, symbol, *both), lambda *_: _MASK)


def _choice(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, dtype, *both: builder.select(_compare(builder, dtype, symbol, *both), *both))


_MASK = _Vector(types.boolean)
for _names in ("add",) * 2, ("sub",) * 2, ("mul",) * 2, ("truediv", "div"), ("and_",) * 2, ("or_",) * 2:
    _arithmetic(*_names)
for _function, _symbol in (operator.lt, "<"), (operator.le, "<="), (operator.eq, "=="), (operator.gt, ">"):
    _comparison(_function, _symbol)
_choice(min, "<")
_choice(max, ">")
_define(abs, _common, 1, lambda call: call.intrinsic("fabs", call.vector, *call.values), shared=True)
_define(
    operator.getitem,
    lambda lanes, _: lanes.dtype if isinstance(lanes, _Vector) else None,
    2,
    lambda call: call.builder.extract_element(*call.values),
    shared=True,
)


def _operation(result: Callable[..., Any]) -> Callable[[Callable[[_Call], Any]], Callable[..., Any]]:
    """Turn a function that emits a call's code into the function that kernels call."""

    def define(emit: Callable[[_Call], Any]) -> Callable[..., Any]:
        _define(emit, result, result.__code__.co_argcount, emit, shared=False)
        return emit

    return define


@_operation(lambda array, index: _Vector(array.dtype))
def load(call: _Call) -> Any:
    """load(array, flat index). The array must be contiguous and hold sixteen numbers from there."""
    return call.builder.load(call.address(), align=1)


@_operation(lambda array, index, lanes: types.none)
def store(call: _Call) -> Any:
    """store(array, flat index, lanes)"""
    call.builder.store(call.lanes(2, call.kinds[0].dtype), call.address(), align=1)
    return call.context.get_dummy_value()


@_operation(lambda array, index, pair: types.none if tuple(pair) == (array.dtype,) * 2 else None)
def add_pair(call: _Call) -> Any:
    """add_pair(array, flat index, (first, second)) adds two floats to two neighbours, in one instruction."""
    builder, address = call.builder, call.address(2)
    pair = address.type.pointee(None)
    for lane in range(2):
        pair = builder.insert_element(pair, builder.extract_value(call.values[2], lane), _INDEX(lane))
    builder.store(builder.fadd(builder.load(address, align=1), pair), address, align=1)
    return call.context.get_dummy_value()


@_operation(lambda low, high: types.UniTuple(low, 2))
def unzipped(call: _Call) -> Any:
    """unzipped(low, high) takes sixteen pairs, and gives all their first numbers and all their second ones."""
    halves = [call.shuffle(call.values[0], [*range(first, 2 * WIDTH, 2)], call.values[1]) for first in range(2)]
    return call.context.make_tuple(call.builder, call.result, halves)


@_operation(lambda number: _Vector(number))
def broadcast(call: _Call) -> Any:
    """broadcast(number) has it in every lane."""
    return call.lanes(0, call.result.dtype)


@_operation(lambda: _Vector(types.int32))
def lane_numbers(call: _Call) -> Any:
    return call.vector(list(range(WIDTH)))


@_operation(lambda mask, chosen, other: _common(chosen, other))
def where(call: _Call) -> Any:
    """where(mask, chosen, other)"""
    return call.builder.select(call.values[0], call.lanes(1, call.result.dtype), call.lanes(2, call.result.dtype))


@_operation(lambda lanes: lanes)
def rotated(call: _Call) -> Any:
    """rotated(lanes) has each number one lane lower."""
    return call.shuffle(call.values[0], [*range(1, WIDTH), 0])


@_operation(lambda lanes: _Vector(types.int32 if lanes.dtype == types.float32 else types.float32))
def reinterpreted(call: _Call) -> Any:
    """reinterpreted(lanes) reads float32 bits as int32, or the reverse. Positive numbers keep their order."""
    return call.builder.bitcast(call.values[0], call.vector)


@_operation(lambda lanes: _Vector(types.float32))
def as_floats(call: _Call) -> Any:
    """as_floats(integer lanes)"""
    return call.builder.sitofp(call.values[0], call.vector)


@_operation(lambda lanes: lanes)
def trailing_zeros(call: _Call) -> Any:
    """trailing_zeros(integer lanes) has the position of each number's lowest set bit."""
    return call.intrinsic("cttz", call.vector, call.values[0], cgutils.true_bit)


@_operation(lambda mask: types.int64)
def count(call: _Call) -> Any:
    """count(mask) of the lanes that are true."""
    return call.builder.zext(call.builder.ctpop(call.builder.bitcast(call.values[0], ir.IntType(WIDTH))), call.vector)


def _reduction(combine: Callable[[Any, Any, Any, Any], Any]) -> Callable[..., Any]:
    def emit(call: _Call) -> Any:
        vector = call.values[0]
        for half in 8, 4, 2, 1:
            other = call.shuffle(vector, [lane ^ half for lane in range(WIDTH)])
            vector = combine(call.builder, call.result, vector, other)
        return call.builder.extract_element(vector, _INDEX(0))

    return _operation(lambda lanes: lanes.dtype)(emit)


total = _reduction(lambda builder, _, *both: builder.fadd(*both))
largest = _reduction(lambda builder, dtype, *both: builder.select(_compare(builder, dtype, ">", *both), *both))
smallest = _reduction(lambda builder, dtype, *both: builder.select(_compare(builder, dtype, "<", *both), *both))
