"""The entry point of the command, which turns bad input into one line."""

import sys
import warnings
from typing import Any


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        from tvjax.cli import run

        with warnings.catch_warnings():
            warnings.showwarning = _show
            run(argv)
    except (ImportError, OSError, ValueError, RuntimeError) as error:
        _show(error)
        return 1
    except KeyboardInterrupt:
        _show("interrupted; the same command goes on from the finished seeds")
        return 130
    return 0


def _show(message: Any, *_: Any, **__: Any) -> None:
    print("tvjax:", *str(message).splitlines(), file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
