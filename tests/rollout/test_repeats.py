"""One example, however often it is played, is a sample of one."""

import json
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent, RandomAgent
from tensegra.analysis import measure_headroom
from tensegra.audits import TrajectoryAudit
from tensegra.cli import main
from tensegra.envs.gym import GymnasiumConfig, GymnasiumEnv
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.pomdp.env import Always
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.program import ProgramEnv, parse
from tensegra.rollout import Episodes, FiniteExamples, distinct_episodes
from tensegra.runs import Subject, run_audit


class OneProgram(ProgramEnv):
    """It declares nothing of the kind, and always starts alike."""

    def reset(self, episodes):
        return super().reset(replace(episodes, index=torch.zeros_like(episodes.index)))


class FewProbes(ProbeEnv):
    size = 60

    def example_ids(self, episodes):
        return episodes.index % self.size

    def reset(self, episodes):
        return super().reset(replace(episodes, index=episodes.index % self.size))


def test_given_programs_count_once_each():
    env = ProgramEnv(programs=[parse(text) for text in ("1 + 2", "2 * 3", "1 + 2")])
    assert distinct_episodes(env, Episodes.range(1000)).index.tolist() == [0, 1]


def test_an_audit_of_one_undeclared_example_has_a_sample_of_one():
    found = run_audit(TrajectoryAudit(), Subject(env := OneProgram(), OracleAgent(env), Episodes.range(100)))
    success = found.metrics["success/intact"]
    assert (success.n, success.low < 0.5, len(found.records["intact"]["success"])) == (1, True, 100)
    assert "(n = 1)" in found.verdict


@pytest.mark.parametrize(("slippery", "random", "count"), [(False, False, 1), (True, False, 5), (False, True, 5)])
def test_episodes_that_start_alike_are_one_only_if_they_go_alike(slippery, random, count):
    env = GymnasiumEnv(GymnasiumConfig("FrozenLake-v1", {"is_slippery": slippery}, max_steps=3))
    assert len(distinct_episodes(env, Episodes.range(5), RandomAgent(env) if random else Always(3))) == count


def test_draws_that_merely_end_alike_are_distinct():
    assert len(distinct_episodes(PomdpEnv(PomdpConfig(max_steps=2)), Episodes.range(9), Always(0))) == 9


def test_headroom_rests_on_distinct_examples(monkeypatch):
    assert measure_headroom(FewProbes(), Episodes.range(200)).metrics["headroom"].n == 60
    monkeypatch.setattr(FewProbes, "size", 3)
    with pytest.raises(InputError, match="these episodes hold 3"):
        measure_headroom(FewProbes(), Episodes.range(200))


@pytest.mark.parametrize("verb", ["eval agent=escalate", "headroom", "audit audit=trajectory agent=escalate"])
def test_a_run_with_repeats_is_reported_with_its_own_n_and_verifies(verb, tmp_path, monkeypatch, request):
    # isinstance would go on answering that the class has the method, in every later test.
    request.addfinalizer(FiniteExamples._abc_caches_clear)
    monkeypatch.setattr(ProbeEnv, "example_ids", lambda _, episodes: episodes.index % 56, raising=False)
    assert main([*verb.split(), "env=probe", "episodes=1000", f"out={tmp_path}"]) == 0
    assert max(one["n"] for one in json.loads((tmp_path / "summary.json").read_bytes())["metrics"].values()) == 56
    assert main(["verify", str(tmp_path)]) == main(["report", str(tmp_path), "--episodes", "1"]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "56 distinct examples" in page
    assert "1,000 held-out" not in page
