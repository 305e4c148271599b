"""Running sums, sorting and linear algebra, as loops."""

from collections.abc import Callable, Sequence
from math import nan, prod
from typing import Any

from devicerules.core.bodies import COUNT, Body, as_count, count_of
from devicerules.core.primitive import Operation, Value, table
from devicerules.exporting.expansions import by_operation
from devicerules.numpy._operands import joined, positions_along
from devicerules.rules.portable import QUOTIENT
from devicerules.rules.vocabulary import op, widened
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU
from devicerules_gpu.indexing import Index
from devicerules_gpu.sizes.size import Length

Turn = Callable[..., Sequence[Value]]


def _repeated(count: Length, turn: Turn, *starts: Value) -> list[Value]:
    """`turn` takes the counter and the carries."""
    body = Body(count_of(count, CPU), count, is_exact=True)
    carries = list(map(body.carry, starts))
    with body.recording():
        body.next |= zip(carries, turn(body.counter, *carries))
    last = body.finish()
    return [last[x] for x in carries]


def _at(rank: int, axis: int, position: Value) -> Index:
    return Index((("transpose", (axis, *[k for k in range(rank) if k != axis])),), (position,))


def _line(x: Value, axis: int, position: Value) -> Value:
    """The axis stays, with length 1."""
    return op.reshape(op.getindex(x, _at(len(x.shape), axis, position)), shapes.reduced(x.shape, (axis,)))


# Along an axis


def _running(step: Callable[..., tuple[Value, Value]], start: int, axis: int, *operands: Value) -> Value:
    """`step` takes the counter, the total so far and the operands' elements. It gives the result's too."""
    like, rank = widened(operands[-1].like), len(operands[-1].shape)

    def turn(k: Value, total: Value, results: Value) -> Sequence[Value]:
        total, result = step(k, total, *[widened(op.getindex(x, _at(rank, axis, k))) for x in operands])
        return total, op.setindex(results, result, _at(rank, axis, k))

    first = op.full(start, like.with_shape(like.shape[:axis] + like.shape[axis + 1 :]))
    return op.cast(_repeated(like.shape[axis], turn, first, op.empty(like))[1], operands[-1].like.dtype)


def integer_totals(operation: Operation, *arguments: Any) -> Value:
    """onnxruntime reduces integers as doubles, which is exact enough only for counting."""
    x = arguments[0]
    if operation not in (table.sum, table.prod) or x.like.dtype.kind not in "iu" or not arguments[1]:
        return None
    if not x.like.size or (x.operation is table.cast and x.operands[0].like.dtype == bool):
        return None
    for axis in arguments[1]:
        before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = op.reshape(x, (prod(before), count, prod(after)))
        if operation is table.sum:
            x = op.matmul(op.full(1, x.like.with_shape((1, 1, count))), x)
        else:
            ones = op.full(1, x.like.with_shape(shapes.reduced(x.shape, (1,))))
            (x,) = _repeated(count, lambda k, y, x=x: [y * _line(x, 1, k)], ones)
        x = op.reshape(x, (*before, 1, *after))
    return x


def _recurrence(a: Value, b: Value, axis: int) -> Value:
    dtype = (a + b).like.dtype
    return _running(lambda k, y, a, b: (op.where(k > 0, a * y + b, b), y), 0, axis, a, op.cast(b, dtype))


def _argsort(x: Value, axis: int) -> Value:
    """A bitonic network, each of whose steps compares all pairs at once. Positions break ties."""
    length, places = x.shape[axis], [positions_along(x.shape, k, CPU) for k in range(len(x.shape))]
    own = positions_along((length,), 0, CPU)
    body = Body(as_count(count_of(length, CPU) > 1), None)
    block: Value = body.carry(count_of(2, CPU))
    reach: Value = body.carry(count_of(2, CPU))
    keys, order = body.carry(x), body.carry(op.broadcast(places[axis], x.shape))
    with body.recording():
        half, within = QUOTIENT(reach, count_of(2, CPU)), own - QUOTIENT(own, reach) * reach
        across = op.where(reach == block, reach - 1 - 2 * within, op.where(within < half, half, -half))
        partner = op.reshape(op.where(own + across < length, own + across, own), places[axis].shape)
        at = Index((), (*places[:axis], partner, *places[axis + 1 :]))
        their_keys, their_order = op.getindex(keys, at), op.getindex(order, at)
        is_nan, are_nan = keys != keys, their_keys != their_keys
        is_tie = (keys == their_keys) | (is_nan & are_nan)
        is_later = op.where(is_tie, order > their_order, (keys > their_keys) | is_nan)
        swaps = is_later == (partner > places[axis])
        larger = op.where(half > 1, block, 2 * block)
        body.next |= {keys: op.where(swaps, their_keys, keys), order: op.where(swaps, their_order, order)}
        body.next |= {block: larger, reach: op.where(half > 1, half, larger)}
        body.next[body.limit] = body.limit + as_count(larger < 2 * length)
    return op.cast(body.finish()[order], COUNT)


# Matrices. One that cannot be factorised gives NaN, as on a GPU.


def _alike(a: Value, b: Value) -> list[Value]:
    dtype, batch = (op.sum(a, None) + op.sum(b, None)).like.dtype, shapes.batch(a.shape, b.shape)
    return [op.broadcast(op.cast(x, dtype), (*batch, *x.shape[-2:])) for x in (a, b)]


def _eliminated(m: Value) -> list[Value]:
    """Gauss and Jordan's method with partial pivoting. Gives the matrix, and a column of signed pivots."""
    down, across = len(m.shape) - 2, len(m.shape) - 1
    rows = positions_along(m.shape, down, CPU)

    def turn(k: Value, m: Value, pivots: Value) -> Sequence[Value]:
        best = op.argmax(op.where(rows >= k, op.abs(_line(m, across, k)), -1), down)
        chosen = op.sum(op.where(rows == best, m, 0), (down,))
        m, pivot = op.where(rows == best, _line(m, down, k), m), _line(chosen, across, k)
        chosen = chosen / op.where(pivot == 0, 1, pivot)
        m = op.where(rows == k, chosen, m - _line(m, across, k) * chosen)
        return m, op.where(rows == k, op.where(best == k, pivot, -pivot), pivots)

    return _repeated(m.shape[down], turn, m, op.empty(m.like.with_shape((*m.shape[:-1], 1))))


def _solve(a: Value, b: Value) -> Value:
    rank = len(a.shape)
    m, pivots = _eliminated(joined(_alike(a, b), rank - 1))
    solution = op.getindex(m, Index.basic(m.shape, (..., slice(a.shape[-1], None))))
    return op.where(op.any(pivots == 0, (rank - 2,)), nan, solution)


def _slogdet(a: Value) -> Value:
    pivots, down = _eliminated(a)[1], (len(a.shape) - 2,)
    return op.stacked(
        op.prod(op.sign(pivots), down), op.cast(op.sum(op.log(op.abs(pivots)), down), a.like.dtype)
    )


def _substituted(a: Value, b: Value, is_lower: bool) -> Value:
    (a, b), down, count = _alike(a, b), len(a.shape) - 2, a.shape[-1]
    rows = positions_along(b.shape, down, CPU)

    def turn(k: Value, x: Value) -> Sequence[Value]:
        k = k if is_lower else count - 1 - k
        column = _line(a, down + 1, k)
        found = _line(x, down, k) / _line(column, down, k)
        return [op.where(rows == k, found, op.where((rows > k) == is_lower, x - column * found, x))]

    return _repeated(count, turn, b)[0]


def _cholesky(a: Value) -> Value:
    down, across = len(a.shape) - 2, len(a.shape) - 1
    rows, columns = (positions_along(a.shape, axis, CPU) for axis in (down, across))

    def turn(k: Value, a: Value) -> Sequence[Value]:
        column = _line(a, across, k)
        pivot = op.real(_line(column, down, k))
        root = op.cast(op.sqrt(op.where(pivot > 0, pivot, nan)), a.like.dtype)
        column = op.where(rows > k, column / root, op.where(rows == k, root, 0))
        return [op.where(columns == k, column, op.where(columns > k, a - column * op.adjoint(column), a))]

    return _repeated(a.shape[-1], turn, a)[0]


running_sums = by_operation({"cumsum": lambda x, axis: _running(lambda k, y, x: (y + x, y + x), 0, axis, x)})
sorting = by_operation({"argsort": _argsort})
recurrences_and_systems = by_operation(
    {
        "cumprod": lambda x, axis: _running(lambda k, y, x: (y * x, y * x), 1, axis, x),
        "recurrence": _recurrence,
        "solve": _solve,
        "inv": lambda a: _solve(a, op.cast(op.offsets(a) == 0, a.like.dtype)),
        "det": lambda a: op.prod(_eliminated(a)[1], (len(a.shape) - 2,)),
        "slogdet": _slogdet,
        "solve_lower": lambda a, b: _substituted(a, b, True),
        "solve_upper": lambda a, b: _substituted(a, b, False),
        "cholesky": _cholesky,
    }
)
