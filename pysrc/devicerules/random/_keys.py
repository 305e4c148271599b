"""Keys, and new keys from old ones. They are those of JAX's default generator."""

from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Value, spec_of
from devicerules.core.tracer import is_array, wrap
from devicerules.numpy._calls import explaining
from devicerules.numpy._creation import asarray
from devicerules.numpy._operands import array_of, as_array, is_integer
from devicerules.random._arguments import keyed, shape_for
from devicerules.random._streams import drawn, key_words, spread
from devicerules.rules.threefry import BLOCK, WORD, enciphered, words_of
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import spec
from devicerules_gpu.errors import ArgumentTypeError, RangeError
from devicerules_gpu.shapes import Shape


@explaining
def key(seed: Any, *, device: str | None = None, like: Any = None) -> Any:
    """The key for an integer of up to 64 bits: an array of two uint32.

    It is made where `xp.zeros` would make an array, or beside `seed` if that is an array.
    """
    _require_integer("key", "seed", seed)
    if is_array(seed) and not isinstance(seed, (np.ndarray, np.generic)):
        block = op.cast(array_of("key", asarray(seed, device=device, like=like)), BLOCK)
        return wrap(_as_keys(spread(block, (2,))))
    words = divmod(_unsigned("key", int(seed)), 1 << 32)
    return asarray(np.array(words, WORD), device=device, like=like)


@explaining
def split(key: Any, num: int | tuple[int, ...] = 2) -> Any:
    """`num` new keys, along the first axis. Use a key either for one draw, or to make new keys."""
    key, _, _ = keyed("split", key)
    return wrap(split_value(key, shape_for("split", num)))


@explaining
def fold_in(key: Any, data: Any) -> Any:
    """A new key for each integer `data`, such as a step's number. It equals `split(key, n)[data]`."""
    _require_integer("fold_in", "data", data)
    key, (data,), device = keyed("fold_in", key, data)
    counter = as_array(_unsigned("fold_in", data) if type(data) in NUMBERS else data, device, BLOCK)
    return wrap(drawn(_folded, key, (2,), counter))


def split_value(key: Value, shape: Shape) -> Value:
    return drawn(_split, key, (*shape, 2))


def _split(key: Value, shape: Shape) -> Value:
    """Each word is computed by itself, so that one kernel writes them all."""
    positions = op.positions(spec(shape, BLOCK, spec_of(key).device))
    return _as_keys(enciphered(*key_words(key, shape), *words_of(op.right_shift(positions, 1)), BLOCK))


def _folded(key: Value, shape: Shape, counter: Value) -> Value:
    twice = op.broadcast(spread(counter, shape), shape)
    return _as_keys(enciphered(*key_words(key, shape), *words_of(twice), BLOCK))


def _as_keys(blocks: Value) -> Value:
    """Along a last axis of length 2: a block's high word, and then its low word."""
    which = op.positions(spec_of(blocks).with_shape((1,) * (len(blocks.shape) - 1) + (2,)))
    return op.cast(op.right_shift(blocks, 32 - 32 * which), WORD)


def _require_integer(name: str, argument: str, x: Any) -> None:
    if not is_integer(x):
        found = f"{x.dtype}{list(x.shape)}" if is_array(x) else repr(x)
        raise ArgumentTypeError(
            f"{name}: {argument} must be one integer, not {found}.", "For an array of them, use dr.vmap."
        )


def _unsigned(name: str, number: int) -> int:
    if not -(1 << 63) <= number < 1 << 64:
        raise RangeError(f"{name}: {number} does not fit in 64 bits.", "Take it modulo 2**64.")
    return number % (1 << 64)
