"""The page as a reader uses it, in real browsers."""

import re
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
NAMES += ["每十万居民中因谋杀而被逮捕的人数（一九七三年统计）"]
IDS = [f"'></script><img src=x{i}>" for i in range(57)] + ["vw rabbit", "VW Dasher", "vw rabbit"]
KINDS = ["<b>", "2", "华东地区经济开发区"] * 20
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}


@pytest.fixture(scope="module")
def values():
    return gaussian(np.random.default_rng(0), len(IDS), len(NAMES))


@pytest.fixture(scope="module")
def path(values, tmp_path_factory):
    frame = pd.DataFrame(values, columns=NAMES).assign(**{"id": IDS, "<u>$k$</u>": KINDS})
    path = tmp_path_factory.mktemp("browser") / "report.html"
    isotrope.report(isotrope.fit(frame, 3), path, frame, color="<u>$k$</u>", title="<b>Mine</b>")
    return path


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, tmp_path_factory):
    if (program := next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)) is None:
        pytest.skip(f"{request.param} is not on PATH")
    with getattr(browsers, request.param)(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, path):
    browser.resize(1100)
    browser.open(path)
    yield browser
    assert browser.messages == []
    assert {url for url in browser.requests if not url.startswith("data:")} <= {path.as_uri()}


def wait_for_paint(tab):
    """Scrolls and resizes send their events, and move what a pointer hits, only with a frame."""
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def each(tab, selector, expression="it.textContent"):
    """Evaluate an expression for each element, which it knows as `it`."""
    wait_for_paint(tab)
    found = f"[...document.querySelectorAll({selector!r})]"
    return tab.evaluate(f"Promise.all({found}.map(async it => {expression}))")


def centres(tab, selector):
    boxes = each(tab, selector, "it.getBoundingClientRect().toJSON()")
    return np.array([(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes])


def click(tab, selector):
    each(tab, selector, "it.scrollIntoView({block: 'center'})")
    tab.point(*map(round, centres(tab, selector)[0]), click=True)


def dots(tab):
    """Return the screen position of each row that the scores plot shows."""
    each(tab, "#scores", "it.scrollIntoView()")
    rows = map(int, each(tab, "#scores [data-row]", "it.dataset.row"))
    origin = "new DOMPoint().matrixTransform(it.getScreenCTM()).toJSON()"
    places = each(tab, "#scores [data-row]", origin)
    return {row: np.array([p["x"], p["y"]]) for row, p in zip(rows, places, strict=True)}


def test_users_text_stays_text_and_every_picture_decodes(tab):
    assert each(tab, "script, img, i, u, b", "it.localName") == ["script"] * 2
    assert each(tab, "title, h1") == ["<b>Mine</b>"] * 2
    assert sorted(each(tab, "#legend button")) == sorted(set(KINDS))
    biplot = each(tab, "#biplot")[0]
    assert all(name.replace("\x00", " ") in biplot for name in NAMES)
    decode = "Object.assign(new Image(), {src: it.href.baseVal}).decode().then(() => true)"
    assert set(each(tab, "image", decode)) == {True}


def test_any_pair_can_be_chosen_and_a_hover_tells_rows_of_one_name_apart(tab, values):
    each(tab, "label:first-child select", "it.focus()")
    tab.type("PC3")
    expected, places = reference_pca(values), dots(tab)
    scores = expected.standardised @ expected.components[[2, 1]].T
    on_screen = np.array([places[row] for row in range(60)])
    assert np.diag(np.corrcoef(on_screen.T, scores.T), 2) == pytest.approx([1, -1])
    for row in (57, 59):
        tab.point(*map(round, places[row]))
        heading, numbers, group = each(tab, "[role=tooltip]:not([hidden])")[0].splitlines()
        assert (heading, group) == (f"vw rabbit · row {row}", f"<u>$k$</u> {KINDS[row]}")
        shown = re.fullmatch(r"PC3 (\S+), PC2 (\S+)", numbers).groups()
        assert list(map(float, shown)) == pytest.approx(scores[row], rel=1e-3)
    tab.point(1, 1)
    assert each(tab, "[role=tooltip]:not([hidden])") == []


@pytest.mark.parametrize(("query", "rows"), [("Vw", [57, 58, 59]), ("row 58", [58])])
def test_a_search_marks_every_match(tab, query, rows):
    click(tab, "input")
    tab.type(query)
    # Firefox rounds the box of an outline outwards, which would move its centre.
    centre = "new DOMPoint(it.cx.baseVal.value, it.cy.baseVal.value)"
    on_screen = f"{centre}.matrixTransform(it.getScreenCTM()).toJSON()"
    places, marks = dots(tab), [(p["x"], p["y"]) for p in each(tab, "#scores .match", on_screen)]
    expected = np.array([places[row] for row in rows])
    assert np.sort(marks, axis=0) == pytest.approx(np.sort(expected, axis=0), abs=1)
    assert each(tab, "output") == [f"{len(rows)} of the 60 plotted rows"]


def test_a_dragged_box_fills_the_plot_until_the_zoom_is_reset(tab):
    before = dots(tab)
    low, high = np.quantile(list(before.values()), [0.2, 0.8], axis=0).round().astype(int)
    tab.drag(low.tolist(), high.tolist())
    inside = {row for row, place in before.items() if ((low < place) & (place < high)).all()}
    after = dots(tab)
    assert set(after) == inside
    widths = [np.ptp([places[row][0] for row in inside]) for places in (before, after)]
    (plot_width,) = each(tab, "#scores svg svg", "it.width.baseVal.value")
    assert widths[1] / widths[0] == pytest.approx(plot_width / (high - low)[0], rel=0.01)
    click(tab, "#scores .reset")
    assert set(dots(tab)) == set(before)


def test_a_click_in_the_legend_hides_a_group_and_another_brings_it_back(tab):
    click(tab, "#legend button:nth-child(1)")
    click(tab, "#legend button:nth-child(3)")
    assert {KINDS[row] for row in dots(tab)} == {"<b>"}
    click(tab, "#legend button:nth-child(1)")
    assert len(dots(tab)) == 40


def test_a_copied_table_pastes_whole_and_with_six_digits(tab, values):
    each(tab, "footer", "it.append(document.createElement('textarea'))")
    each(tab, "h3", "it.id = it.textContent.match(/\\w+(?=\\W* Copy)/)[0]")

    def pasted(last_word):
        click(tab, f"#{last_word} button")
        each(tab, "textarea", "(it.value = '', it.focus())")
        tab.paste()
        lines = each(tab, "textarea", "it.value")[0].splitlines()
        return {name: cells for name, *cells in (line.split("\t") for line in lines)}

    expected, weights, loadings = reference_pca(values), pasted("weights"), pasted("components")
    assert weights["Feature"] == ["PC1", "PC2", "PC3", "Communality"]
    scores = expected.standardised @ expected.components[:3].T
    correlations = np.corrcoef(values.T, scores.T)[:, -3:]
    for name, feature in [("'=1+1", 8), ("'" + NAMES[7], 7), (NAMES[9], 9)]:
        assert np.array(weights[name][:3], float) == pytest.approx(
            expected.components[:3, feature], rel=5e-6
        )
        assert np.array(loadings[name][:3], float) == pytest.approx(correlations[feature], rel=5e-6)
    assert float(pasted("Eigenvalues")["PC2"][0]) == pytest.approx(expected.eigenvalues[1], 5e-6)


@pytest.mark.parametrize("width", [390, 1100])
def test_plots_fit_and_no_name_is_cut_or_nearer_another_point(tab, width):
    tab.resize(width)
    wait_for_paint(tab)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert min(each(tab, ".plot > svg", "it.getBoundingClientRect().width")) > 0.9 * width
    box, frame = "it.getBBox()", "it.ownerSVGElement.viewBox.baseVal"
    fits = f"((b, f) => b.x >= f.x && b.x + b.width <= f.x + f.width)({box}, {frame})"
    assert set(each(tab, ".plot .name", fits)) == {True}
    scale = "Math.hypot(it.getScreenCTM().a, it.getScreenCTM().b)"
    assert min(each(tab, "svg text", f"parseFloat(getComputedStyle(it).fontSize) * {scale}")) > 9
    places, names = dots(tab), each(tab, "#scores .name")
    assert names
    for name, centre in zip(names, centres(tab, "#scores .name"), strict=True):
        assert IDS[min(places, key=lambda row: np.hypot(*(places[row] - centre)))] == name


def test_names_stay_in_view_while_a_table_scrolls(tab):
    tab.resize(390)
    before = centres(tab, "th:first-child")
    assert max(each(tab, ".table .scroll", "(it.scrollLeft = 999, it.scrollLeft)")) > 50
    assert centres(tab, "th:first-child") == pytest.approx(before, abs=1)


def test_printing_shows_every_pair(tab):
    pairs = "[...it.querySelectorAll(':scope > text')].slice(0, 2).map(t => t.textContent[2])"
    count = "it.querySelectorAll('[data-row]').length"
    noted = f"[...document.querySelectorAll('#pairs > svg')].map(it => [...{pairs}, {count}])"
    tab.evaluate(f"void addEventListener('beforeprint', () => (window.printed = {noted}))")
    assert tab.print().startswith(b"%PDF")
    assert tab.evaluate("printed") == [["1", "2", 60], ["1", "3", 60], ["2", "3", 60]]
