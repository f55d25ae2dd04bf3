"""`isotrope demo`."""

import itertools
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

import isotrope
from isotrope._cli.command import command, option
from isotrope._cli.terminal import show, tell

_PATCH, _COUNT = 12, 10_000
_EPS = "10%"
_DOTS_PER_INCH = 130


@command("demo -o pictures")
@option(
    "-o --output DIR",
    "The folder to write to. It is made if need be.",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="isotrope-demo",
)
def demo(output: Path) -> None:
    """See PCA and whitening step by step, on two photographs.

    It cuts 10,000 grey patches of 12 x 12 pixels from the photographs that come with
    scikit-learn, writes a labelled picture of each step of PCA and whitening, and ends with a
    report page. It needs no input and no network.
    """
    import numpy as np

    from isotrope import figures

    numbers = itertools.count(1)

    def draw(name: str, about: str, figure: Any) -> None:
        path = output / f"{next(numbers):02}-{name}.png"
        figure.savefig(path, dpi=_DOTS_PER_INCH)
        _announce(path, about)

    output.mkdir(parents=True, exist_ok=True)
    tell("Fitting PCA to patches of two photographs, and writing:")
    photos = _photographs()
    patches = isotrope.patches(photos, _PATCH, count=_COUNT, gray=True)
    # The recipe of Stanford's UFLDL tutorial.
    model = isotrope.fit(patches, center_rows=True, center=False, ddof=0)
    zca = model.derive(whiten="zca", eps=_EPS)

    points = np.random.default_rng(2).standard_normal((300, 2)) @ np.array([[2, 1.3], [0, 1]])
    steps = figures.steps(isotrope.fit(points), points)
    draw("two-dimensions", "every step, on points in a plane", steps)
    draw("patches", f"some of the {_COUNT:,} grey patches", figures.samples(model, patches))
    draw("components", "their principal components", figures.components(model))

    pixels = np.asarray(patches)
    rotation = {
        "Covariance before rotation": _covariance(pixels - pixels.mean((1, 2), keepdims=True)),
        "Covariance after rotation": _covariance(model.transform(patches)),
    }
    draw("rotation", "rotation makes the covariance diagonal", figures.matrices(rotation, log=True))

    about = f"{model.derive(0.99).n_components} of {model.n_features} components retain 99%"
    draw("retained-variance", about, figures.retained_variance(model))
    rebuilt = figures.reconstructions(model, patches, [0.99, 0.9])
    draw("reconstructions", "patches rebuilt from 99% and 90% of the variance", rebuilt)

    whitened = {}
    for white in (model.derive(whiten="pca", eps=eps) for eps in (0, _EPS)):
        title = f"Covariance after PCA whitening, ε = {white.eps:.3g}"
        whitened[title] = _covariance(white.transform(patches))
    draw("pca-whitening", "the covariance, without and with ε", figures.matrices(whitened))
    draw("zca-whitening", "patches at each power of ten of ε", figures.whitening(zca, patches))

    pair = {
        "Photograph": np.asarray(isotrope.read(photos[0]))[0],
        f"ZCA-whitened in grey, ε = {_EPS}": zca.transform_image(photos[0]),
    }
    draw("whole-image", "a whole photograph, whitened", figures.images(pair))
    page, title = output / "report.html", "ZCA whitening of patches from two photographs"
    isotrope.report(zca, page, patches, title=title)
    _announce(page, "findings and figures on one page: open it in a browser")


def _announce(path: Path, about: str) -> None:
    show(f"{path}{' ' * (26 - len(path.name))}{about}")


def _covariance(samples: Any) -> Any:
    """Measure XᵀX / n on the samples themselves, so that a picture is a check on the model."""
    rows = samples.reshape(len(samples), -1).astype("float64")
    return rows.T @ rows / len(rows)


def _photographs() -> list[Path]:
    # Finding scikit-learn's files takes no time, and importing it takes over a second.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise isotrope.IsotropeError("The demo's photographs come with scikit-learn. Install it.")
    folder = Path(package.origin).parent / "datasets" / "images"
    return [folder / "china.jpg", folder / "flower.jpg"]
