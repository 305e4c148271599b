"""Runs the catalogue in a child process, which is replaced whenever a case crashes or hangs it."""

import json
import multiprocessing
import platform
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from tqdm import tqdm

from devicerules.testing.adapter import load
from devicerules.testing.cases import CASES, matching
from devicerules.testing.findings import Finding, Report, Verdict, described
from devicerules_gpu.errors import ArgumentError, Error

_STARTUP_SECONDS = 300
_LONGEST_SECONDS = 86400


@dataclass(frozen=True)
class Run:
    ad: str
    version: str
    device: str
    machine: str
    reports: list[Report]

    def to_json(self) -> str:
        reports = [{"verdict": report.verdict, **asdict(report)} for report in self.reports]
        return json.dumps(asdict(self) | {"reports": reports}, indent=1) + "\n"

    @staticmethod
    def read(path: Path) -> "Run":
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            reports = [
                Report(
                    report["name"],
                    tuple(
                        Finding(x["check"], Verdict(x["verdict"]), x["detail"]) for x in report["findings"]
                    ),
                    report["group"],
                    report["source_url"],
                )
                for report in fields["reports"]
            ]
            return Run(**fields | {"reports": reports})
        except (ValueError, KeyError, TypeError) as error:
            raise ArgumentError(f"{path} was not written by `devicerules check --json`.") from error


def _serve(connection: Connection, ad: str, device: str) -> None:
    try:
        adapter = load(ad, device)
        adapter.array(np.zeros(1))  # a device that is absent should stop the run, not fail every case
    except Exception as error:
        connection.send((False, str(error) if isinstance(error, Error) else described(error)))
        return
    connection.send((True, adapter.version))
    while True:
        try:
            case = CASES[connection.recv()]
        except (EOFError, KeyboardInterrupt):
            return
        try:
            connection.send(case.run(adapter))
        except Exception as error:
            connection.send(case.reported([Finding("value", adapter.verdict_on(error), described(error))]))


class _Worker:
    def __init__(self, ad: str, device: str) -> None:
        context = multiprocessing.get_context("spawn")  # GPU runtimes do not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, ad, device), daemon=True)
        self.process.start()
        theirs.close()
        try:
            ready, message = self.connection.recv() if self.connection.poll(_STARTUP_SECONDS) else (False, "")
        except EOFError:
            ready, message = False, ""
        if not ready:
            self.stop()
            raise ArgumentError(f"Cannot run {ad} on {device}. {message or 'Its process did not start.'}")
        self.version: str = message

    def run(self, name: str, timeout: float) -> Report:
        try:
            self.connection.send(name)
            if self.connection.poll(timeout):
                return self.connection.recv()
            detail = f"It gave no answer within {timeout:g} seconds."
        except (EOFError, ConnectionError):
            self.process.join(5)
            detail = f"The process died with exit code {self.process.exitcode}."
        self.stop()
        return CASES[name].reported([Finding("process", Verdict.CRASHED, detail)])

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run(ad: str, device: str, pattern: str, timeout: float) -> Run:
    if not 0 < timeout <= _LONGEST_SECONDS:
        raise ArgumentError(
            f"The timeout is {timeout:g}.", f"Give seconds above 0, up to {_LONGEST_SECONDS}."
        )
    cases = matching(pattern)
    worker, reports = _Worker(ad, device), []
    try:
        with tqdm(cases, desc=f"{ad} on {device}", unit="case", leave=False, disable=None) as bar:
            for case in bar:
                bar.set_postfix_str(case.name, refresh=False)
                if not worker.process.is_alive():
                    worker = _Worker(ad, device)
                reports.append(worker.run(case.name, timeout))
    finally:
        worker.stop()
    machine = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return Run(ad, worker.version, device, machine, reports)
