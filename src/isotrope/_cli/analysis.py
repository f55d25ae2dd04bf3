"""The commands that describe a model or data, from `info` to `report`."""

from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._base.options import LOADINGS, Loadings
from isotrope._base.wording import printable
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    covariance_option,
    json_option,
    load_model,
    model_argument,
    number_list,
    output_option,
    rows_output_option,
)
from isotrope._cli.terminal import command_spelling, describe, show, show_json, tell
from isotrope._io.storage.location import STANDARD_STREAM, locate

_ALPHA = click.option(
    "--alpha",
    default=0.05,
    metavar="SHARE",
    show_default=True,
    help="The share of ordinary rows that each outlier limit flags.",
)
_OF_BOTH = ("n_samples", "n_features", "feature_names")
_OF_MODELS = (
    *("n_components", "rank", "rank_is_exact", "whiten", "eps", "converged", "n_excluded"),
    *("variance_retained", "total_variance", "error_bound"),
)
_ARRAYS = ("eigenvalues", "variance_ratio", "explained_variance_ratio", "communalities")
_OPTIONS = ("center", "center_rows", "ddof", "missing", "rotate", "normalize", "seed", "robust")


@click.command(
    epilog="""\b
Examples:
  isotrope info model.safetensors
  isotrope info model.safetensors --json | jq .eigenvalues"""
)
@model_argument
@json_option
def info(model_path: Path, as_json: bool) -> None:
    """Print the summary of MODEL, which may also be a moments file."""
    saved = isotrope.load(model_path)
    if not as_json:
        show(describe(saved))
        return
    fields = {name: getattr(saved, name) for name in _OF_BOTH}
    fields |= {
        "sample_shape": saved.layout.shape,
        "empty_features": list(map(int, saved.empty_features)),
    }
    if isinstance(saved, isotrope.Model):
        fields |= {name: getattr(saved, name) for name in ("n_dropped", *_OF_MODELS)}
        fields |= {name: getattr(saved.options, name) for name in _OPTIONS}
        fields |= {"scale": saved.options.scaling, "solver": saved.plan.solver}
        fields |= {"kind": "model", "int8_step": saved.levels.int8_step}
        fields |= {name: getattr(saved, name).tolist() for name in _ARRAYS}
    else:
        fields |= {"kind": "moments", "center_rows": saved.center_rows}
        fields |= {"n_dropped": saved.scatter.n_dropped}
        # Scripts can read the same keys of any file. These have no value before a fit.
        fields |= dict.fromkeys((*_OF_MODELS, "solver", *_ARRAYS))
    show_json(fields)


@click.command(
    epilog="""\b
Examples:
  isotrope loadings model.safetensors --kind correlations
  isotrope loadings model.safetensors -o weights.csv"""
)
@model_argument
@rows_output_option(f"{ROWS_OUTPUT} By default, print a table to three decimals.", default=None)
@click.option(
    "--kind",
    type=click.Choice(LOADINGS),
    default="weights",
    show_default=True,
    help="Each component's weights at unit length, its correlations with the features, the "
    "pattern coefficients that promax simplifies, each feature's share of a component, or the "
    "squared correlations.",
)
def loadings(model_path: Path, output: Path | None, kind: Loadings) -> None:
    """Relate MODEL's features to its components: one row per feature, with its name first."""
    from isotrope._api.model import component_layout
    from isotrope._api.summary import Table
    from isotrope._base.layout import Layout
    from isotrope._core.rows import Block, Schema
    from isotrope._io.tables.results import output_names
    from isotrope._io.write import write_rows

    model = load_model(model_path)
    values, k = model.loadings(kind), model.n_components
    features, components = output_names(model.layout), output_names(component_layout(k))
    if output is None:
        names = list(map(printable, features))
        show(str(Table("", ["feature", *components], names, values, ["z.3f"] * k)))
        return
    import pyarrow as pa

    block = Block(values, 0, pa.table({"feature": features}))
    schema = Schema(is_table=True, carried_names=("feature",))
    write_rows(output, schema, Layout((k,), components), values.dtype, lambda write: write(block))
    if output != STANDARD_STREAM:
        tell(f"Wrote {output}")


@click.command(
    epilog="""\b
Examples:
  isotrope adequacy survey.csv --missing drop
  isotrope adequacy correlations.csv --covariance 600"""
)
@covariance_option
@data_options()
def adequacy(data: Data, covariance: int | None) -> None:
    """Test whether the features of DATA are correlated enough for a component analysis.

    It prints the Kaiser-Meyer-Olkin measure (KMO), for which 0.6 or more is usually accepted, and
    Bartlett's test that no features are correlated. DATA may also be moments files.
    """
    source = data.rows_or_moments(covariance)
    show(str(isotrope.adequacy(source, missing=data.options.get("missing"))))


@click.command(
    epilog="""\b
Examples:
  isotrope associations model.safetensors samples.csv
  isotrope associations model.safetensors samples.csv --groups batch --json"""
)
@model_argument
@click.option(
    "--groups",
    metavar="NAME",
    multiple=True,
    help="This column's numbers are codes for groups, and not amounts. Repeatable.",
)
@json_option
@data_options()
def associations(model_path: Path, data: Data, groups: tuple[str, ...], as_json: bool) -> None:
    """Measure how much of each of MODEL's components the other columns of DATA explain.

    Each column that is not a feature gets a share of each component's variance: R squared for
    numbers, and eta squared for groups. This finds batch effects. Ids are skipped.
    """
    model = load_model(model_path)
    found = isotrope.associations(model, data.open(model.layout), groups=groups)
    if as_json:
        show_json({name: shares.tolist() for name, shares in found.items()})
    else:
        show(str(found))


@click.command(
    epilog="""\b
Examples:
  isotrope outliers model.safetensors today.csv
  isotrope outliers model.safetensors fitted.csv -o scores.parquet --training --alpha 0.01"""
)
@model_argument
@rows_output_option(f"{ROWS_OUTPUT} A .npy file holds only T² and Q.", default=None)
@_ALPHA
@click.option(
    "--training", is_flag=True, help="DATA is what MODEL was fitted on, and not new rows."
)
@data_options()
def outliers(
    model_path: Path, data: Data, output: Path | None, alpha: float, training: bool
) -> None:
    """Score each row of DATA against MODEL, and print the worst.

    Hotelling's T² measures how far out a row lies along the kept components, and Q how far off
    them. OUT gets every row: its number, its carried columns, both statistics, whether each is
    over its limit, and for a flagged row the columns that contribute most.
    """
    from isotrope._cli.outlier_scores import score_rows

    model = load_model(model_path)
    summary = score_rows(model, data.open(model.layout), output, alpha, training)
    (tell if output == STANDARD_STREAM else show)(summary)
    if output != STANDARD_STREAM:
        tell(f"Wrote {output}" if output else "To save every row's scores, add -o scores.csv.")


@click.command(
    epilog="""\b
Examples:
  isotrope report model.safetensors -o report.html
  isotrope report model.safetensors iris.csv --color Species -o report.html""",
)
@model_argument
@output_option("The page to write.", "PAGE", kind="page", default="report.html", show_default=True)
@click.option("--color", metavar="COLUMN", help="Colour the scores by a column of DATA.")
@click.option(
    "--label",
    metavar="COLUMN",
    help='Name the rows by a column of DATA, or by their numbers with "none". The default is the '
    "row names, an id or the first column, unless that holds addresses.",
)
@click.option(
    "--components",
    type=number_list,
    metavar="I,J",
    help="The pair of components that the scores plot opens on, counted from 1.",
)
@click.option("--title", metavar="TEXT", help="The page's heading.")
@_ALPHA
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Chooses the sample of rows to plot."
)
@data_options(required=False)
def report(model_path: Path, data: Data, output: Path, title: str | None, **chosen: Any) -> None:
    """Write a page of findings and plots about a model.

    It shows the loadings and the eigenvalues, and says what is amiss. With DATA it adds a plot of
    the scores to search and zoom, the associations with other columns, and the outliers, and for
    images what k and eps do to them. The page is one file that opens offline.
    """
    from isotrope._report.page import analysis_name, write_report

    model = load_model(model_path)
    rows = data.open(model.layout) if data.paths else None
    if title is None:
        subject = locate(data.paths[0]).name if len(data.paths) == 1 else ""
        subject = model_path.name if subject in ("", "-") else subject
        title = f"{analysis_name(model)}: {subject}"
    seen = write_report(model, output, rows, title, spell=command_spelling, **chosen)
    if seen is not None:
        tell(f"Rows are labelled by {seen.names.source or 'their numbers'}. --label changes that.")
    tell(f"Wrote {output}.")
