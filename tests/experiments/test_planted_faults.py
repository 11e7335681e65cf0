from dataclasses import replace

import pandas as pd
import pytest
import torch

from tensegra.audits import LocateAudit
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.experiments import planted_faults
from tensegra.experiments.fault_injection import INJECTIONS
from tensegra.experiments.fault_injection.decisions import inverted_branches
from tensegra.rollout import Episodes
from tensegra.runs import Subject, load_checkpoint, run_audit

ONE_OF_EACH = ("blind_to_relations", "silent_encoder", "always_then", "eager_readiness", "swapped_operands")
ONE_OF_EACH += ("min_for_max", "shut_gate", "stuck_stop")


@pytest.mark.parametrize("planting", [one for one in INJECTIONS if one.name in ONE_OF_EACH], ids=lambda one: one.fault)
def test_locate_names_the_fault_that_was_planted(planting, monkeypatch):
    short = ProgramEnv(ProgramConfig(operations=(3, 4), conditional=True, max_steps=16))
    monkeypatch.setattr(ProgramEnv, "where_returns_matter", lambda env: short)
    rows = planted_faults.failures([planting], Episodes.range(8), probe_episodes=32)
    assert set(rows["named"]) == {planting.fault}


def test_a_commit_that_is_early_because_returns_go_astray_is_a_lost_return():
    (planting,) = (one for one in INJECTIONS if one.name == "misdelivered_returns")
    episodes = replace(Episodes.range(3, seed=31), index=torch.tensor([3, 23, 30]))
    found = planted_faults.locate(planting, episodes, probe_episodes=64).details.values()
    assert [(one["fault"], one["repair"]) for one in found] == [
        ("lost_return", how) for how in ("go_on", "wait", "wait")
    ]


def test_the_command_keeps_its_records_and_never_overwrites_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(planted_faults, "INJECTIONS", INJECTIONS[:1])
    arguments = [str(tmp_path), "--episodes", "4"]
    planted_faults.main(arguments)
    rows = pd.read_csv(tmp_path / planted_faults.RECORDS)
    assert f"of {len(rows)} failures" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        planted_faults.main(arguments)
    assert "exists" in capsys.readouterr().err


class Mirrored(ProgramEnv):
    """Its features are in the other order, and it says where a literal's value now is."""

    def observe(self, state):
        observation = super().observe(state)
        return replace(observation, features=observation.features.flip(-1))

    def review(self, state, action):
        review = super().review(state, action)
        columns = torch.arange(self.spec.return_width).flip(0).expand_as(review.need.content)
        return replace(review, need=replace(review.need, columns=columns))


class ReadsMirrored:
    def __init__(self, agent):
        self.agent, self.contract, self.sites = agent, agent.contract, agent.sites

    def act(self, observation, memory, context):
        return self.agent.act(replace(observation, features=observation.features.flip(-1)), memory, context)


def test_locate_finds_the_same_under_another_layout_of_the_features():
    config = ProgramConfig(operations=(2, 4), max_steps=14)
    agent = inverted_branches.plant(load_checkpoint("builtin:program").agent(ProgramEnv(config)))
    usual, mirrored = (
        run_audit(LocateAudit(probe_episodes=1), Subject(env, player, Episodes.range(48))).details
        for env, player in ((ProgramEnv(config), agent), (Mirrored(config), ReadsMirrored(agent)))
    )
    tests = [found.get("tests", {}) for found in usual.values()]
    literal = [one["ignored_information"] for one in tests if "ignored_information" in one and "lost_return" not in one]
    assert any(test["swap_changed"] for test in literal)
    assert mirrored == usual
