"""A disposable cache on disk. An entry that is missing, damaged or cannot be written is simply made again."""

import contextlib
import hashlib
import os
import sys
import tempfile
from pathlib import Path


def directory() -> Path:
    if chosen := os.environ.get("DEVICERULES_CACHE_DIR"):
        return Path(chosen)
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "devicerules"


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def load(section: str, key: str) -> bytes | None:
    try:
        stored = (directory() / section / key).read_bytes()
    except (OSError, RuntimeError):
        return None
    return stored[32:] if stored[:32] == _digest(key, stored[32:]) else None


def save(section: str, key: str, content: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        folder = directory() / section
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_digest(key, content) + content)
            os.replace(draft, folder / key)  # a reader sees all of it or none
        except OSError:
            os.unlink(draft)
