"""`isotrope moments`."""

from pathlib import Path

import click

from isotrope._base.errors import IsotropeError
from isotrope._cli.cluster import Cluster, spread
from isotrope._cli.data import Data
from isotrope._cli.facts import describe
from isotrope._cli.shared_options import output_option
from isotrope._cli.terminal import show, tell
from isotrope._cli.training import ImageOptions, center_rows_option, open_training, training_options

_EXAMPLES = """\b
Examples:
  isotrope moments january/ -o january.moments
  isotrope moments february/ -o february.moments
  isotrope fit january.moments february.moments -o model.safetensors -k 256"""


@click.command("moments", epilog=_EXAMPLES)
@output_option("The moments file to write.", "PART", kind="moments", folder=False)
@center_rows_option
@training_options
def command(
    data: Data,
    images: ImageOptions,
    covariance: int | None,
    output: Path,
    center_rows: bool,
    memory: int | None,
    device: str | None,
    cluster: Cluster | None,
) -> None:
    """Summarise DATA in one pass, in a file whose size does not grow with the rows.

    `isotrope fit` takes any number of these files in place of the data, and gives the same model.
    So parts can be read on different machines or days, and options tried without reading again.
    Moments files as DATA are merged into one.
    """
    from isotrope._api.moments import Moments

    source = open_training(data, images, covariance)
    if not isinstance(source, Moments):
        moments = Moments.of(spread(source, cluster), center_rows, memory=memory, device=device)
    elif center_rows and not source.center_rows:
        raise IsotropeError(
            "--center-rows applies to rows, and these are moments.\n"
            "Give it when the moments are made."
        )
    else:
        moments = source
    moments.save(output)
    show(describe(moments, source, data))
    tell(f"Wrote {output}")
