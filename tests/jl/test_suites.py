"""Julia's own test suites."""

import os
import re

import pytest

FIRST_HALF = ("language", "protocol", "rules", "gradient", "arguments", "layers", "testing", "docs")
SECOND_HALF = ("special_values", "mutation", "nesting", "wrappers", "factorisations")


# The halves stand apart, so that two workers get one each.
def test_first_half(julia):
    assert "Test Summary" in julia("rules/test/runtests.jl", *FIRST_HALF).stdout


def test_the_halves_have_every_file(root):
    listed = re.search(
        r"const FILES = \[(.*?)\]", (root / "rules/test/runtests.jl").read_text("utf-8"), re.S
    )[1]
    assert set(re.findall(r"\w+", listed)) == {*FIRST_HALF, *SECOND_HALF}


def test_ecosystem_suite(julia):
    project = os.environ.get("DEVICERULES_JULIA_ECOSYSTEM")
    if project is None:
        pytest.skip(
            "set DEVICERULES_JULIA_ECOSYSTEM to a Julia project with Zygote, ChainRulesCore and JLArrays"
        )
    assert "gradient: 137 of 137" in julia("-O0", f"--project={project}", "rules/test/ecosystem.jl").stdout


def test_second_half(julia):
    assert "Test Summary" in julia("rules/test/runtests.jl", *SECOND_HALF).stdout
