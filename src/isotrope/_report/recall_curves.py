"""The plot of recall against bytes."""

from matplotlib.figure import Figure

from isotrope._diagnostics.recall_table import Recall, Setting
from isotrope._report import canvas


def recall(result: Recall) -> Figure:
    """Plot recall against bytes, with standard errors, for each type or else each method."""
    lines: dict[str, list[Setting]] = {}
    for setting in result.encodings or result.settings:
        lines.setdefault(setting.dtype if result.encodings else setting.method, []).append(setting)
    title = f"Recall among {result.n_corpus:,} rows"
    figure, axes = canvas.new_plot(title, "Bytes a vector", f"Recall@{result.neighbours}")
    for (name, settings), marker in zip(lines.items(), "os^Dv", strict=False):
        points = [(each.bytes, each.recall, each.standard_error) for each in settings]
        sizes, recalls, errors = zip(*points, strict=True)
        axes.errorbar(sizes, recalls, errors, marker=marker, markersize=4, label=name)
    axes.set_xscale("log", base=2)
    canvas.plain_numbers(axes.xaxis)
    axes.set_ylim(0, 1.04)
    axes.legend(loc="lower right", fontsize=8.5, labelcolor=canvas.INK, edgecolor="none")
    return figure
