"""The calls of benchmarks/breadth.py, and the page that lists the functions."""

import runpy
from pathlib import Path

import breadth
from support import nearest

ROOT = Path(__file__).parents[2]


def test_through_the_namespace(device, monkeypatch):
    xp, gradient = breadth.library("devicerules", device)
    dtype = nearest(float, device)
    monkeypatch.setattr(breadth, "library", lambda *_: (xp, lambda f, x: gradient(f, x.astype(dtype))))
    assert breadth.failures("devicerules", device) == {}


def test_through_plain_numpy():
    """NumPy lets no library intercept these two, so they raise."""
    expected = dict.fromkeys(["xp.array([x, x * x])", "xp.full((2, 2), x[0])"], "raises TracerError")
    assert breadth.failures("numpy", "cpu") == expected


def test_the_page_of_functions_is_current():
    page = runpy.run_path(str(ROOT / "ci" / "functions_page.py"))["page"]()
    assert (ROOT / "docs" / "functions.md").read_text("utf-8") == page, "Run python ci/functions_page.py"
