"""Writes docs/export-support.md, by exporting the samples of every primitive to every format."""

import importlib
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
samples = importlib.import_module("exporting.samples")

INTRODUCTION = """# What each format supports

Every function of the library is made of these primitives, and so is every derivative. [Export](export.md)
raises at one that its format lacks. `python ci/export_page.py` writes this page from the samples that the
tests run. Core ML has the bitwise operations on booleans only.
"""


def answer(format_name: str, name: str, folder: Path) -> str:
    kinds = [is_complex for is_complex in (False, True) if (name, is_complex) in samples.GROUPS]
    works = [samples.attempt(format_name, folder, name, is_complex) is not None for is_complex in kinds]
    return "yes" if all(works) else "real only" if any(works) else "no"


def page(folder: Path) -> str:
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(name for name, _ in samples.GROUPS):
        rows.setdefault(tuple(answer(x, name, folder) for x in samples.FORMATS), []).append(f"`{name}`")
    lines = [["Primitives", *samples.FORMATS.values()], ["---"] * 4]
    lines += [[", ".join(names), *answers] for answers, names in sorted(rows.items(), reverse=True)]
    return INTRODUCTION + "\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (ROOT / "docs/export-support.md").write_text(page(Path(scratch)))
