"""Every Python example in the manual runs. The blocks of a page share one namespace."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

from support import run_cell, why_absent

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```", re.DOTALL)


def available(need):
    if need in ("cuda", "mlx"):
        return why_absent(need) is None
    return not need or (shutil.which("julia") if need == "julia" else importlib.util.find_spec(need))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_examples(page):
    blocks = BLOCK.findall(page.read_text())
    runnable = [code for need, code in blocks if available(need)]
    if not runnable:
        pytest.skip(f"its examples need {blocks[0][0]}")
    run_cell("\n".join(runnable), cwd=ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
