"""Exit codes and stderr output, shared by `ase-uflow` and `ase-uflow-train`. Each error or warning is one line."""

import logging
import sys
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from ..errors import UFlowError

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_NOT_SOLVED = 3
EXIT_INTERRUPTED = 130

# Markup is disabled because messages contain user input, which may have square brackets.
stderr_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def create_app(description: str) -> typer.Typer:
    """Return a typer application whose top-level help text is `description`."""
    return typer.Typer(
        description=description, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )


def _print_diagnostic(severity: str, message: object) -> None:
    stderr_console.print(f"{severity}: {' '.join(str(message).split())}")


def print_error(message: object) -> None:
    """Print `message` to stderr as one line that starts with "Error:"."""
    _print_diagnostic("Error", message)


def _print_warning(message: object, *args: Any, **kwargs: Any) -> None:
    """Print `message` without its source location. The signature is compatible with `warnings.showwarning`."""
    _print_diagnostic("Warning", message)


class _ConsoleHandler(logging.Handler):
    """Prints log records to `stderr_console`, with a prefix for warnings and errors."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            print_error(record.getMessage())
        elif record.levelno >= logging.WARNING:
            _print_warning(record.getMessage())
        else:
            stderr_console.print(record.getMessage())


@contextmanager
def _show_diagnostics() -> Generator[None]:
    """Print Python warnings, and the package's log records from INFO upwards, to stderr."""
    logger = logging.getLogger("ase_uflow")
    previous_level, previous_propagate = logger.level, logger.propagate
    handler = _ConsoleHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a dependency may add a root handler, which would repeat each record
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning  # ty: ignore[invalid-assignment]  (documented as replaceable)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def _invoke_app(app: typer.Typer) -> int:
    """Run `app` and return its exit code. Exceptions that indicate a bug propagate with their traceback."""
    try:
        return app(standalone_mode=False) or 0
    except (ValueError, OSError, UFlowError, MemoryError) as error:
        print_error(str(error) or "out of memory")
        return EXIT_FAILURE
    except typer.Abort, KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:
        format_message = getattr(error, "format_message", None)  # typer's usage errors have no public type
        if format_message is None:
            raise
        if message := format_message():
            print_error(message)
        return EXIT_USAGE_ERROR


def run_app(app: typer.Typer) -> None:
    """Run `app` on `sys.argv` and exit the process with its exit code."""
    with _show_diagnostics():
        exit_code = _invoke_app(app)
    if exit_code == EXIT_INTERRUPTED:
        stderr_console.print("Interrupted")
    sys.exit(exit_code)
