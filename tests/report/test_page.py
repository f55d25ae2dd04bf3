import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest

import isotrope
from tests.support import gaussian, in_blocks

NAMES = ["<script>x()</script>", "$a^{$", "_hidden", "身長", "الطول", "🙂", "a\x00b", '"><i id=x>']


def test_a_browser_shows_users_text_as_text_and_fetches_nothing(rng, tmp_path):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    ids = [f"</title><img src=x{i}>" for i in range(48)]
    frame = pd.DataFrame(gaussian(rng, 48, 8), columns=NAMES)
    frame = frame.assign(**{"id": ids, "<u>$k$</u>": NAMES * 6})
    path = tmp_path / "report.html"
    isotrope.report(isotrope.fit(frame, 3), path, frame, color="<u>$k$</u>", title="<b>Mine</b>")

    problems, requests = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.locator("script, img, i, u, b").count() == 0
        assert page.locator("h1").inner_text() == page.title() == "<b>Mine</b>"
        drawn = page.locator("svg text").all_text_contents()
        hovers = page.locator("circle > title").all_text_contents()
        # The policy lets the page's own style through, and every picture decodes.
        assert page.evaluate("getComputedStyle(document.body).maxWidth") != "none"
        drawings = page.locator("figure > svg > svg").count()
        sizes = page.locator("image").evaluate_all(
            "images => Promise.all(images.map(async each => {"
            " const image = new Image(); image.src = each.href.baseVal;"
            " await image.decode(); return image.width }))"
        )
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert drawings == 8
    assert min(sizes) > 0
    assert {name.replace("\x00", " ") for name in NAMES} | {"<u>$k$</u>"} <= set(drawn)
    assert all(any(hover.startswith(each) for hover in hovers) for each in ids)


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda rng: rng.random((30, 1)), {}, "Outliers, with 1 component"),
        (lambda rng: rng.random((2, 5)), {}, "2 rows can span at most 1 direction"),
        (lambda rng: np.ones((9, 3)), {"whiten": "zca"}, "The data do not vary"),
        (lambda rng: rng.random((30, 1)) * [1, 2, 3], {}, "the rank is 1 of 3"),
        (lambda rng: rng.random((30, 4)), {"whiten": "cholesky"}, "keeps every direction"),
        (
            lambda rng: rng.random((12, 250, 250, 3), np.float32),
            {"whiten": "zca"},
            "Only the first 64 columns",
        ),
        (
            lambda rng: rng.random((300, 3, 10, 10)),
            {"n_components": 2, "solver": "krylov"},
            "only those are used",
        ),
    ],
    ids=["one feature", "two rows", "rank 0", "rank 1", "cholesky", "wide", "partial"],
)
def test_unusual_models_get_a_page(rng, page_text, tmp_path, make, options, words):
    X = make(rng)
    text = page_text(isotrope.fit(X, **options), X)
    assert words in text
    assert "nan" not in text.split()
    assert (tmp_path / "report.html").stat().st_size < 10e6


def test_the_page_says_when_it_shows_a_sample(rng, page_text):
    X = gaussian(rng, 5000, 2)
    assert "a random sample of 3,000 of the 5,000 rows" in page_text(
        isotrope.fit(X), in_blocks(X, 999)
    )


def test_the_users_settings_neither_change_the_page_nor_are_changed(rng, tmp_path):
    model = isotrope.fit(gaussian(rng, 20, 3))
    isotrope.report(model, tmp_path / "plain.html")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        isotrope.report(model, tmp_path / "styled.html")
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert (tmp_path / "plain.html").read_bytes() == (tmp_path / "styled.html").read_bytes()


def test_a_mistake_leaves_the_files_as_they_were(rng, tmp_path):
    data, X = tmp_path / "data.csv", gaussian(rng, 20, 2)
    pd.DataFrame(X, columns=["a", "b"]).assign(kind="x").to_csv(data, index=False)
    model, content = isotrope.fit(data), data.read_bytes()
    for arguments, options, message in [
        ((model, data, data), {}, "would be lost"),
        ((model, tmp_path / "r.html", data), {"color": "kinds"}, 'Did you mean "kind"'),
        ((model, tmp_path / "r.html", X), {"color": "kind"}, "no named columns"),
        ((model, tmp_path / "r.html"), {"color": "kind"}, "Give the data"),
        ((model, tmp_path / "r.html", X[:, :1]), {}, "expects samples of shape"),
        ((X, tmp_path / "r.html"), {}, "needs a Model"),
    ]:
        with pytest.raises(isotrope.IsotropeError, match=message):
            isotrope.report(*arguments, **options)
    assert list(tmp_path.iterdir()) == [data]
    assert data.read_bytes() == content
