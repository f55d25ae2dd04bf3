"""`isotrope demo`."""

from pathlib import Path

import click

from isotrope._cli.terminal import show, tell


@click.command("demo")
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="isotrope-demo",
    show_default=True,
    help="The folder to write to. It is made if need be.",
)
def command(output: Path) -> None:
    """See the whole pipeline run on two photographs.

    It cuts 10,000 grey patches of 12 x 12 pixels from the photographs that come with
    scikit-learn, writes a labelled picture of each step of PCA and whitening, and ends with a
    report page. It needs no input and no network.
    """
    output.mkdir(parents=True, exist_ok=True)
    tell("Fitting PCA to patches of two photographs, and writing:")
    from isotrope._cli.demonstration import run

    for path, about in run(output):
        show(f"{path}{' ' * (26 - len(path.name))}{about}")
