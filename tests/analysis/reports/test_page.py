"""The page and its files, and the page in a headless browser."""

import io
import re
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import pytest
from fontTools.ttLib import TTFont

from tensegra.analysis import Interval, plots
from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.panels import Grid, Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Replays, Section
from tensegra.analysis.reports.folders import report_runs
from tensegra.analysis.reports.page import render
from tensegra.analysis.tables import Table
from tensegra.experiments.study_report import study_report

RELEASED = Path(__file__).parents[2] / "fixtures/0.1"
KINDS = ("finished", "workflow", "returns", "study", "ranked", "sweep", "headroom", "interrupted", "pomdp", "hostile")
"""Training, evaluation, an audit, a study, a whole sweep and an unfinished one, headroom, an unfinished run, flat
actions, and a made-up page."""
WIDE, PHONE = {"width": 1200, "height": 800}, {"width": 400, "height": 800}


@pytest.fixture(scope="module")
def reports(runs, sweep):
    def made(name):
        folder = runs / name if (runs / name).exists() else RELEASED / name
        return (study_report if name == "study" else report_runs)(folder, ReplayOptions(1))

    return cache(made)


@pytest.fixture(scope="module")
def report(reports, hostile):
    """Real episodes of three environments, and a hostile name in every other place."""
    text = " ".join(hostile)
    reports = list(map(reports, ("returns", "workflow", "pomdp")))
    cells = {(row, str(column)): Interval(column, -1, 9, 3) for row in hostile for column in range(3)}
    blocks = [
        text,
        [text],
        Plot("../x", text, [Rows(hostile[2], [Row(name, Interval(1, 0, 2, 3)) for name in hostile])]),
        Plot("../x", text, [Lines(hostile[0], hostile[2], {f"_{hostile[1]}": {0: 1.0, 1: 2.0}})]),
        Plot("map", text, [Grid(hostile[1], "microstep", "site", cells | {(hostile[0], "0"): None}, paired=True)]),
        Table(text, hostile, [hostile], text),
    ]
    replays = Replays([recording | {"title": text} for one in reports for recording in one.replays.recordings], [text])
    texts = dict.fromkeys(("title", "verdict", "question"), text + "\udc80")
    return replace(reports[0], **texts, reasons=[text], results=[Section(text, blocks)], replays=replays)


@pytest.fixture(scope="module")
def files(report, reports):
    return cache(lambda kind: render(report if kind == "hostile" else reports(kind)))


@pytest.fixture
def visit(tab, files, tmp_path):
    """Opens a page that was sent by itself. Any error, and any request for something else, fails the test."""
    path, events = tmp_path / "sent.html", []
    listeners = {"console": "text", "pageerror": "message", "request": "url"}
    listeners = {event: lambda one, name=name: events.append(getattr(one, name)) for event, name in listeners.items()}

    def opened(kind, address="", size=WIDE, theme="light"):
        path.write_bytes(files(kind)["report.html"])
        tab.goto("about:blank")
        tab.set_viewport_size(size)
        tab.emulate_media(color_scheme=theme)
        tab.goto(path.as_uri() + address)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert {event.partition("#")[0] for event in events} == {path.as_uri()}


@pytest.fixture
def page(visit):
    return visit("hostile")


def place(page):
    """The episode that is picked, the start of its story, and the microstep."""
    return page.evaluate("[episode.selectedIndex, story.textContent.slice(0, 80), Number(slider.value)]")


def test_each_plot_has_a_pdf_and_a_csv_and_each_table_its_latex(files):
    files = files("hostile")
    assert [name for name in files if "/x" in name] == [f"report/x{n}.{s}" for n in ("", "_2") for s in ("pdf", "csv")]
    assert files["report/x.pdf"].startswith(b"%PDF")
    assert b"/Type3" not in files["report/x.pdf"]
    assert files["report/x.csv"].decode().splitlines()[1].startswith("'=$")
    assert files["report.html"].count(b"<table") == sum(name.endswith(".tex") for name in files) == 5
    assert b"://" not in files["report.html"]


@pytest.mark.parametrize("title", ["Loss ≤ β", "Потеря"])
def test_a_pdf_has_the_glyphs_that_the_whole_font_would_give(title, monkeypatch):
    def embedded():
        pdf = Plot("loss", "", [Lines(title, "update", {"AV": {1: 0.0, 2: -1.0}})]).svg_and_pdf()[1]
        streams = re.findall(rb"/Length1 .*?stream\n(.*?)endstream", pdf, re.DOTALL)
        fonts = [TTFont(io.BytesIO(zlib.decompress(stream))) for stream in streams]
        return {
            name: (width, font["glyf"][name].getCoordinates(font["glyf"]))
            for font in fonts
            for name, width in font["hmtx"].metrics.items()
        }

    quickly = embedded()
    monkeypatch.setattr(plots, "_in_small_font", lambda figure: figure)
    assert quickly == embedded()
    assert len(quickly) > 15


def test_a_line_of_one_point_is_drawn_as_a_row():
    curve = Lines("a", "update", {"seed 0": {1: 0.0, 2: 1.0}, "seed 1": {1: 2.0}})
    single = Lines("b", "update", {"seed 0": {5: 0.0, 6: float("nan")}, "seed 1": {5: 2.0}})
    curves, points = Plot("loss", "", [curve, single]).without_single_points()
    assert curves.panels == [curve]
    assert points.panels == [Rows("b, at update 5", [Row("seed 0", 0.0), Row("seed 1", 2.0)])]


# Of all that is shown: what sticks out or must be scrolled to, the smallest text of a plot in pixels, and the least
# ratio of luminances between a text and the page.
LOOK = """() => {
  const shown = query => [...document.querySelectorAll(query)].filter(one => one.getClientRects().length);
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3)
    .reduce((sum, value, rank) => sum + [0.2126, 0.7152, 0.0722][rank] * (value / 255) ** 2.2, 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor), texts = shown(".plot text");
  // A heat map's numbers lie on their cells.
  const inks = [...texts.filter(one => !/#111418|#fdfdfd/.test(one.getAttribute("style"))), ...shown("#graph text")]
    .map(one => getComputedStyle(one).fill).concat(shown("p, li, td, a").map(one => getComputedStyle(one).color));
  return {
    dark: paper < 0.1,
    contrast: Math.min(...inks.map(light).map(ink => Math.max(ink / paper, paper / ink))),
    smallest: Math.min(...texts.map(one => parseFloat(one.style.fontSize) * one.ownerSVGElement.getScreenCTM().a)),
    plots: shown(".plot svg").length,
    overflowing: shown("html, .scroll, .panes > div").filter(one => one.scrollWidth > one.clientWidth + 1).length,
    covering: shown("body *").filter(one => /sticky|fixed/.test(getComputedStyle(one).position)).length,
  };
}"""


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_page_is_readable_in_each_size_and_theme_and_holds_its_files(visit, files, kind):
    page = visit(kind)
    for size, theme in ((WIDE, "light"), (WIDE, "dark"), (PHONE, "dark"), (PHONE, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme)
        look = page.evaluate(LOOK)
        assert look["dark"] == (theme == "dark")
        assert look["contrast"] >= 4.5
        assert look["smallest"] >= 9
        assert look["plots"] == page.locator(".plot").count() > 0
        assert (look["overflowing"], look["covering"]) == (0, 0)

    links = page.evaluate("[...document.querySelectorAll('a[download]')].map(a => [a.download, a.href])")
    held = {f"report/{name}": urlopen(address).read() for name, address in links if address.startswith("data:")}
    assert held == {name: content for name, content in files(kind).items() if name != "report.html"}
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    assert page.locator("nav a[href='#episodes']").count() == page.locator("#viewer").count() == (kind != "interrupted")
    if kind != "interrupted":
        page.press("#viewer", "End")
        assert page.text_content("#position") == "the end"


def test_a_click_saves_each_format(page, files):
    for suffix in ("pdf", "csv", "tex"):
        with page.expect_download() as started:
            page.locator(f"a[download$='.{suffix}']").first.click()
        assert started.value.path().read_bytes() == files("hostile")[f"report/{started.value.suggested_filename}"]


def test_a_study_defines_its_terms_and_draws_no_curve_of_one_point(visit, reports):
    page = visit("study")
    assert page.text_content("#verdict p").startswith("On the split tiger, gru is not clearly better")
    assert {"arm", "endpoint", "contrast", "target"} <= set(page.locator("[data-column=Term]").all_text_contents())
    (curves,) = (section.blocks for section in reports("study").results if section.title == "Curves")
    assert {type(panel) for plot in curves for panel in plot.panels} == {Rows}


def test_records_that_hold_no_episode_say_so_and_link_to_none(report):
    page = render(replace(report, results=[], replays=Replays(notes=["No episode can be shown."])))["report.html"]
    assert (b"No episode can be shown." in page, b'href="#episodes"' in page) == (True, False)


def test_hostile_names_stay_text(page, hostile):
    page.select_option("#episode", index=1)
    for place in ("h1", "#verdict", "main table", ".plot svg", "#episode", "#listing", "#graph"):
        text = page.locator(place).first.text_content()
        assert [name for name in hostile if name not in text] == [], place
    assert page.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_the_viewer_opens_at_the_first_error_and_steps_by_button_slider_and_key(page, report):
    recording = report.replays.recordings[0]
    first, last = recording["first_error"], len(recording["frames"]) - 1
    page.select_option("#episode", index=0)

    def now():
        return int(page.input_value("#slider"))

    assert now() == first
    assert page.locator("#graph .wrong, #graph .omitted").count() > 0
    assert page.locator("#graph .attention").count() > 0
    page.click("#forward")
    assert now() == first + 1
    for key, expected in (("ArrowLeft", first), ("End", last), ("ArrowRight", last), ("Home", 0), ("e", first)):
        page.press("#viewer", key)
        assert now() == expected, key
    acted, frame = next((rank, frame) for rank, frame in enumerate(recording["frames"]) if frame["decisions"])
    page.fill("#slider", str(acted))
    assert frame["decisions"][0]["proposal"] in page.text_content("#moment")
    assert frame["decisions"][0]["verdict"] in page.text_content("#moment")


def test_a_flat_environment_has_bars_in_place_of_a_graph(page):
    page.select_option("#episode", index=2)
    assert page.is_hidden("#graph")
    assert "Hidden state" in page.text_content("#moment")
    assert "expected free energy" in page.text_content("#listing")


def test_each_episode_and_microstep_has_an_address_and_back_returns_to_it(page, visit):
    visited = [place(page)]
    page.click("nav a[href='#episodes']")
    for index in (1, 2):
        page.select_option("#episode", index=index)
        page.press("#viewer", "End")
        page.click("#back")
        visited.append(place(page))
    address = "#" + page.url.partition("#")[2]
    assert address.endswith(f"&microstep={visited[2][2]}")
    page.click("nav a")
    assert place(page) == visited[2]
    for expected in (visited[2], visited[1], visited[0], visited[0]):
        page.go_back()
        assert place(page) == expected

    page = visit("hostile", address)
    assert place(page) == visited[2]
    page.keyboard.press("Home")  # It opens at the viewer, which so has the keys.
    assert place(page)[2] == 0
    assert "no episode <b>" in visit("hostile", "#episode=<b>&microstep=x").text_content("#story")


def test_home_and_end_stay_in_the_viewer_and_elsewhere_scroll_the_page(page):
    page.focus("#forward")
    page.locator("#viewer").evaluate("one => one.scrollIntoView()")
    top = page.evaluate("scrollY")
    for key, position in (("End", "the end"), ("Home", "microstep 0"), ("End", "the end")):
        page.keyboard.press(key)
        assert page.text_content("#position").startswith(position)
    assert page.evaluate("[document.activeElement.id, scrollY]") == ["forward", top]
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("Home")
    assert page.text_content("#position") == "the end"


def test_a_nodes_attention_is_reached_by_keyboard(page):
    everyone = page.locator("#graph .attention").count()
    page.focus("#to-error")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    first = page.text_content("#moment h3:last-of-type")
    assert first.endswith("attends to")
    assert 0 < page.locator("#graph .attention").count() < everyone
    page.keyboard.press("ArrowDown")
    assert page.text_content("#moment h3:last-of-type") != first
    assert page.locator("#graph .chosen:focus").count() == 1
    page.keyboard.press("Escape")
    assert page.locator("#graph .attention").count() == everyone


def test_on_a_phone_the_oracles_choice_is_in_sight(visit):
    cell = visit("hostile", size=PHONE).locator("#moment [data-column=Oracle]").first.bounding_box()
    assert 0 <= cell["x"] < cell["x"] + cell["width"] <= PHONE["width"]
