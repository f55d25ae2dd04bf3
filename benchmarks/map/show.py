"""The map as a Markdown table and as a picture."""

import io
from statistics import geometric_mean

from benchmarks.workload import duration

HEADER = """\
| Shape | isotrope | Error | Fastest peer | Time | Error | Over ours | scikit-learn | Also tried |
|---|--:|--:|---|--:|--:|--:|--:|---|"""
WIN, LOSS = "#0072b2", "#d55e00"


def line(outcome):
    ours, peer = outcome.ours, outcome.peers[outcome.fastest]
    others = [
        f"{name} {duration(entry.seconds)}{'' if entry.is_right else f' (error {entry.error:.0e})'}"
        for name, entry in outcome.peers.items()
        if entry is not peer
    ]
    cells = [
        outcome.shape.title,
        duration(ours.seconds),
        f"{ours.error:.0e}{'' if ours.is_right else ', **wrong**'}",
        outcome.fastest,
        duration(peer.seconds),
        f"{peer.error:.0e}",
        f"**{outcome.ratio:.2f}×, a loss**" if outcome.is_loss else f"{outcome.ratio:.2f}×",
        f"{outcome.scikit_learn_ratio:.2f}×",
        ", ".join(others),
    ]
    return f"| {' | '.join(cells)} |"


def summary(outcomes):
    losses = sum(outcome.is_loss for outcome in outcomes)
    mean = geometric_mean(outcome.ratio for outcome in outcomes)
    alone = [outcome.scikit_learn_ratio for outcome in outcomes]
    return (
        f"Behind on {losses} of {len(outcomes)} shapes, with a geometric mean of {mean:.2f}×.\n"
        f"Beside scikit-learn alone: behind on {sum(ratio < 1 for ratio in alone)}, "
        f"with a geometric mean of {geometric_mean(alone):.2f}×."
    )


def draw(outcomes, caption, path):
    """Draw a bar from 1× to each shape's ratio, on a scale where half and double are alike."""
    from matplotlib.figure import Figure
    from PIL import Image

    ratios, places = [outcome.ratio for outcome in outcomes], range(len(outcomes))
    figure = Figure(figsize=(9, 1.8 + 0.22 * len(outcomes)), dpi=130, layout="constrained")
    axes = figure.subplots()
    colours = [LOSS if outcome.is_loss else WIN for outcome in outcomes]
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    for place, outcome in enumerate(outcomes):
        label = f" {outcome.ratio:.2f}× {outcome.fastest}"
        label += "" if outcome.ours.is_right else ", and ours is wrong"
        axes.text(max(outcome.ratio, 1), place, label, va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlim(min(0.9, 0.9 * min(ratios)), 2.5 * max(1, *ratios))
    axes.set_ylim(len(outcomes) - 0.4, -0.6)
    axes.set_yticks(places, [outcome.shape.title for outcome in outcomes], fontsize=9)
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.set_xlabel("The peer's time over isotrope's")
    subject = "PCA(k).fit_transform beside the fastest peer"
    figure.suptitle(f"{subject} that is right within 1%\n{summary(outcomes)}", fontsize=11)
    figure.supxlabel(caption, fontsize=8)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png")
    # A small palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(32, Image.Quantize.MAXCOVERAGE).save(path)
