"""The heads audit, on a circuit that is wired by hand and on each kind of agent that has attention."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from wired_relay import Relay, RelayTask, Wired

from tensegra import InputError
from tensegra.agents import GRUAgent, TransformerAgent, WorkspaceAgent
from tensegra.agents.active_inference import LearnedAgent
from tensegra.audits import HeadsAudit
from tensegra.envs.dynamics import DynamicsTask, Forecaster
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.traversal import TraversalTask, Walker
from tensegra.rollout import Episodes, Recording, Tap
from tensegra.runs import Subject, run_audit

TELLS, ECHOES = "attention.head.tells", "attention.head.echoes"
PROGRAMS = ProgramEnv(ProgramConfig(operations=(2, 3), max_steps=3))
TIGER = PomdpEnv(PomdpConfig(max_steps=3))


def audited(env=None, agent=None, episodes=48, batch_size=None, **options):
    subject = Subject(env or Relay(), agent or Wired(), Episodes.range(episodes), batch_size=batch_size)
    return run_audit(HeadsAudit(**options), subject)


def effects(findings):
    return {name[7:]: figure.mean for name, figure in findings.metrics.items() if name.startswith("effect/")}


@pytest.mark.parametrize("env", [Relay(), RelayTask()])
@pytest.mark.parametrize("method", ["zero", "mean", "resample", "patch"])
def test_the_wired_head_is_found_and_the_decoy_is_not(env, method):
    findings = audited(env, method=method)
    found = effects(findings)
    assert findings.metrics["success/intact"].mean == 1
    assert found[TELLS] < -0.3
    assert found[ECHOES] == found["attention.relation.echoes"] == 0
    # Every episode has the same graph, so another's bias changes nothing.
    assert (found["attention.relation.tells"] < -0.3) == (method in ("zero", "mean"))
    assert (TELLS in findings.verdict, "echoes" in findings.verdict) == (True, False)


def test_the_decoy_holds_the_answer_as_plainly_as_the_wired_head():
    episodes, read = Episodes.range(8), Recording()
    Subject(Relay(), Wired(), episodes).play({"attention.head_output": read})
    heads = torch.cat([read[episode, 0][:, 0, :, 0] for episode in range(8)])
    assert (heads > 0).equal(Relay().reset(episodes).bit.bool()[:, None].expand(-1, 2))


@pytest.mark.parametrize("env", [Relay(), RelayTask()])
def test_only_the_wired_head_restores_a_corrupted_run(env):
    # With every feature blank the question is hidden too, so this corruption hides the bit alone.
    env.corruptions = lambda: {"mute": lambda seen, _: replace(seen, features=seen.features * torch.tensor([0, 1]))}
    findings = audited(env, method="restore", source="mute" if isinstance(env, Relay) else None, heads=("tells", 1))
    corrupted = findings.metrics["success/source"].mean
    assert corrupted < 0.7
    assert (findings.metrics[f"success/{TELLS}"].mean, effects(findings)[ECHOES]) == (1, 0)
    assert f"success rises at {TELLS}" in findings.verdict


def test_heads_that_stand_in_for_one_another_show_only_together():
    found = effects(audited(agent=Wired(spare=True), method="zero", heads=("tells", "echoes"), together=True))
    assert (found[TELLS], found[ECHOES], found["together"] < -0.3) == (0, 0, True)


@pytest.mark.parametrize("method", ["mean", "resample", "patch"])
def test_neither_padding_nor_the_batch_reaches_a_result(method):
    options = {"episodes": 34, "method": method, "heads": ("tells",)}  # More than the pool of donors holds.
    whole, apart = (audited(RelayTask(), batch_size=n, **options).records for n in (None, 9))
    torch.testing.assert_close(apart, whole, equal_nan=True)


def test_the_mean_is_over_the_real_rows():
    episodes = Episodes.range(12)
    state = Relay().reset(episodes)
    mean = (2 * state.bit - 1).sum() / state.rows.sum()  # Only row 0 reads anything.
    logits = Wired().logits(torch.tensor([mean, 0])).expand(12, -1)
    expected = RelayTask().scores(logits, state.bit)["utility"].double()
    torch.testing.assert_close(audited(RelayTask(), episodes=12).records[TELLS]["utility"], expected)


def test_a_donor_is_another_episode():
    bits = Relay().reset(Episodes.range(64)).bit
    unlike = torch.stack([bits.argmin(), bits.argmax()])
    findings = run_audit(HeadsAudit("resample"), Subject(Relay(), Wired(), replace(Episodes.range(2), index=unlike)))
    assert findings.metrics[f"success/{TELLS}"].mean == 0


def test_too_few_twins_that_differ_are_no_effect_of_zero():
    findings = audited(Relay(flipped=3), method="patch")
    assert findings.verdict.startswith("Too few usable pairs to measure an effect: 3 of 48")
    assert findings.metrics[f"effect/{ECHOES}"] is findings.metrics[f"success/{TELLS}"] is None
    assert audited(Relay(flipped=7), method="patch").metrics[f"effect/{TELLS}"].n == 7


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"heads": (1,)}, [ECHOES]),
        ({"heads": (TELLS,), "relations": ("echoes",)}, [TELLS, "attention.relation.echoes"]),
        ({"sites": ("*.head_output",)}, [TELLS, ECHOES]),
        ({"sites": ("attention.pattern",), "heads": ("tells",), "method": "zero"}, ["attention.pattern.head.tells"]),
    ],
)
def test_heads_are_chosen_by_site_name_or_number(options, names):
    assert list(effects(audited(episodes=4, **options))) == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": ("tell",)}, "unknown head 'tell'; choose from tells, echoes"),
        ({"relations": (2,)}, "unknown relation '2'; choose from tells, echoes"),
        ({"sites": ("cell",)}, "unknown site 'cell'.* attention.relation_bias, .*attention.head_output"),
        ({"sites": ("attention.pattern",)}, "has no mean"),
        ({"heads": ()}, "no head and no relation"),
        ({"heads": "tells"}, "must be a list"),
        ({"source": "twin"}, "source is for method=patch"),
        ({"method": "patch", "source": "drop"}, "Relay has no source 'drop'; choose from twin, blank"),
        ({"method": "restore", "source": "twin"}, "Relay has no corruption 'twin'; choose from blank"),
        ({"method": "resample", "episodes": 1}, "at least two"),
        ({"method": "noise"}, "unknown method 'noise'; choose from zero, "),
        ({"env": TIGER, "agent": GRUAgent(TIGER.spec)}, "no attention heads"),
    ],
)
def test_a_mistake_is_named_with_what_would_do(options, message):
    with pytest.raises(InputError, match=message):
        audited(**options)


class Mixer(nn.Module):
    """A user's attention part, with a tap that it passes and one that it does not."""

    def __init__(self):
        super().__init__()
        self.halves, self.spare = Tap(heads=["low", "high"]), Tap(heads=1)

    def forward(self, rows, scope):
        return self.halves(rows.unflatten(2, (2, -1))).flatten(2)


def test_a_part_of_ones_own_has_its_heads_ablated_and_an_idle_tap_is_no_effect_of_zero():
    findings = audited(PROGRAMS, WorkspaceAgent(PROGRAMS.spec, attention=Mixer()), 2)
    assert list(effects(findings)) == ["attention.halves.head.low", "attention.halves.head.high"]
    assert findings.notes["never_passed"] == ["attention.spare"]


@pytest.mark.parametrize(
    ("env", "agent", "last", "method"),
    [
        (PROGRAMS, WorkspaceAgent, "attention.relation.inverse_third", "resample"),
        (PROGRAMS, TransformerAgent, "blocks.1.attention.head.3", "mean"),
        (PROGRAMS, GRUAgent, "reads.0.head.3", "resample"),
        (PROGRAMS, LearnedAgent, "encoder.attention.relation.inverse_third", "zero"),
        (TIGER, WorkspaceAgent, "history.head.6", "resample"),
        (TIGER, TransformerAgent, "blocks.1.attention.head.3", "zero"),
        (DynamicsTask(), Forecaster, "attention.head.3", "mean"),
        (TraversalTask(), Walker, "reader.relation.asked", "resample"),
    ],
)
def test_each_kind_of_agent_has_a_figure_and_a_cell_for_each_head(env, agent, last, method):
    findings = audited(env, agent(env.spec), 5, method=method)
    cells = [name for heat_map in findings.maps for name in heat_map.cells.values()]
    assert f"effect/{last}" in cells
    assert {name: findings.metrics[name].n for name in cells} == dict.fromkeys(cells, 5)
