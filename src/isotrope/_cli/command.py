"""How a command and its options are declared, and what is done before it runs."""

import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._base.errors import IsotropeError
from isotrope._base.options import ReadOptions
from isotrope._cli.data import Data
from isotrope._cli.terminal import command_line
from isotrope._io.storage.atomic import Kind, check_replaceable
from isotrope._io.storage.location import STANDARD_STREAM, locate
from isotrope._io.storage.url import Url

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_READING = (*(field.name for field in fields(ReadOptions)), "missing", "axis")


def command(*examples: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function a command, whose help ends with these arguments to `isotrope`."""
    lines = "".join(f"\n  isotrope {example}" for example in examples)
    return click.command(cls=_Command, epilog=f"\b\nExamples:{lines}")


def option(usage: str, help: str, **settings: Any) -> Decorator:
    """Declare an option as help lists it: "-k --n-components K", or "--gray" for a flag."""
    *flags, last = usage.split()
    settings |= {"help": help, "show_default": "default" in settings}
    if not last.startswith("-"):
        return click.option(*flags, metavar=last, **settings)
    if "type" not in settings:
        settings["is_flag"] = True
    return click.option(*flags, last, **settings)


def together(*decorators: Decorator) -> Decorator:
    """Return one decorator that stands for these, written from top to bottom."""
    return lambda callback: functools.reduce(lambda fn, add: add(fn), decorators[::-1], callback)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that have a value, so that the library's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


class _Command(click.Command):
    """Checks every output first, and passes DATA, its options and its cluster as `data`."""

    def invoke(self, ctx: click.Context) -> Any:
        values = ctx.params
        named = values.get("model_path"), *values.get("paths", ()), values.get("queries")
        inputs = [path for path in named if path and not isinstance(path, int)]
        for param in self.params:
            if isinstance(param.type, Output) and (output := values[str(param.name)]) is not None:
                param.type.check(output, inputs)
        if "paths" not in values:
            return super().invoke(ctx)
        paths, cluster = values.pop("paths"), None
        with ExitStack() as stack:
            if (scheduler := values.pop("scheduler", None)) is not None:
                if values["device"] is not None:
                    ctx.fail("--device cannot be used with --scheduler. Give one of them.")
                from isotrope._io.storage.cluster import connected

                cluster, paths = stack.enter_context(connected(scheduler, paths))
            reading = given({name: values.pop(name) for name in _READING})
            values["data"] = Data(paths, reading, cluster)
            return super().invoke(ctx)


class Location(click.Path):
    """A path, which click checks, or a URL, which is checked when it is opened."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        place = locate(value)
        return place if isinstance(place, Url) else super().convert(str(place), param, ctx)


class Output(Location):
    """A place for a `kind` of file. `stream` allows "-", and `folder` an existing folder.

    A `table` must have a suffix that says how to write its rows.
    """

    def __init__(
        self, kind: Kind | None, *, stream: bool = False, folder: bool = False, table: bool = False
    ) -> None:
        super().__init__(dir_okay=folder, readable=False, allow_dash=True, path_type=Path)
        self.kind, self.stream, self.table = kind, stream, table

    def check(self, output: Path, inputs: list[Any]) -> None:
        """Refuse an output that cannot be written, is an input, or holds another kind of thing."""
        from isotrope._io.target import refuse_overwrite

        if output == STANDARD_STREAM and not self.stream:
            raise IsotropeError("This command cannot write to standard output.", "Name a file.")
        refuse_overwrite(output, inputs)
        if output == STANDARD_STREAM:
            return
        if self.kind is not None and not output.is_dir():
            check_replaceable(output, self.kind)
        if self.table:
            from isotrope._io.write import output_suffix

            output_suffix(output)
        if isinstance(output, Url):
            output.check_writable()
            return
        folder = output if output.is_dir() else output.resolve().parent
        cause = f"Cannot write {output}"
        if not folder.is_dir():
            raise IsotropeError(f"{cause}: there is no folder {output.parent}.", "Create it first.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise IsotropeError(f"{cause}: {folder} is not writable.", "Choose another.")


def load_model(path: Path) -> "isotrope.Model":
    """Open MODEL, and refuse moments."""
    if isinstance(model := isotrope.load(path), isotrope.Moments):
        line = command_line("fit", path, output="model.safetensors")
        raise IsotropeError(f"{path} holds moments, not a model.", f"Make one with: {line}")
    return model


def number_list(text: str) -> list[int]:
    """Read the value of an option that takes whole numbers."""
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like 2,3 or 64,128,256.") from None
