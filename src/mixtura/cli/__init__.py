"""The ``mixtura`` command. Each command's file imports the library only when it runs."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from mixtura._version import __version__
from mixtura.cli._console import describe, note

# A command is the function, or App, that has its module's name.
_COMMANDS: tuple[str, ...] = (
    "coreset",
    "fit",
    "info",
    "plot",
    "predict",
    "sample",
    "score",
    "attention",
    "demo",
    "restore",
    "learn_prior",
)

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _app() -> App:
    app = App(
        name="mixtura",
        help="Gaussian mixtures, fast at any scale, and image restoration with them.",
        help_format="plaintext",
        version=__version__,
        default_parameter=Parameter(negative=()),
    )
    for name in _COMMANDS:
        command = getattr(import_module(f"mixtura.cli.{name}"), name)
        app.command(command, name=name.replace("_", "-"))
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line, not a traceback."""
    if argv is None:
        # Unwinding, rather than dying at once, removes a half-written temporary file.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Importing Numba makes many lasting objects. Searching them for garbage, as they come and
        # again at exit, is a fifth of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            command, bound, _ = _app().parse_args(argv, exit_on_error=False, print_error=False)
            status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        note("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except CycloptsError as error:
        note(f"error: {describe(error)}")
        return 2
    except (ImportError, MemoryError, OSError, ValueError) as error:
        note(f"error: {describe(error)}")
        return 1
