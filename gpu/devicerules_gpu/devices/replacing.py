"""Puts functions of ours around a library's, for the whole process, for a while."""

import threading
from collections.abc import Callable
from typing import Any

Wrappers = dict[tuple[Any, str], Callable[[Any], Callable[..., Any]]]
"""By an owner and a name there: what makes the new function from the old one, which may be None."""

_lock = threading.Lock()
_originals: dict[tuple[Any, str], Any] = {}
_in_force: list["Replaced"] = []


class Replaced:
    """It is in force while any thread is inside. Several may wrap one function, and end in any order."""

    def __init__(self, wrappers: Wrappers) -> None:
        self._wrappers, self._users = wrappers, 0

    def __enter__(self) -> None:
        with _lock:
            if not self._users:
                _in_force.append(self)
                self._install()
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                _in_force.remove(self)
                self._install()

    def _install(self) -> None:
        for place in self._wrappers:
            owner, name = place
            function = _originals.setdefault(place, vars(owner).get(name))
            for each in _in_force:
                if place in each._wrappers:
                    function = each._wrappers[place](function)
            setattr(owner, name, function) if function else delattr(owner, name)
