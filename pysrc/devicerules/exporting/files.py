"""Puts an export's files in place: all of them, or none."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from devicerules_gpu.errors import ArgumentError

MARK = "Exported by devicerules. Export again in place of editing this."


def require_room(path: Path, format_name: str) -> None:
    """An export replaces an earlier one, or the one file that was asked for, and nothing else."""
    if not path.parent.is_dir():
        raise ArgumentError(f"export: there is no folder {path.parent}.", "Make it first.")
    is_folder = format_name in ("coreml", "swift")
    if path.exists() and path.is_dir() != is_folder:
        raise _in_the_way(path, f"a {'folder' if path.is_dir() else 'file'}")
    if format_name == "c" and not _is_ours_or_absent(header := path.with_suffix(".h")):
        raise _in_the_way(header, "a header that no export wrote")
    if format_name == "swift" and not _is_ours_or_absent(path / "Package.swift"):
        raise _in_the_way(path, "a Swift package that no export wrote")
    if (
        format_name == "coreml"
        and path.exists()
        and any(path.iterdir())
        and not (path / "Manifest.json").exists()
    ):
        raise _in_the_way(path, "a folder that is no Core ML package")


def _is_ours_or_absent(path: Path) -> bool:
    return not path.exists() or (path.is_file() and MARK.encode() in path.read_bytes())


def _in_the_way(path: Path, what: str) -> ArgumentError:
    return ArgumentError(f"export: {path} is {what}.", "Choose another path, or move that away.")


def publish(path: Path, write: Callable[[Path], None], merges: bool) -> None:
    """`write` gets a path of the same name. If it `merges`, other files in a folder at the path stay."""
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch, ExitStack() as undo:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        write(new / path.name)
        for k, (source, target) in enumerate(list(_moves(sorted(new.iterdir()), path.parent, merges))):
            if target.exists() or target.is_symlink():
                undo.callback(target.rename(old / str(k)).rename, target)
            undo.callback(source.rename(target).rename, source)
        undo.pop_all()


def _moves(sources: Sequence[Path], folder: Path, merges: bool) -> Iterator[tuple[Path, Path]]:
    for source in sources:
        if merges and source.is_dir() and (folder / source.name).is_dir():
            yield from _moves(sorted(source.iterdir()), folder / source.name, merges)
        elif merges and not _is_ours_or_absent(folder / source.name):
            raise _in_the_way(folder / source.name, "something that no export wrote")
        else:
            yield source, folder / source.name
