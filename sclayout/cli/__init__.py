"""The command line."""

import re
import sys
import time
import warnings
from collections.abc import Sequence

from sclayout.cli.arguments import parser

# What Python's users find in `uns`, `map` writes to files of the same names.
_STORED_TABLE = re.compile(r"uns\['projected'\]\['(samples|novel_groups)'\]")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Bad input gives one line on stderr, and the status 2."""
    options, started = parser().parse_args(arguments), time.monotonic()

    def say(step: str) -> None:
        if not options.quiet:
            print(f"[{time.monotonic() - started:5.1f} s] {step}", flush=True)

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", category=UserWarning, module="sclayout")
        try:
            options.command(options, say)
        except (ValueError, KeyError, TypeError, OSError, MemoryError) as error:
            cause = error.args[0] if isinstance(error, KeyError) and error.args else error
            print(f"sclayout: error: {' '.join(str(cause).split())}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130
    for warning in heard:
        message = _STORED_TABLE.sub(r"\1.csv", str(warning.message))
        print(f"sclayout: warning: {message}", file=sys.stderr)
    return 0
