"""The `devicerules` command. Each subcommand imports what it needs when it runs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from devicerules_gpu.errors import Error


def check(options: argparse.Namespace) -> int:
    from devicerules.testing import runner, tables

    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):  # before the long run
        raise OSError(f"--json needs a file in a folder that exists, but got {options.json}.")
    run = runner.run(options.ad, options.device, options.k, options.timeout)
    print(tables.listing(run, options.verbose))
    if options.json:
        options.json.write_text(run.to_json(), encoding="utf-8")
    return int(any(report.faults for report in run.reports))


def compare(options: argparse.Namespace) -> int:
    from devicerules.testing import runner, tables

    print(tables.comparison([runner.Run.read(path) for path in options.files]))
    return 0


def doctor(options: argparse.Namespace) -> int:
    from devicerules.tools import doctor

    return doctor.main()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="devicerules", description="Gradients that stay on their device.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("check", help="run the regression suite on an AD system")
    command.set_defaults(run=check)
    command.add_argument(
        "--ad",
        default="devicerules",
        metavar="NAME",
        help="devicerules (the default), torch, jax, mlx, autograd, an installed adapter, or module:Class",
    )
    command.add_argument("--device", default="cpu", metavar="D", help="where the arrays are (default: cpu)")
    command.add_argument("-k", default="", metavar="PATTERN", help="only cases whose name or group matches")
    command.add_argument("--json", type=Path, metavar="FILE", help="also write every finding to this file")
    command.add_argument("--timeout", type=float, default=120, metavar="S", help="seconds for one case")
    command.add_argument("-v", "--verbose", action="store_true", help="show every check of every case")

    command = commands.add_parser("compare", help="make one Markdown table from runs of `check --json`")
    command.set_defaults(run=compare)
    command.add_argument("files", type=Path, nargs="+", metavar="FILE")

    command = commands.add_parser("doctor", help="try each device, the compiler, Julia and Dask")
    command.set_defaults(run=doctor)

    return top


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 for a fault that was found, 2 if the command could not run."""
    options = parser().parse_args(arguments)
    try:
        return options.run(options)
    except (Error, OSError) as error:
        # The caller's line is the launcher script, which would tell nobody anything.
        lines = [line for line in str(error).splitlines() if not line.startswith("  at ")]
        print("devicerules: " + "\n".join(lines), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
