"""The page as a reader uses it, in real browsers."""

import shutil

import numpy as np
import pandas as pd
import pytest

import isotrope
from tests.report import browsers
from tests.support import gaussian, reference_pca

NAMES = ["<script>x()</script>", "$a^{$", "_hidden", "身長", "الطول", "🙂", "a\x00b", '"><i id=x>']
NAMES += [
    "=1+1",
    "The mean height of the plants in the northern field, in the first of the seasons",
]
IDS = [f"'></script><img src=x{i}>" for i in range(300)]
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}


@pytest.fixture(scope="module")
def values():
    return gaussian(np.random.default_rng(0), len(IDS), len(NAMES))


@pytest.fixture(scope="module")
def path(values, tmp_path_factory):
    frame = pd.DataFrame(values, columns=NAMES).assign(**{"id": IDS, "<u>$k$</u>": "<b>"})
    path = tmp_path_factory.mktemp("browser") / "report.html"
    isotrope.report(isotrope.fit(frame, 3), path, frame, color="<u>$k$</u>", title="<b>Mine</b>")
    return path


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, path, tmp_path_factory):
    if (program := next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)) is None:
        pytest.skip(f"{request.param} is not on PATH")
    with getattr(browsers, request.param)(program, tmp_path_factory.mktemp("profile")) as tab:
        tab.open(path)
        yield tab


@pytest.fixture
def tab(browser, path):
    browser.resize(1100)
    yield browser
    assert browser.messages == []
    assert {url for url in browser.requests if not url.startswith("data:")} <= {path.as_uri()}


def each(tab, selector, expression="it.textContent"):
    """Evaluate an expression for each element, which it knows as `it`."""
    found = f"[...document.querySelectorAll({selector!r})]"
    return tab.evaluate(f"Promise.all({found}.map(async it => {expression}))")


def click(tab, selector):
    box = "(it.scrollIntoView({block: 'center'}), it.getBoundingClientRect().toJSON())"
    (at,) = each(tab, selector, box)
    tab.point(round(at["x"] + 5), round(at["y"] + 5), click=True)


def test_users_text_stays_text_and_every_picture_decodes(tab):
    assert each(tab, "script, img, i, u, b", "it.localName") == ["script"]
    assert each(tab, "title, h1") == ["<b>Mine</b>"] * 2
    drawn = set(each(tab, "svg text"))
    assert {name.replace("\x00", " ") for name in NAMES[1:-1]} | {"<u>$k$</u>", "<b>"} <= drawn
    decode = "Object.assign(new Image(), {src: it.href.baseVal}).decode().then(() => true)"
    assert set(each(tab, "image", decode)) == {True}


def test_hover_names_the_nearest_row_on_any_pair(tab, values):
    section = "details:nth-of-type(5)"
    assert each(tab, f"{section} h2") == ["The rows on PC2 and PC3"]
    click(tab, f"{section} summary")
    click(tab, f"{section} figure:first-child figcaption")
    # These are the dots that matplotlib drew, which know nothing of the hover texts.
    centre = "new DOMPoint(it.x.baseVal.value, it.y.baseVal.value)"
    on_screen = f"{centre}.matrixTransform(it.parentNode.getScreenCTM()).toJSON()"
    found = each(tab, f"{section} figure:first-child g[id^=PathCollection] use", on_screen)
    left_to_right = np.array(sorted((at["x"], at["y"]) for at in found))
    expected = reference_pca(values)
    dots = left_to_right[(expected.standardised @ expected.components[1]).argsort().argsort()]
    gaps = np.sort(np.linalg.norm(dots[:, None] - dots, axis=2))[:, 1]
    crowded = np.flatnonzero((gaps > 1.5) & (gaps < 5))[:12]
    assert len(crowded) == 12
    for row in crowded:
        tab.point(*map(round, dots[row]))
        assert each(tab, "[role=tooltip]:not([hidden])") == [f"{IDS[row]} · <b>"]
    tab.point(1, 1)
    assert each(tab, "[role=tooltip]:not([hidden])") == []


def test_a_copied_table_pastes_as_cells_with_six_digits(tab, values):
    each(tab, "footer", "it.append(document.createElement('textarea'))")

    def pasted(title):
        click(tab, f"figure:has(table[aria-label={title}]) button")
        each(tab, "textarea", "(it.value = '', it.focus())")
        tab.paste()
        lines = each(tab, "textarea", "it.value")[0].strip("\n").splitlines()
        return np.array([line.split("\t") for line in lines])

    expected, cells = reference_pca(values), pasted("Loadings")
    assert list(cells[0]) == ["Column", "PC1", "PC2", "PC3"]
    assert list(cells[-3:, 0]) == ["'" + NAMES[-3], "'=1+1", NAMES[-1]]
    assert cells[1:, 1:].astype(float) == pytest.approx(expected.components[:3].T, rel=5e-6)
    eigenvalues = pasted("Eigenvalues")[1:, 1].astype(float)
    assert eigenvalues == pytest.approx(expected.eigenvalues, rel=5e-6)


def test_on_a_phone_all_can_be_read_and_the_page_does_not_scroll_sideways(tab):
    tab.resize(390)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    scale = "Math.hypot(it.getScreenCTM().a, it.getScreenCTM().b)"
    size = f"parseFloat(getComputedStyle(it).fontSize) * {scale}"
    assert min(each(tab, "details[open] svg text", size)) > 9
    # A cell either stays on one line, or has room for words.
    cramped = "getComputedStyle(it).whiteSpace != 'nowrap' && it.offsetWidth < 200"
    assert set(each(tab, "td, th", cramped)) == {False}
