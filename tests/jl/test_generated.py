"""The committed Python is what the Julia rules generate."""

import shutil


def test_generated_python_is_fresh(julia):
    done = julia("rules/generate.jl", "--check", check=False)
    assert done.returncode == 0, done.stderr


def test_check_names_what_is_stale_and_generating_repairs_it(julia, root, tmp_path):
    for folder in ("rules", "pysrc/devicerules/rules/generated", "pysrc/devicerules/testing"):
        shutil.copytree(root / folder, tmp_path / folder)
    # The copied script writes beside itself, and loads the packages that are already compiled.
    (tmp_path / "rules/load.jl").write_text(f'include(raw"{root / "rules/load.jl"}")', encoding="utf-8")
    edited, orphan = (
        tmp_path / "pysrc/devicerules/rules/generated" / name for name in ("matrices.py", "gone.py")
    )
    original = edited.read_bytes()
    edited.write_bytes(original + b"# by hand\n")
    orphan.touch()

    done = julia(tmp_path / "rules/generate.jl", "--check", check=False)
    assert done.returncode == 1
    assert done.stderr.count("stale:") == 2 and "matrices.py" in done.stderr and "gone.py" in done.stderr
    assert orphan.exists()

    julia(tmp_path / "rules/generate.jl")
    assert edited.read_bytes() == original and not orphan.exists()
