"""The page and its files, and the page in a headless browser."""

import os
import shutil
from dataclasses import replace

import pytest

from tensegra.analysis import Interval
from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.panels import Lines, Row, Rows
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Replays, Section
from tensegra.analysis.reports.folders import report_runs
from tensegra.analysis.reports.page import render, save
from tensegra.analysis.tables import Table

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def report(runs, hostile):
    """Real episodes of three environments, and a hostile name in every other place."""
    text = " ".join(hostile)
    reports = [report_runs(runs / name, ReplayOptions(1)) for name in ("returns", "workflow", "pomdp")]
    blocks = [
        text,
        [text],
        Plot("../x", text, [Rows(hostile[2], [Row(name, Interval(1, 0, 2, 3)) for name in hostile])]),
        Plot("../x", text, [Lines(hostile[0], hostile[2], {f"_{hostile[1]}": {0: 1.0, 1: 2.0}})]),
        Table(text, hostile, [hostile], text),
    ]
    replays = Replays([recording | {"title": text} for one in reports for recording in one.replays.recordings], [text])
    texts = dict.fromkeys(("title", "verdict", "question"), text + "\udc80")
    return replace(reports[0], **texts, reasons=[text], results=[Section(text, blocks)], replays=replays)


@pytest.fixture(scope="module")
def files(report):
    return render(report)


@pytest.fixture(scope="module")
def page(files, tmp_path_factory):
    """The page by itself. Any error, and any request for something else, fails the tests."""
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    address, events = save(tmp_path_factory.mktemp("page"), {"report.html": files["report.html"]}).as_uri(), []
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]).new_page()
        for event, name in (("console", "text"), ("pageerror", "message"), ("request", "url")):
            page.on(event, lambda one, name=name: events.append(getattr(one, name)))
        page.goto(address)
        yield page
    assert events == [address]


def test_each_plot_has_a_pdf_and_a_csv_and_each_table_its_latex(files):
    assert [name for name in files if "/x" in name] == [f"report/x{n}.{s}" for n in ("", "_2") for s in ("pdf", "csv")]
    assert files["report/x.pdf"].startswith(b"%PDF")
    assert b"/Type3" not in files["report/x.pdf"]
    assert files["report/x.csv"].decode().splitlines()[1].startswith("'=$")
    assert files["report.html"].count(b"<table") == sum(name.endswith(".tex") for name in files) == 4
    assert b"http" not in files["report.html"].replace(b"http-equiv", b"")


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
