"""Julia's own test suites."""

import os

import pytest


def test_julia_suite(julia):
    assert "Test Summary" in julia("rules/test/runtests.jl").stdout


def test_ecosystem_suite(julia):
    project = os.environ.get("DEVICERULES_JULIA_ECOSYSTEM")
    if project is None:
        pytest.skip(
            "set DEVICERULES_JULIA_ECOSYSTEM to a Julia project with Zygote, ChainRulesCore and JLArrays"
        )
    printed = julia(f"--project={project}", "rules/test/ecosystem.jl").stdout
    assert "gradient: 137 of 137" in printed
