"""The commands that describe a model or data, from `info` to `report`."""

from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._base.options import LOADINGS, Loadings
from isotrope._base.wording import printable
from isotrope._cli.command import Output, command, load_model, number_list, option
from isotrope._cli.data import Data, describe
from isotrope._cli.options import COVARIANCE, DATA, JSON, MODEL, READING, TABLE, TABLE_HELP
from isotrope._cli.terminal import command_spelling, show, show_json, tell
from isotrope._io.storage.location import STANDARD_STREAM, locate

_ALPHA = option(
    "--alpha SHARE", "The share of ordinary rows that each outlier limit flags.", default=0.05
)
_ATTRIBUTES = (
    *("n_samples", "n_features", "feature_names", "empty_features", "n_dropped", "n_components"),
    *("rank", "rank_is_exact", "whiten", "eps", "converged", "n_excluded", "variance_retained"),
    *("total_variance", "error_bound", "eigenvalues", "variance_ratio"),
    *("explained_variance_ratio", "communalities"),
)
_OPTIONS = ("center", "center_rows", "ddof", "missing", "rotate", "normalize", "seed", "robust")


@command("info model.safetensors", "info model.safetensors --json | jq .eigenvalues")
@MODEL
@JSON
def info(model_path: Path, json: bool) -> None:
    """Print the summary of MODEL, which may also be a moments file."""
    saved = isotrope.load(model_path)
    is_model = isinstance(saved, isotrope.Model)
    if not json:
        show(describe(saved, {} if is_model else {"Kind": "moments, for isotrope fit"}))
        return
    # Scripts can read the same keys of any file. Some have no value before a fit.
    fields = {name: getattr(saved, name, None) for name in (*_ATTRIBUTES, "solver")}
    fields |= {"kind": "model" if is_model else "moments", "sample_shape": saved.layout.shape}
    if isinstance(saved, isotrope.Model):
        fields |= {name: getattr(saved.options, name) for name in _OPTIONS}
        fields |= {"scale": saved.options.scaling, "solver": saved.plan.solver}
        fields |= {"int8_step": saved.levels.int8_step}
    else:
        fields |= {"center_rows": saved.center_rows, "n_dropped": saved.scatter.n_dropped}
    show_json(fields)


@command(
    "loadings model.safetensors --kind correlations", "loadings model.safetensors -o weights.csv"
)
@MODEL
@option(
    "-o --output OUT",
    f"{TABLE_HELP} By default, print a table to three decimals.",
    type=TABLE,
)
@option(
    "--kind",
    "Each component's weights at unit length, its correlations with the features, the "
    "pattern coefficients that promax simplifies, each feature's share of a component, or the "
    "squared correlations.",
    type=click.Choice(LOADINGS),
    default="weights",
)
def loadings(model_path: Path, output: Path | None, kind: Loadings) -> None:
    """Relate MODEL's features to its components: one row per feature, with its name first."""
    from isotrope._api.model import component_layout
    from isotrope._api.summary import Table
    from isotrope._core.rows import Block, Schema
    from isotrope._io.tables.results import output_names
    from isotrope._io.write import write_rows

    model = load_model(model_path)
    values, k = model.loadings(kind), model.n_components
    features, components = output_names(model.layout), component_layout(k)
    if output is None:
        names = list(map(printable, features))
        show(str(Table("", ["feature", *output_names(components)], names, values, ["z.3f"] * k)))
        return
    import pyarrow as pa

    block = Block(values, 0, pa.table({"feature": features}))
    schema = Schema(is_table=True, carried_names=("feature",))
    write_rows(output, schema, components, values.dtype, lambda write: write(block))
    if output != STANDARD_STREAM:
        tell(f"Wrote {output}")


@command("adequacy survey.csv --missing drop", "adequacy correlations.csv --covariance 600")
@COVARIANCE
@DATA
def adequacy(data: Data, covariance: int | None) -> None:
    """Test whether the features of DATA are correlated enough for a component analysis.

    It prints the Kaiser-Meyer-Olkin measure (KMO), for which 0.6 or more is usually accepted, and
    Bartlett's test that no features are correlated. DATA may also be moments files.
    """
    source = data.rows_or_moments(covariance)
    show(str(isotrope.adequacy(source, missing=data.options.get("missing"))))


@command(
    "associations model.safetensors samples.csv",
    "associations model.safetensors samples.csv --groups batch --json",
)
@MODEL
@option(
    "--groups NAME",
    "This column's numbers are codes for groups, and not amounts. Repeatable.",
    multiple=True,
)
@JSON
@DATA
def associations(model_path: Path, data: Data, groups: tuple[str, ...], json: bool) -> None:
    """Measure how much of each of MODEL's components the other columns of DATA explain.

    Each column that is not a feature gets a share of each component's variance: R squared for
    numbers, and eta squared for groups. This finds batch effects. Ids are skipped.
    """
    model = load_model(model_path)
    found = isotrope.associations(model, data.open_like(model.layout), groups=groups)
    if json:
        show_json(dict(found))
    else:
        show(str(found))


@command(
    "outliers model.safetensors today.csv",
    "outliers model.safetensors fitted.csv -o scores.parquet --training --alpha 0.01",
)
@MODEL
@option("-o --output OUT", f"{TABLE_HELP} A .npy file holds only T² and Q.", type=TABLE)
@_ALPHA
@option("--training", "DATA is what MODEL was fitted on, and not new rows.")
@DATA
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
    summary = score_rows(model, data.open_like(model.layout), output, alpha, training)
    (tell if output == STANDARD_STREAM else show)(summary)
    if output != STANDARD_STREAM:
        tell(f"Wrote {output}" if output else "To save every row's scores, add -o scores.csv.")


@command(
    "report model.safetensors -o report.html",
    "report model.safetensors iris.csv --color Species -o report.html",
)
@MODEL
@option(
    "-o --output PAGE",
    "The page to write.",
    type=Output("page", folder=True),
    default="report.html",
)
@option("--color COLUMN", "Colour the scores by a column of DATA.")
@option(
    "--label COLUMN",
    'Name the rows by a column of DATA, or by their numbers with "none". The default is the '
    "row names, an id or the first column, unless that holds addresses.",
)
@option(
    "--components I,J",
    "The pair of components that the scores plot opens on, counted from 1.",
    type=number_list,
)
@option("--title TEXT", "The page's heading.")
@_ALPHA
@option("--seed N", "Chooses the sample of rows to plot.", type=click.IntRange(0), default=0)
@click.argument("paths", metavar="[DATA...]", nargs=-1)
@READING
def report(model_path: Path, data: Data, output: Path, title: str | None, **chosen: Any) -> None:
    """Write a page of findings and plots about a model.

    It shows the loadings and the eigenvalues, and says what is amiss. With DATA it adds a plot of
    the scores to search and zoom, the associations with other columns, and the outliers, and for
    images what k and eps do to them. The page is one file that opens offline.
    """
    from isotrope._report.page import analysis_name, write_report

    if not data.paths:
        data.refuse_options("a command without DATA")
    model = load_model(model_path)
    rows = data.open_like(model.layout) if data.paths else None
    if title is None:
        subject = locate(data.paths[0]).name if len(data.paths) == 1 else ""
        subject = model_path.name if subject in ("", "-") else subject
        title = f"{analysis_name(model)}: {subject}"
    seen = write_report(model, output, rows, title, spell=command_spelling, **chosen)
    if seen is not None:
        tell(f"Rows are labelled by {seen.names.source or 'their numbers'}. --label changes that.")
    tell(f"Wrote {output}.")
