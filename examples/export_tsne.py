"""Exports one step of t-SNE as a Swift package. With it, a Swift program embeds 900 digits and all 1,797.

The program is in `swift/`. See tsne.py for the data.
"""

import argparse
import shutil
import subprocess
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import devicerules as dr
import tsne

COUNTS = (900, 1797)


def main(steps: int, folder: Path) -> list[np.ndarray]:
    """Gives the two embeddings."""
    shutil.copytree(Path(__file__).with_name("swift"), folder / "Embed", dirs_exist_ok=True)
    y, p, rows = np.zeros((10, 2), np.float32), np.zeros((10, 10), np.float32), {0: "points"}
    dr.export(
        tsne.step,
        *(y, y, y, p, 1.0, 0.5, 50.0),
        path=folder / "Tsne",
        format="swift",
        dynamic=(rows, rows, rows, {0: "points", 1: "points"}, None, None, None),
    )
    digits, files = load_digits().data, [folder.resolve() / f"{count}.floats" for count in COUNTS]
    for count, file in zip(COUNTS, files):
        tsne.affinities(digits[:count]).tofile(file)
    program = ["swift", "run", "-c", "release", "Embed", str(steps), *map(str, files)]
    subprocess.run(program, cwd=folder / "Embed", check=True)
    return [np.fromfile(file.with_suffix(".embedded"), np.float32).reshape(-1, 2) for file in files]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--folder", type=Path, default=Path("exported"))
    options = parser.parse_args()
    if not shutil.which("swift"):
        parser.error("there is no swift on the PATH")
    for embedding in main(options.steps, options.folder):
        picture = options.folder / f"{len(embedding)}.png"
        tsne.draw(embedding, load_digits().target[: len(embedding)], picture)
        print(f"Saved {picture}")
