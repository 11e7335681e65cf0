"""The tutorials run as they are written, print what they show, and find what they say that they find.

With REDRAW=1, as under `make tutorials`, each page's printed output and pictures are replaced by this run's.
"""

import io
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

import huggingface_hub
import matplotlib.pyplot as plt
import pytest

from tensegra.cli import main

ROOT = Path(__file__).parents[1]
TUTORIALS = ROOT / "docs/tutorials"
REDRAW = bool(os.environ.get("REDRAW"))
BLOCK = re.compile(r'^```(?P<kind>\w+)(?: title="(?P<file>.+?)")?\n(?P<body>.*?)^```', re.DOTALL | re.MULTILINE)


def words(text):
    """With each share as a number, and sums in one order: training rounds differently on another processor."""

    def read(word):
        if re.fullmatch(r"\d+%", word):
            return int(word[:-1]) / 100
        return float(word) if re.fullmatch(r"\d\.\d+", word) else word

    return [read(word) for word in text.replace("add(edge, neighbour)", "add(neighbour, edge)").split()]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """`follow(name)` does what a reader of that tutorial does, and gives the names that its code has defined."""
    shutil.copytree(ROOT / "examples/parts", tmp_path / "examples/parts", ignore=shutil.ignore_patterns("outputs"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.setitem(sys.modules, "tutorial", session := ModuleType("tutorial"))
    plt.switch_backend("agg")
    printed = []

    def do(block):
        kind, file, body = block.group("kind", "file", "body")
        if file:
            Path(file).write_text(body, encoding="utf-8")
        elif kind == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(compile(body, "tutorial", "exec"), vars(session))
            printed.append(re.sub(r"(?m) +$", "", output.getvalue()))
        elif kind == "sh":
            for program, *arguments in map(shlex.split, body.replace("\\\n", " ").splitlines()):
                assert not {"cd": lambda given: os.chdir(*given), "tensegra": main}[program](arguments)
        elif REDRAW:
            return f"```text\n{printed.pop()}```"
        else:
            assert words(printed.pop()) == pytest.approx(words(body), abs=0.1)
        return block[0]

    def follow(name):
        page = TUTORIALS / f"{name}.md"
        text = BLOCK.sub(do, page.read_text(encoding="utf-8"))
        assert not any(printed), "the page does not show all that it prints"
        pictures = re.findall(r"!\[.*?\]\(pictures/(.+?)\)", text)
        assert sorted(pictures) == sorted(drawn.name for drawn in Path().glob("*.png"))
        if REDRAW:
            page.write_text(text, encoding="utf-8")
            for picture in pictures:
                shutil.copy(picture, TUTORIALS / "pictures")
        return session

    yield follow
    plt.close("all")
    for module in ("linear", "parity"):
        sys.modules.pop(module, None)


def test_the_agent_finds_both_rules_of_a_schedule(follow):
    page = follow("problem")
    (latest,), (earliest,) = page.result.meanings["all"], page.result.meanings["any"]
    assert latest.startswith("greatest add(")
    assert earliest.startswith("least add(")
    assert page.days == dict(page.graph.nodes("answer", default=0))
    assert page.success.mean == 1


def test_the_notebook_is_its_page():
    cells = json.loads((TUTORIALS / "problem.ipynb").read_text(encoding="utf-8"))["cells"]
    forms = {"code": "```python\n{}\n```", "markdown": "{}"}
    text = "\n\n".join(forms[cell["cell_type"]].format("".join(cell["source"])) for cell in cells)
    assert text == (TUTORIALS / "problem.md").read_text(encoding="utf-8").strip(), "run `make tutorials`"


def test_a_linear_cell_tracks_parity_only_if_it_can_flip_a_sign(follow):
    page = follow("part")
    assert page.table.shape == (2, 3)
    assert page.table.loc[-1].min() > 0.95
    assert page.table.loc[0].max() < 0.7
    flipping = [dict(zip(*line.get_data(), strict=True)) for line in page.axes.lines[:3]]
    assert min(success[16] for success in flipping) > 0.9
    assert min(success[32] for success in flipping) < 1


def test_a_frozen_model_answers_from_the_graph(follow, monkeypatch):
    pytest.importorskip("transformers")
    if not isinstance(huggingface_hub.try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"), str):
        pytest.skip("distilbert/distilgpt2 is not downloaded")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    page = follow("pretrained")
    assert sum(weight.numel() for weight in page.model.parameters() if weight.requires_grad) == 72
    assert {len(page.tokenizer.encode(f" {name}")) for name in page.seen + page.unseen} == {1}
    assert (page.model.strength[-1] > 0).sum() > 6


def test_the_audits_find_how_the_shipped_agent_branches(follow):
    page = follow("mechanism")
    ablated, falsified, demand = page.success["ablated"], page.success["falsified"], page.read["demand"]
    assert falsified["first"] == page.patched.metrics["success/source"].mean < 0.2
    assert (falsified.drop("first") == 1).all()
    assert (ablated.filter(like="inverse") < 0.9).all()
    assert page.probed.metrics[f"decoded/demand/{page.site}"].low > 0.9 > demand.drop("inverse_first").max()
    assert demand["inverse_first"] > 0.85
    assert page.read["condition"].idxmax() == "first"

    decoy = page.found.pop(("truth", "workspace"))
    assert decoy["probe"] > 0.7
    assert max(decoy["interchange"], decoy["whole"]) < 0.05
    assert all(min(site["low"], site["whole"]) > 0.9 and site["random"] < 0.2 for site in page.found.values())
