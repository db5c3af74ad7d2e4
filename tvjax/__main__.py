"""The entry point of the command, which turns bad input into one line."""

import functools
import sys
import warnings


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    show = functools.cache(_show)  # A warning that each seed or series repeats comes once.
    try:
        from tvjax.cli import run

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: show(str(message))
            run(argv)
    except (ImportError, OSError, ValueError, RuntimeError) as error:
        _show(error)
        return 1
    except KeyboardInterrupt:
        _show("interrupted; the same command goes on from what it had saved")
        return 130
    return 0


def _show(message: object) -> None:
    print("tvjax:", *str(message).splitlines(), file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
