"""`devicerules check` and `compare`, the adapters of other systems, and the pytest plugin."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from devicerules.testing import Verdict
from devicerules.testing.adapter import load
from devicerules.testing.cases import CASES
from devicerules.tools.cli import main

ROOT = Path(__file__).parents[2]


def test_a_clean_run_and_a_faulty_one_side_by_side(tmp_path, capsys):
    clean, faulty = str(tmp_path / "clean.json"), str(tmp_path / "faulty.json")
    assert main(["check", "--ad", "devicerules", "--device", "strict", "-k", "sum_of*", "--json", clean]) == 0
    assert "0 of 1 cases have a fault" in capsys.readouterr().out
    assert main(["check", "--ad", "planted:WrongSign", "-k", "sum_of*", "--json", faulty]) == 1
    printed = capsys.readouterr().out
    assert "wrong sign" in printed and "check --ad planted:WrongSign --device cpu -k sum_of_matvec" in printed
    assert main(["compare", clean, faulty]) == 0
    assert "issues/261) | passed | **wrong value** |" in capsys.readouterr().out


def test_a_crash_or_a_hang_does_not_end_the_run(tmp_path):
    path = tmp_path / "run.json"
    options = ["--ad", "planted:Unreliable", "-k", "_at_[ez]", "--timeout", "10", "--json", str(path)]
    assert main(["check", *options]) == 1
    reports = {report["name"]: report for report in json.loads(path.read_text())["reports"]}
    assert "no answer within 10 seconds" in reports["maximum_at_equality"]["findings"][0]["detail"]
    assert "exit code 7" in reports["abs_at_zero"]["findings"][0]["detail"]
    assert reports["polynomial_at_zero"]["verdict"] == "passed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "--ad", "tensorflow"], "no adapter named 'tensorflow'"),
        (["check", "--device", "tpu"], "no device named 'tpu'"),
        (["check", "-k", "nothing like it"], "No case matches"),
        (["check", "--json", "/no/such/folder/run.json"], "run.json"),
        (["check", "--json", str(ROOT)], "needs a file"),
        (["check", "--timeout", "0"], "The timeout is 0"),
        (["check", "--timeout", "inf"], "The timeout is inf"),
        (["compare", __file__], "was not written by"),
    ],
)
def test_misuse(arguments, words, capsys):
    assert main(arguments) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("system", "case", "verdict"),
    [
        ("torch", "maximum_at_equality", Verdict.PASSED),
        ("torch", "multiply-2", Verdict.PASSED),
        ("torch", "where_hides_sqrt", Verdict.WRONG_VALUE),
        ("torch", "assign_with_repeats", Verdict.CONVENTION),
        ("jax", "paste_block", Verdict.PASSED),
        ("jax", "squared_modulus", Verdict.CONVENTION),
        ("mlx", "gather_with_repeats", Verdict.PASSED),
        ("mlx", "masked_minimum", Verdict.UNSUPPORTED),
        ("autograd", "multiply-2", Verdict.PASSED),
        ("autograd", "paste_block", Verdict.UNSUPPORTED),
    ],
)
def test_other_systems(system, case, verdict):
    pytest.importorskip(system)
    report = CASES[case].run(load(system))
    assert report.verdict is verdict, str(report)


@pytest.mark.parametrize(("system", "command"), [("autograd", "autograd"), ("mlx", '"mlx')])
def test_a_missing_system_names_its_install_command(system, command, monkeypatch):
    monkeypatch.setitem(sys.modules, f"devicerules.testing.adapters.{system}", None)
    with pytest.raises(ImportError, match=f"pip install {command}"):
        load(system)


def run_pytest(folder, source):
    (folder / "test_theirs.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300).stdout


def test_the_plugin_imports_nothing_when_unused(tmp_path):
    source = """if True:
        import sys
        def test_unrelated():
            assert "pytest_devicerules" in sys.modules and "devicerules" not in sys.modules
    """
    assert "1 passed" in run_pytest(tmp_path, source)


def test_a_marker_that_selects_no_case_is_an_error(tmp_path):
    source = """if True:
        import pytest
        @pytest.mark.devicerules("devicerules", k="misspelt")
        def test_catalogue(gradient_case):
            gradient_case.check()
    """
    assert "No case matches 'misspelt'" in run_pytest(tmp_path, source)


def test_another_system_joins_through_an_entry_point(tmp_path):
    info = tmp_path / "theirs-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[devicerules.adapters]\ntheirs = planted:Widens\n")
    (tmp_path / "planted.py").write_text((ROOT / "tests" / "planted.py").read_text())
    source = """if True:
        import pytest
        @pytest.mark.devicerules("theirs", k="device and dtype")
        def test_catalogue(gradient_case):
            gradient_case.check()
    """
    printed = run_pytest(tmp_path, source)
    assert re.search(r"1 failed, 3 passed", printed) and "dtype: wrong type or device" in printed
