#!/usr/bin/env python3
"""Turn the JSON files of run.py into the manual's tables and chart."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from engines import ENGINES


def cell(entry: dict[str, Any] | None) -> str:
    if entry is None or entry["failure"]:
        return "fails" if entry else ""
    ms = statistics.median(entry["rounds_ms"])
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def draw(report: dict[str, Any], ours: list[str], path: Path) -> None:
    figure = Figure(figsize=(7, 4.4), layout="tight")
    axes = figure.subplots()
    for k, engine in enumerate(ours):
        ratios = [result["speedups"][engine] for result in report.values()]
        rival = "the fastest of all peers" if ENGINES[engine][1] else "the fastest eager peer"
        places = [row + 0.4 * k - 0.2 for row in range(len(report))]
        bars = axes.barh(
            places, [ratio - 1 for ratio in ratios], 0.38, left=1, label=f"{engine} against {rival}"
        )
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, size=8)
    axes.set(
        xscale="log",
        xticks=[1, 2, 4, 8, 16],
        xlabel="Speed-up",
        yticks=range(len(report)),
        yticklabels=list(report),
    )
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.minorticks_off()
    axes.margins(x=0.1)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    report = {name: result for path in options.files for name, result in json.loads(path.read_text()).items()}
    engines = [name for name in ENGINES if any(name in result["engines"] for result in report.values())]
    ours = [name for name in engines if name.startswith("dr")]
    print(
        table(
            ["ms", *engines],
            [[name, *(cell(r["engines"].get(e)) for e in engines)] for name, r in report.items()],
        )
    )
    rows = []
    for name, result in report.items():
        last = result["engines"][ours[-1]]
        ratios = [
            f"{result['speedups'][engine]:.2f}" if engine in result["speedups"] else "" for engine in ours
        ]
        rows.append([name, *ratios, f"{last['first_call_s']:.2f}", f"{last['peak_mb']:.0f}"])
    print(table(["Speed-up", *ours, "First call, s", "Peak, MB"], rows))
    if options.chart:
        draw(report, ours, options.chart)


if __name__ == "__main__":
    main()
