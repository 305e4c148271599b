"""Runs of the catalogue as text: one run for a terminal, and several side by side in Markdown."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence

from devicerules.testing.findings import Report, Verdict
from devicerules.testing.runner import Run

_ORDER = [*list(Verdict)[1:], Verdict.NOT_APPLICABLE]
_UNREMARKABLE = (Verdict.PASSED, Verdict.NOT_APPLICABLE)


def listing(run: Run, verbose: bool) -> str:
    """What did not simply pass, then a table of groups against verdicts."""
    lines = []
    for report in sorted(run.reports, key=lambda report: report.verdict.gravity):
        if verbose:
            lines.append(str(report))
        elif report.faults:
            lines += [report.name, *[textwrap.indent(str(fault), "  ") for fault in report.faults]]
        elif report.verdict not in _UNREMARKABLE:
            reason = textwrap.shorten(report.gravest.detail, 100, placeholder=" ...")
            lines.append(f"{report.name}: {report.verdict} ({report.gravest.check}): {reason}")
        if report.faults:
            again = ["devicerules", "check", "--ad", run.ad, "--device", run.device, "-k", report.name]
            lines += [f"  reported at {report.source_url}"] if report.source_url else []
            lines.append(f"  to reproduce: {shlex.join(again)}")
    counts = Counter((group, report.verdict) for report in run.reports for group in (report.group, "all"))
    verdicts = [verdict for verdict in _ORDER if counts["all", verdict]]
    groups = [*dict.fromkeys(report.group for report in run.reports), "all"]
    width = max(map(len, groups))
    lines += ["", f"{run.ad} {run.version} on {run.device}", "  ".join([" " * width, *verdicts])]
    for group in groups:
        cells = [str(counts[group, verdict] or ".").rjust(len(verdict)) for verdict in verdicts]
        lines.append("  ".join([group.ljust(width), *cells]))
    faulty = sum(bool(report.faults) for report in run.reports)
    return "\n".join([*lines, f"{faulty} of {len(run.reports)} cases have a fault."]).lstrip("\n")


def _cell(report: Report | None) -> str:
    if report is None:
        return ""
    if report.verdict in _UNREMARKABLE:
        return report.verdict
    check = report.gravest.check
    where = "" if check in ("value", "gradient", "process", report.group) else f" ({check})"
    return (f"**{report.verdict}**" if report.faults else report.verdict) + where


def comparison(runs: Sequence[Run]) -> str:
    """The totals, then each case in which some system has a fault or another convention, or we refuse."""
    rows = [["", *[f"{run.ad} {run.version}, {run.device}" for run in runs]], ["---"] * (len(runs) + 1)]
    for verdict in _ORDER:
        totals = [sum(report.verdict is verdict for report in run.reports) for run in runs]
        rows.append([f"*Cases: {verdict}*", *map(str, totals)])
    by_name = [{report.name: report for report in run.reports} for run in runs]
    notable = {
        report.name: report.source_url
        for run in runs
        for report in run.reports
        if report.faults
        or report.verdict is Verdict.CONVENTION
        or (run.ad == "devicerules" and report.verdict is Verdict.UNSUPPORTED)
    }
    for name, url in sorted(notable.items(), key=lambda item: (not item[1], item[0])):
        rows.append([f"[{name}]({url})" if url else name, *[_cell(reports.get(name)) for reports in by_name]])
    machines = "; ".join(dict.fromkeys(run.machine for run in runs))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + f"\n\nRun on {machines}."
