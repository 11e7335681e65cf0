"""Substituting φ, in agents for which each effect is known."""

import pytest
import torch

from tensegra import InputError
from tensegra.envs.probe import Escalate, ProbeConfig, ProbeEnv
from tensegra.experiments.composition import ConsumerAgent, ConsumerConfig, FactorsAudit, OctetsAudit
from tensegra.rollout import Episodes, Split
from tensegra.runs import Subject, run_audit


class OneHistory(ProbeEnv):
    def octets(self, episodes, factors):
        return {"probe_failed": super().octets(episodes, factors)["probe_failed"]}


ENV = OneHistory(ProbeConfig(queries=(2,)))
EPISODES = Episodes.range(6, split=Split.SELECTION, start=3)


def figures(agent, audit=FactorsAudit):
    metrics = run_audit(audit(), Subject(ENV, agent, EPISODES)).metrics
    return {name: figure and figure.mean for name, figure in metrics.items()}


def test_an_agent_that_does_not_read_uses_nothing_and_a_silent_head_errs_by_the_factors_themselves():
    agent = ConsumerAgent(ENV, ConsumerConfig(width=8, reading=False))
    for weight in agent.predictor[-1].parameters():
        torch.nn.init.zeros_(weight)
    found = figures(agent)
    assert {x for name, x in found.items() if name.startswith("use/")} == {0}
    assert {x for name, x in found.items() if name.startswith("j_sub/")} == {figures(agent, OctetsAudit)["j_sub"]}
    change = ProbeEnv(ProbeConfig(queries=(2,), factors=("E",))).reset(EPISODES).terms.change
    assert found["acquisition_error_full_chance_event"] == pytest.approx(change.square().mean().item())


class ReadsTheEvent(ConsumerAgent):
    """Takes operation 1 if φ says that an event may come, and operation 0 if not."""

    def consume(self, state, factors, available):
        event = factors[:, ENV.factors().names.index("chance_event")]
        return torch.nn.functional.one_hot((event > 0).long(), 10).float()


def test_each_substitution_reaches_the_policy():
    agent = ReadsTheEvent(ENV, ConsumerConfig(width=8, source="exact"))
    agent.training_mean.fill_(1)
    found = figures(agent)
    assert {x for name, x in found.items() if name.startswith("acquisition_error")} == {0}
    assert [found[f"use/{name}"] for name in ("exact", "zeros", "mean", "in_support")] == [0, 1, 0, 1]
    donor_has_events = (EPISODES.uniform("audit/donor") * 3).long() == 2
    assert found["use/in_support_single"] == pytest.approx(1 - donor_has_events.double().mean().item())
    assert found["false_change/intact"] == found["false_change/exact"] > 0 == found["false_change/in_support"]


def test_an_agent_without_the_site_is_refused():
    with pytest.raises(InputError, match="no 'factors' site"):
        FactorsAudit().population(Subject(ENV, Escalate(), EPISODES))
