"""`tensegra.audit`, and the heat maps that an audit declares."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import tensegra
from tensegra import InputError
from tensegra.agents.active_inference import active_inference
from tensegra.analysis import Column, Figure, HeatMap
from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.reports.folders import report_runs
from tensegra.cli import main
from tensegra.envs.chains import ChainsTask
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.registry import Kind, registered_names
from tensegra.rollout import Contract
from tensegra.runs import Findings
from tensegra.runs.stored import StoredRun

ENV = PomdpEnv(PomdpConfig(max_steps=3))


@dataclass(frozen=True)
class Mapped:
    """Of four cells, one falls, one does not change, one has nothing to count, and one is left out."""

    fall: float = 0.5

    def population(self, subject):
        return subject.env

    def run(self, subject):
        ones = torch.ones(len(subject.episodes))
        records = {"intact": {"x": ones}, "a": {"x": ones - self.fall}, "b": {"x": ones}, "c": {"x": ones * torch.nan}}
        figures = {f"effect/{name}": Figure(Column(name, "x"), Column("intact", "x")) for name in "abc"}
        cells = {("<cell>", "0"): "effect/a", ("<cell>", "1"): "effect/b", ("policy", "0"): "effect/c"}
        figures["x/intact"] = Figure(Column("intact", "x"), meaning="<i>")
        return Findings(records, figures, "a <falls>", maps=[HeatMap("change", "site", "microstep", cells)])


def test_the_call_gives_the_figures_of_the_command(tmp_path):
    line = "audit audit=returns checkpoint=builtin:program env.executed=2 env.max_steps=12 episodes=3 seed=2"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    run = StoredRun(tmp_path)
    env = tensegra.registry.build(Kind.ENVIRONMENT, run.config["env"])
    result = tensegra.audit("returns", env, checkpoint="builtin:program", episodes=3, seed=2)
    assert (result.metrics, result.verdict) == (run.metrics, run.summary["verdict"])
    assert result.table().loc["success/drop", "mean"] == run.metrics["success/drop"].mean
    assert "change in success" in [axes.get_title() for axes in result.plot().axes]


def test_a_cell_with_nothing_to_count_is_no_zero():
    result = tensegra.audit(Mapped, ENV, active_inference(ENV), episodes=4, fall=0.25)
    axes = result.plot().axes[0]
    (mesh,) = axes.collections
    assert np.ma.compressed(mesh.get_array()).tolist() == [-0.25, 0]
    assert [patch.get_xy() for patch in axes.patches if patch.get_hatch()] == [(0, 1), (1, 1)]
    assert (mesh.norm.vmin, mesh.norm.vmax) == (-0.25, 0.25)
    assert [(text.get_text(), text.get_weight()) for text in axes.texts] == [("-0.25", "bold"), ("0.00", "normal")]
    assert result.table().loc["effect/c", ["mean", "n"]].fillna(-1).tolist() == [-1, 0]
    assert [axes.get_title() for axes in result.plot("figures").axes] == ["x"]
    shown = result._repr_html_()
    assert (shown.count("<img"), "<falls>" in shown, "<i>" in shown) == (2, False, False)


def test_a_report_draws_the_maps_without_the_audit(tmp_path, monkeypatch):
    monkeypatch.setitem(tensegra.registry._registered(Kind.AUDIT), "mapped", Mapped)
    line = "audit audit=all env=pomdp agent=active_inference env.max_steps=3 episodes=4"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    monkeypatch.undo()
    assert "mapped" not in registered_names(Kind.AUDIT)
    assert main(["verify", str(tmp_path)]) == 0
    (section,) = (one for one in report_runs(tmp_path, ReplayOptions(0)).results if one.title.endswith("mapped"))
    assert [row[1:4] for row in section.blocks[1].table().rows] == [
        ["<cell>", "0", -0.5],
        ["<cell>", "1", 0],
        ["policy", "0", None],
    ]


@pytest.mark.parametrize(
    ("audit", "settings", "message"),
    [
        ("retruns", {}, "unknown audit 'retruns'; the registered ones are .*returns, structure"),
        ("interchange", {"site": ["belief"]}, "no option 'site'; its options are sites"),
        ("returns", {}, "the returns audit does not apply"),
        (Mapped(), {"fall": 1}, "already built"),
        (Mapped, {"episodes": 0}, "episodes must be"),
        (Mapped, {"split": "test"}, "unknown split 'test'; choose from .*held_out"),
        (Mapped, {"checkpoint": "builtin:program"}, "or else checkpoint"),
    ],
)
def test_a_mistake_is_named(audit, settings, message):
    with pytest.raises(InputError, match=message):
        tensegra.audit(audit, ENV, active_inference(ENV), **settings)


def test_only_an_audit_that_says_so_takes_a_supervised_task():
    class Zero:
        contract = Contract(inputs=())

        def predict(self, inputs):
            return inputs

    class OnTasks(Mapped):
        supervised = True

    with pytest.raises(InputError, match="needs an environment, and ChainsTask is a supervised task"):
        tensegra.audit(Mapped, ChainsTask(), Zero())
    assert tensegra.audit(OnTasks, ChainsTask(), Zero(), episodes=3).metrics["effect/a"].n == 3


def test_a_map_with_nothing_to_count_is_all_hatched():
    cells = {("a", "b"): "x"}
    findings = Findings({"c": {"x": torch.tensor([torch.nan])}}, {"x": Figure(Column("c", "x"))}, "too few pairs")
    with pytest.raises(InputError, match=r"nothing to plot.*too few pairs"):
        tensegra.AuditResult("none", findings).plot()
    axes = tensegra.AuditResult("none", replace(findings, maps=[HeatMap("map", "", "", cells)])).plot().axes[0]
    assert (len(axes.texts), np.ma.count(axes.collections[0].get_array())) == (0, 0)


def test_a_map_shows_only_declared_figures():
    with pytest.raises(InputError, match="'x', which is no declared figure"):
        Findings({}, {}, "", maps=[HeatMap("map", "a", "b", {("a", "b"): "x"})])
