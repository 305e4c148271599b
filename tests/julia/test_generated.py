"""The committed Python is what the Julia rules generate, and a user's rule file translates too."""

import runpy
import shutil

import numpy as np

import devicerules as dr
from devicerules.tracer import Tracer, read

RULES = """
@elementwise function logistic(x)
    Ω = 1 / (1 + exp(-x))
    Ω * (1 - Ω)
end

@elementwise function softplus(x)
    Ω = logaddexp(x, 0)
    logistic(x)
end
"""


def test_generated_python_is_fresh(julia):
    done = julia("rules/generate.jl", "--check", check=False)
    assert done.returncode == 0, done.stderr


def test_check_names_what_is_stale_and_generating_repairs_it(julia, root, tmp_path):
    for folder in ("rules", "pysrc/devicerules/rules", "pysrc/devicerules/testing"):
        shutil.copytree(root / folder, tmp_path / folder)
    # The copied script writes beside itself, and loads the packages that are already compiled.
    (tmp_path / "rules/load.jl").write_text(f'include(raw"{root / "rules/load.jl"}")', encoding="utf-8")
    edited, orphan = (tmp_path / "pysrc/devicerules/rules" / name for name in ("matrices.py", "gone.py"))
    original = edited.read_bytes()
    edited.write_bytes(original + b"# by hand\n")
    orphan.touch()

    done = julia(tmp_path / "rules/generate.jl", "--check", check=False)
    assert done.returncode == 1
    assert done.stderr.count("stale:") == 2 and "matrices.py" in done.stderr and "gone.py" in done.stderr
    assert orphan.exists()

    julia(tmp_path / "rules/generate.jl")
    assert edited.read_bytes() == original and not orphan.exists()


def test_a_users_rules_run_in_python_to_second_order(julia, tmp_path):
    source, module = tmp_path / "mine.jl", tmp_path / "mine.py"
    source.write_text(RULES, encoding="utf-8")
    script = 'include("rules/load.jl"); using DeviceRules; write(ARGS[2], DeviceRules.translate(ARGS[1]))'
    julia("-e", script, source, module)
    rule = runpy.run_path(str(module))["softplus"]

    first = dr.grad(lambda x: Tracer(rule(read(x))))
    logistic = 1 / (1 + np.exp(-0.3))
    np.testing.assert_allclose(first(np.array(0.3)), logistic)
    np.testing.assert_allclose(dr.grad(first)(np.array(0.3)), logistic * (1 - logistic))
