"""How a window slides along an axis, for convolutions and pools."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Window(NamedTuple):
    """Tap `k` of window `p` reads element `p * stride + k * dilation - before`, or else padding."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    number: int
    """Of the windows."""

    @property
    def span(self) -> int:
        """From the first element that is read to the last, padding included."""
        return (self.number - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The padding at the end, which is negative if elements are left over."""
        return self.span - self.before - self.length

    @property
    def tiles(self) -> bool:
        """Whether the windows lie side by side, so that a reshape finds them."""
        return (self.dilation == 1 or self.taps == 1) and (self.stride == self.taps or self.number == 1)


Windows = Sequence[Window]


def named(windows: Iterable[Sequence[int]]) -> Windows:
    """A rule's static holds plain tuples, which Julia takes too."""
    return tuple(map(Window._make, windows))
