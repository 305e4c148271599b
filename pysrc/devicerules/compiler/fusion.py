"""Decides which nodes get memory. Every other node is computed inside the kernels that use it."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from devicerules.compiler import rounding, scalars
from devicerules.compiler.points import box_of
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, table
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.ir.loops import DTYPES

TINY = 4
"""An axis this short is unrolled."""

LARGE = 1 << 16
"""From this many elements on, beyond the cache, a store and a load cost more than much arithmetic."""

_HUGE = 1 << 19

# The cost that a node with several uses may have
_RECOMPUTE_LARGE, _RECOMPUTE_MIDDLING, _RECOMPUTE_PADDED, _RECOMPUTE_SMALL = 128, 28, 24, 2
_MOST_NODES = 40  # in one expression
_LOAD = 12
_WORTH_A_HOME, _WORTH_GUARDS, _MOST_GUARDED = 256, 1024, 1 << 31  # elements
_MOST_JOINED = 12  # writes


def has_kernel(node: Node) -> bool:
    """Whether kernels can compute this node. Otherwise the device's own function does."""
    if node.results is not None or any(x.like.dtype not in DTYPES for x in (node, *node.parents)):
        return False
    if node.kind is Kind.ELEMENTWISE:
        return scalars.supports(node)
    return node.operation is table.concatenate or (
        node.kind in _STRUCTURAL and node.operation is not table.input
    )


_STRUCTURAL = frozenset({Kind.SOURCE, Kind.VIEW, Kind.GATHER, Kind.UPDATE, Kind.REDUCTION})


def keeps_axes(node: Node) -> bool:
    """Whether a view maps axes to axes. Other reshapes need their operand in memory."""
    if node.operation is not table.reshape:
        return True
    return [n for n in node.shape if n != 1] == [n for n in node.operands[0].shape if n != 1]


def terms(node: Node) -> int:
    """How many elements a reduction combines into each result."""
    source, axes = node.operands[0].like, node.statics[0]
    return source.size if axes is None else prod([source.shape[axis] for axis in axes])


class Fusion:
    def __init__(
        self, nodes: list[Node], outputs: list[Node], carries: Sequence[Node] = (), guards: bool = False
    ) -> None:
        """`guards` tells whether a kernel can load under a condition, and so compute an array in parts."""
        self._carries, self._guards = set(carries), guards
        self._indirect: set[Node] = set()
        """What is computed with an index that varies. Outside its own part, that could be out of range."""
        self.stored = set(outputs)
        self.copied: set[Node] = set()
        """Views that need memory of their own, because their base is overwritten while they are in use."""
        self.in_place: set[Node] = set()
        """The results of updates and loops that take over their operand's memory."""
        self.unfused = {node for node in nodes if node.kind is not Kind.VIEW and not has_kernel(node)}
        self.outputs = set(outputs)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for x in set(node.parents):
                self._users[x].append(node)
        for node in nodes:
            self._store_what_must_be(node)
        self._store_what_is_costly(nodes)
        self.put_off = self._writes_to_join(nodes) if guards else set()
        """Writes that are made in one pass with the next to the same array."""

    def _store_what_must_be(self, node: Node) -> None:
        kind = node.kind
        if node in self.unfused:
            self.stored.update(node.results or [node])
            for x in node.parents[len(node.results or ()) if kind is Kind.LOOP else 0 :]:
                self._need_memory(x)
        elif kind is Kind.GATHER or not keeps_axes(node):
            self._need_memory(node.operands[0])
        elif node.operation is table.concatenate and self.joins_in_kernels(node):
            for part in node.operands if node.shape[node.statics[0]] > TINY else ():
                if 2 * part.like.size < node.like.size and part.operation is not table.full:
                    self._need_memory(part)  # or it would be computed beside all the rest
        elif (
            kind is Kind.UPDATE
            or node.operation is table.concatenate
            or (kind is Kind.REDUCTION and terms(node) > TINY)
        ):
            self.stored.add(node)
        if kind in (Kind.UPDATE, Kind.LOOP):
            pairs = zip(node.results or [node], node.operands)
            taken = {result: base for result, base in pairs if self._takes_over(node, base)}
            self.in_place.update(taken)
            self.stored.update([x for x in taken.values() if x.operation is table.concatenate])

    def joins_in_kernels(self, node: Node) -> bool:
        is_direct = self._indirect.isdisjoint(node.parents)
        return (
            self._guards
            and is_direct
            and len(node.operands) <= TINY
            and _WORTH_GUARDS <= node.like.size < _MOST_GUARDED
        )

    def is_broad(self, write: Node) -> bool:
        """Whether this write had better be part of a pass over its whole array."""
        if (
            not self._guards
            or write.kind is not Kind.UPDATE
            or write in self.unfused
            or len(write.operands) > 2
        ):
            return False
        if not _WORTH_GUARDS <= write.like.size < _MOST_GUARDED or is_half(write.like.dtype):
            return False
        value, box = write.operands[1], box_of(write.statics[0], write.shape)
        if box is None or (type(value) is Node and value in self._indirect):
            return False
        lengths = [(1 if isinstance(x, int) else len(x), write.shape[k]) for k, x in box.items()]
        return 2 * prod([n if n <= TINY and m else m for m, n in lengths]) >= write.like.size

    def _writes_to_join(self, nodes: list[Node]) -> set[Node]:
        """One may wait only while nothing else is overwritten, since its value is yet to be computed."""
        found, last, count = set[Node](), None, 0
        for node in nodes:
            is_broad = self.is_broad(node)
            if is_broad and node in self.in_place and node.operands[0] is last and count < _MOST_JOINED:
                if len(self._users[last]) == 1:
                    found.add(last)
                last, count = node, count + 1
            elif is_broad:
                last, count = node, 1
            elif node in self.in_place or node.kind is Kind.OPAQUE or (self._carries and node in self.stored):
                last = None
        return found

    def wants_rows(self, node: Node) -> bool:
        """Whether something that is no kernel, or that takes whole rows, needs this node to be dense."""
        return node in self.outputs or any(
            x in self.unfused
            or (x.kind is Kind.GATHER and x.operands[0] is node)
            or (x.kind is Kind.VIEW and (not keeps_axes(x) or self.wants_rows(x)))
            or (x in self.in_place and x.operands[0] is node and not _is_sliced(x))
            for x in self._users[node]
        )

    def may_stay_wide(self, node: Node) -> bool:
        return rounding.may_stay_wide(node, self._users[node])

    def is_uniform_table(self, node: Node) -> bool:
        """Whether one element can stand for this fill in memory."""
        is_gathered = all(x.kind is Kind.GATHER and x not in self.unfused for x in self._users[node])
        return is_gathered and node not in self.outputs

    def _takes_over(self, write: Node, base: Node) -> bool:
        is_own = base.kind in (Kind.UPDATE, Kind.LOOP) or base.operation in (table.matmul, table.concatenate)
        return (
            (is_own or base in self._carries)
            and base not in self.outputs
            and sum(x is base for x in write.operands) == 1
            and self._protect(base, write, is_base=True)
        )

    def successor(self, carry: Node, last: Node) -> Node | None:
        """The elementwise node that a carry's `last` value begins as, if nothing reads the carry after it."""
        write = None
        while last.kind in (Kind.UPDATE, Kind.LOOP) and (write is None or write in self.in_place):
            write, last = last, last.operands[last.place]
        if last.kind is not Kind.ELEMENTWISE or last in self.unfused or last.like.size < _WORTH_A_HOME:
            return None
        uses = sum(x is last for user in self._users[last] if not user.place for x in user.operands)
        if write is not None and (last in self.stored or uses > 1):
            return None
        pending, seen, time = [carry], {last}, (write or last).position - (write or last).place
        aliases = {carry}
        for node in pending:
            is_alias = node is carry or (node.kind is Kind.VIEW and node not in self.copied)
            if is_alias and node in self.outputs:
                return None
            pairs = zip(node.results or [node], node.operands)
            if any(result in self.in_place and base in aliases for result, base in pairs):
                return None  # that one has the carry's memory
            aliases.update([node] if is_alias else [])
            if node in self.stored and not is_alias:
                if node.position >= time:
                    return None
                continue
            pending += (new := [x for x in self._users[node] if x not in seen])
            seen.update(new)
        return last

    def _need_memory(self, node: Node) -> None:
        """A strided view of something in memory will do, unless it is only a small part of that."""
        while node.kind is Kind.VIEW and node.like.size * 2 >= node.operands[0].like.size:
            node = node.operands[0]
        self.stored.add(node)

    def _protect(self, node: Node, write: Node, is_base: bool = False) -> bool:
        """Have every reader of `node` finish before `write`. False if one comes too late for that."""
        readers = [x for x in self._users[node] if x is not write or not is_base]
        if any(x.position >= write.position for x in readers):
            return False
        for reader in readers:
            if reader.kind is not Kind.VIEW:
                self.stored.add(reader)
            elif reader in self.outputs or not self._protect(reader, write):
                self.stored.add(reader)
                self.copied.add(reader)
        return True

    def _store_what_is_costly(self, nodes: list[Node]) -> None:
        reads: dict[Node, int] = defaultdict(int)  # how many of its elements the users read in all
        spread: set[Node] = set()  # broadcast along a long axis, where each element would be computed often
        for node in reversed(nodes):
            through = node.kind is Kind.VIEW and node not in self.stored
            for x in set(node.parents):
                size = (
                    max(node.like.size, x.like.size)
                    if node.kind is Kind.ELEMENTWISE or node.kind is Kind.GATHER
                    else x.like.size
                )
                reads[x] += reads[node] if through else size
                if (through and node in spread) or (node.like.size if through else size) > TINY * x.like.size:
                    spread.add(x)
        inlined: dict[Node, frozenset[Node]] = {}
        for node in nodes:
            if node in self.stored or node in self.unfused:
                continue
            parts = frozenset((node,)).union(*[inlined.get(x) or (x,) for x in node.parents])
            if node.kind is Kind.VIEW and node.operands[0] not in inlined:
                continue  # a view of memory is memory
            is_indirect = not self._indirect.isdisjoint(node.parents)
            if node.operation is table.concatenate and is_indirect:
                is_costly = True
            elif node.kind is Kind.VIEW:
                is_costly = len(parts) > 2 * _MOST_NODES  # lowering recurses through each of them
            else:
                is_costly = bool(node.parents) and self._too_costly(node, parts, inlined, reads, spread)
            if is_costly:
                self.stored.add(node)
            else:
                inlined[node] = parts
                if is_indirect or (
                    node.kind is Kind.GATHER and any(x.like.size > 1 for x in node.operands[1:])
                ):
                    self._indirect.add(node)

    def _too_costly(
        self, node: Node, parts: frozenset[Node], inlined: dict[Node, frozenset[Node]],
        reads: dict[Node, int], spread: set[Node],
    ) -> bool:  # fmt: skip
        size = node.like.size
        if len(parts) > _MOST_NODES:
            return True
        if node.kind is Kind.REDUCTION and any(x.kind is Kind.REDUCTION and x in inlined for x in parts):
            return True  # unrolling within unrolling multiplies
        if reads[node] <= size:
            return False
        large = size >= LARGE and node not in spread
        # A kernel that sees where the padding lies leaves it out. In memory, it would have to be written.
        if node not in spread and any(map(_is_padding, parts)):
            return sum(_cost(x) for x in parts if x in inlined or x is node) > _RECOMPUTE_PADDED
        if large and len({_loads_columns(x, inlined) for x in node.parents if x.like.size >= size}) > 1:
            return True  # as in w + w.T, where no order of the loops suits both operands
        load = _LOAD if large else 0
        cost = sum(_cost(x) if x in inlined or x is node else load * (x.like.size >= size) for x in parts)
        if not large:
            return cost > _RECOMPUTE_SMALL * (node not in spread)
        return cost > (_RECOMPUTE_LARGE if size >= _HUGE else _RECOMPUTE_MIDDLING)


def _is_sliced(write: Node) -> bool:
    return (
        len(write.operands) == 2
        and write.kind is Kind.UPDATE
        and box_of(write.statics[0], write.shape) is not None
    )


def _is_padding(node: Node) -> bool:
    if node.operation is not table.less or type(bound := node.operands[1]) is not Node or bound.like.size > 1:
        return False
    positions = node.operands[0]
    while type(positions) is Node and positions.kind is Kind.VIEW:
        positions = positions.operands[0]
    return type(positions) is Node and positions.operation is table.positions


def _loads_columns(node: Node, inlined: dict[Node, frozenset[Node]]) -> bool:
    """Whether this transposes a whole array in memory, so that each element takes a cache line."""
    if (
        node.operation is not table.transpose
        or node.statics[0][-1] == len(node.shape) - 1
        or node.shape[-1] <= TINY
    ):
        return False
    loaded = [
        x for x in inlined.get(node, node.parents) if x not in inlined and x.operation is not table.broadcast
    ]
    return any(x.like.size >= node.like.size for x in loaded)


def _cost(node: Node) -> int:
    if node.kind is Kind.ELEMENTWISE:
        return scalars.cost(node.operation)
    return 0 if node.kind is Kind.VIEW or node.kind is Kind.SOURCE else 4
