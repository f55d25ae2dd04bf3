"""`isotrope drift`."""

from dataclasses import asdict
from pathlib import Path

import click

from isotrope._base.options import Options
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import model_argument
from isotrope._cli.terminal import aligned, as_argument, command_line, show, show_json

_EXAMPLES = """\b
Examples:
  isotrope drift model.safetensors this-week/
  isotrope drift model.safetensors this-week/ --json"""


@click.command("drift", epilog=_EXAMPLES)
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@data_options()
def command(model_path: Path, data: Data, as_json: bool) -> None:
    """Say whether MODEL still fits DATA.

    It prints the share of their variance that MODEL retains beside its share of the training
    data's, and how far the mean has moved. The exit status is 0 whatever it finds.
    """
    from isotrope._analysis.drift import drift
    from isotrope._api.saved import load_model

    model = load_model(model_path)
    found = drift(model, data.open(model.layout))
    signs = ["it retains less of their variance"] * found.variance_fell
    signs += ["their mean has moved"] * found.mean_moved
    if as_json:
        show_json({**asdict(found), "fits": not signs})
        return
    facts = {
        "Rows": f"{found.n_samples:,}",
        "Variance retained": f"{found.variance_retained:.3f}, against "
        f"{found.training_variance_retained:.3f} in training",
        "Shift of the mean": f"{found.mean_shift:.3g}, against a spread of "
        f"{found.training_spread:.3g} in training",
    }
    show(aligned(facts))
    if signs:
        show(f"\nThe data have drifted from the model: {', and '.join(signs)}.")
        words = ["fit", "DATA", "-o", "NEW", "--rotate", as_argument(str(model_path))]
        show(
            f"To refit and keep an existing index:\n  {command_line(words + _flags(model.options))}"
        )
    else:
        show("\nThe model still fits.")


def _flags(options: Options) -> list[str]:
    """Return the options that shape the outputs, without which a refit would not line up."""
    words = ["--no-center"] * (not options.center) + ["--center-rows"] * options.center_rows
    if options.scale:
        words += ["--scale", "FILE" if options.scale == "given" else options.scale]
    if options.whiten:
        words += ["--whiten", options.whiten, "--eps", str(options.eps)]
    return words + ["--normalize"] * options.normalize
