"""The ``mixtura`` command. Each command's file imports the library only when it runs."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from mixtura._version import __version__
from mixtura.cli._console import UsageError, describe, note

if TYPE_CHECKING:
    from cyclopts import App

# A command is the function, or App, that has its module's name. Listing them here spares the
# overview the quarter of a second that importing the parser takes.
COMMANDS = {
    "fit": "Fit a mixture to tables.",
    "predict": "Write each row's most probable component.",
    "score": "Print the likelihood of tables under a model.",
    "impute": "Fill in the missing cells of tables.",
    "sample": "Draw new rows from a model.",
    "plot": "Draw what a model's components are.",
    "coreset": "Summarise tables in one pass as a few weighted rows.",
    "demo": "Damage a sample photograph, and restore it.",
    "restore": "Remove noise, blur, holes or JPEG blocks from images.",
    "learn-prior": "Learn a prior for restoration from clean images.",
    "attention": "Classify or caption images from a few glimpses.",
    "info": "Describe a saved model, prior or coreset.",
}
_OVERVIEW = """Usage: mixtura COMMAND [OPTIONS]

Gaussian mixtures, fast at any scale, and image restoration with them.

{}

mixtura COMMAND --help lists a command's options, and mixtura --version the release."""
_WRONG_USAGE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def parser(names: Iterable[str]) -> "App":
    """The parser of these commands."""
    from cyclopts import App, Parameter

    app = App(
        name="mixtura",
        help_format="markdown",
        version=__version__,
        default_parameter=Parameter(negative=()),
    )
    for name in names:
        module = name.replace("-", "_")
        app.command(getattr(import_module(f"mixtura.cli.{module}"), module), name=name)
    return app


def _run(arguments: list[str]) -> int | None:
    if arguments in ([], ["--help"], ["-h"]):
        print(_OVERVIEW.format("\n".join(f"  {n:13}{text}" for n, text in COMMANDS.items())))
        return None
    from cyclopts import CycloptsError

    app = parser(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        note(f"error: {describe(error)}")
        return _WRONG_USAGE
    return command(*bound.args, **bound.kwargs)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line, not a traceback."""
    if argv is None:
        # Unwinding, rather than dying at once, removes a half-written temporary file.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Importing Numba makes many lasting objects. Searching them for garbage, as they come and
        # again at exit, is a fifth of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console or a pipe may lack the letters of a column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        note("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (ImportError, MemoryError, OSError, ValueError) as error:
        note(f"error: {describe(error)}")
        return _WRONG_USAGE if isinstance(error, UsageError) else 1
