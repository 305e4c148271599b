"""The manual's `Pkg.add` call, from a git URL into an empty depot, with no registry and no network."""

import re
import shutil
import subprocess

USE = """
using DeviceRules
println(gradient(x -> sum(abs2, x) - tr(x), zeros(2, 2)))
println(startswith(pathof(DeviceRules), first(DEPOT_PATH)))
"""

EMPTY_REGISTRY = 'name = "Empty"\nuuid = "7b1c1c0e-52c5-4c49-9d0a-3f6f7d0e8a11"\n\n[packages]\n'


def test_pkg_add_from_a_git_url(julia, root, tmp_path):
    repository, depot = tmp_path / "repository", tmp_path / "depot"
    for folder in ("jl", "rules"):
        shutil.copytree(root / folder, repository / folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Add the packages"]):
        subprocess.run(["git", *command], cwd=repository, check=True, capture_output=True)

    # Pkg would download a registry if it found none.
    (depot / "registries/Empty").mkdir(parents=True)
    (depot / "registries/Empty/Registry.toml").write_text(EMPTY_REGISTRY)
    # Julia's bundled depot holds only the compiled standard libraries.
    depots = julia("-e", 'print(join([ARGS[1], DEPOT_PATH[end]], Sys.iswindows() ? ";" : ":"))', depot).stdout
    environment = {"JULIA_DEPOT_PATH": depots, "JULIA_PKG_OFFLINE": "true", "JULIA_PKG_SERVER": ""}

    manual = (root / "docs/julia.md").read_text(encoding="utf-8")
    install = re.search(r"```julia\n(using Pkg.*?)```", manual, re.DOTALL)[1]
    install = re.sub(r'url = ".*?"', f'url = "{repository.as_uri()}"', install)
    project = f"--project={tmp_path / 'project'}"
    julia(project, "-e", install, **environment)
    assert julia(project, "-e", USE, **environment).stdout.splitlines() == ["([-1.0 0.0; 0.0 -1.0],)", "true"]
