"""The user's names, as identifiers that a format accepts."""

import itertools
import re
from collections.abc import Callable, Iterable


def identifier(text: object) -> str:
    """In ASCII, and beginning with a letter."""
    spelled = "".join(x if x.isascii() else f"u{ord(x):04x}" for x in str(text))
    name = re.sub(r"\W+", "_", spelled)
    return name if name[:1].isalpha() else f"x{name}"


class Names:
    """Hands out each identifier once."""

    def __init__(self, is_reserved: Callable[[str], object] = lambda name: False) -> None:
        self._is_reserved, self._taken = is_reserved, set[str]()
        self._numbers = itertools.count()

    def claim(self, text: object) -> str:
        name = identifier(text)
        while name in self._taken or self._is_reserved(name):
            name += "_"
        self._taken.add(name)
        return name

    def claim_all(self, texts: Iterable[object]) -> list[str]:
        """A name that needs no change keeps it, whatever another one is changed to."""
        given = list(texts)
        is_sound = [x == identifier(x) and not self._is_reserved(str(x)) for x in given]
        order = sorted(range(len(given)), key=lambda k: not is_sound[k])
        return [name for _, name in sorted([(k, self.claim(given[k])) for k in order])]

    def fresh(self, stem: str) -> str:
        return self.claim(f"{stem}_{next(self._numbers)}")
