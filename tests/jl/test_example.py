"""The Julia example learns."""

import re


def test_the_oscillator(julia):
    printed = julia("-O0", "examples/oscillator.jl", 100).stdout
    before, after = map(float, re.findall(r"\d+\.\d+", printed))
    assert after < before / 20
