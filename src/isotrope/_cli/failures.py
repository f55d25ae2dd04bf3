"""End a failed or interrupted command with a short message and a status, never a traceback."""

import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from isotrope._base.errors import IsotropeError, without_credentials
from isotrope._cli.terminal import printable_lines, tell

# A shell reports a command that a signal ended as 128 plus the signal's number.
_SIGNALLED = 128
_SIGPIPE = 13
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(KeyboardInterrupt):
    """A signal to stop. Raising it lets writers remove their unfinished files, as for Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def ending_cleanly(context: click.Context) -> Iterator[None]:
    """Turn what a user can cause into a message."""
    try:
        with _raising_on_signals():
            yield
    except IsotropeError as error:
        raise click.ClickException(
            _for_this_command(error.render(_flags_for).partition("\nIn Python, such")[0], context)
        ) from error
    except click.UsageError as error:
        vars(error).update(message=without_credentials(error.message))
        raise
    except BrokenPipeError:
        _discard_output()
        _stop("Stopped: the pipe for the output was closed.", _SIGPIPE)
    except OSError as error:
        _discard_output()
        place = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(printable_lines(f"{place}{error.strerror or error}.")) from error
    except MemoryError as error:
        has_limit = "--memory" in _flags(context, context.invoked_subcommand)
        remedy = "Set a lower limit with --memory" if has_limit else "Free some"
        raise click.ClickException(
            f"Memory ran out.\n{remedy}, or use fewer components."
        ) from error
    except KeyboardInterrupt as error:
        _stop("Interrupted.", error.number if isinstance(error, _Stopped) else signal.SIGINT)


def _flags_for(options: Mapping[str, object]) -> str:
    """Write options as the command line takes them."""
    words = []
    for name, value in options.items():
        flag = "-k" if name == "n_components" else f"--{name.replace('_', '-')}"
        if value is ... or value is True:
            words.append(flag)
        elif value is False:
            words.append(f"--no-{flag[2:]}")
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                text = shlex.quote(str(item))
                words.append(f"{flag}{'=' if text.startswith('-') else ' '}{text}")
    return " ".join(words)


def _for_this_command(message: str, context: click.Context) -> str:
    """Say so where a remedy names an option of `fit` that the running command lacks."""
    named = dict.fromkeys(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", message))
    elsewhere = _flags(context, "fit") - _flags(context, context.invoked_subcommand)
    if flags := [flag for flag in named if flag in elsewhere]:
        message += f"\nThis command has no {' or '.join(flags)}. That is for isotrope fit."
    return printable_lines(message)


def _flags(context: click.Context, name: str | None) -> set[str]:
    group = context.command
    command = group.get_command(context, name or "") if isinstance(group, click.Group) else None
    return {flag for option in (command.params if command else ()) for flag in option.opts}


def _stop(message: str, number: int) -> NoReturn:
    with suppress(OSError):  # Standard error may have gone with the pipe or the terminal.
        tell(message)
    raise click.exceptions.Exit(_SIGNALLED + number)


def _discard_output() -> None:
    """Keep Python from failing again on unwritable output, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _raising_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    allowed = _STOPS if threading.current_thread() is threading.main_thread() else []
    # A signal that nohup has set to be ignored stays so.
    handled = [number for number in allowed if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
