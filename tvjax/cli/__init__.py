"""The command `tvjax`. Each of its commands is a file, which has `add_arguments` and `run`."""

import argparse
import contextlib
from typing import NoReturn

import tvjax.study  # noqa: F401  Without its extra, this says what to install.
from tvjax.cli import compare, forecast, reproduce
from tvjax.cli.compilations import kept_compilations

_COMMANDS = {
    "compare": (compare, "compare trackers on a problem or a file"),
    "forecast": (forecast, "forecast the series in a file"),
    "reproduce": (reproduce, "make the paper's Figures 1 to 4 and Table 2"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tvjax: {message}\n")


def run(argv: list[str] | None) -> None:
    """Run the command that `argv` names, by default the one on the command line."""
    parser = _Parser(prog="tvjax", description="Track a changing optimum.")
    commands = parser.add_subparsers(required=True, metavar=f"{{{','.join(_COMMANDS)}}}")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    args = parser.parse_args(argv)
    # With `argv`, the process is the caller's, and so are its settings.
    with kept_compilations() if argv is None else contextlib.nullcontext():
        args.run(args)
