from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.batches import batched
from tensegra.halting import Conclusion, MaxTotalSteps, MinimumLMs, StepLimit
from tensegra.rollout import (
    Action,
    Contract,
    Decision,
    Episodes,
    Observation,
    Site,
    Spec,
    Transition,
    evaluate,
    rollout,
)


@batched
class Walk:
    position: torch.Tensor
    goal: torch.Tensor


class Corridor:
    """Episode i ends at position i + 1. Operation 1 moves, and each microstep pays 1."""

    spec = Spec(features=1, operations=("stay", "move"))

    def reset(self, episodes):
        return Walk(torch.zeros_like(episodes.index), episodes.index + 1)

    def observe(self, state):
        return Observation(state.position.float().view(-1, 1, 1), torch.ones(len(state.goal), 1, dtype=torch.bool))

    def step(self, state, action):
        state = replace(state, position=state.position + action.operation[:, 0])
        arrived = state.position >= state.goal
        return Transition(state, torch.ones(len(arrived)), arrived, torch.zeros_like(arrived))

    def metrics(self, state):
        return {"position": state.position}


class Walker:
    """Always moves. Its two modules conclude at the given microsteps."""

    contract = Contract(inputs=("position",))
    sites = ("urge",)

    def __init__(self, concludes_at=(99, 99)):
        self.concludes_at = torch.tensor(concludes_at)

    def act(self, observation, memory, context):
        present = observation.present
        action = Action(context.site("urge", present.long()), torch.zeros(*present.shape, 0, dtype=torch.long), present)
        conclusions = (context.microstep >= self.concludes_at).expand(len(present), 2) * int(Conclusion.MATCH)
        return Decision(action, conclusions=conclusions, flops=torch.full((len(present),), 10))


def play(agent=None, **options):
    metrics = rollout(Corridor(), agent or Walker(), Episodes.range(5), **options).metrics
    return {name: figures.tolist() for name, figures in metrics.items()}


def test_an_episode_is_scored_at_its_own_end():
    metrics = play()
    assert metrics["position"] == metrics["utility"] == metrics["microsteps"] == [1, 2, 3, 4, 5]
    assert metrics["flops"] == [10, 20, 30, 40, 50]
    assert metrics["truncated"] == [0] * 5


def test_the_halting_strategy_decides_when_to_stop():
    capped = play(halting=MaxTotalSteps(3))
    assert (capped["microsteps"], capped["truncated"]) == ([1, 2, 3, 3, 3], [0, 0, 0, 1, 1])
    assert play(Walker((1, 3)))["microsteps"] == [1, 2, 3, 4, 4]
    assert play(Walker((1, 3)), halting=MinimumLMs(1))["microsteps"] == [1, 2, 2, 2, 2]


def test_exploring_steps_are_counted_apart():
    limit = StepLimit(min_train_steps=1, num_exploring_steps=2, max_train_steps=9, max_eval_steps=9)
    assert play(halting=limit, training=True)["microsteps"] == [1, 2, 3, 3, 3]
    assert play(halting=limit)["microsteps"] == [1, 2, 3, 4, 5]


def test_the_closed_loop_runs_on_from_an_intervention():
    def hesitate(urge, moment):
        return urge * (moment.microstep != 1)

    assert play(interventions={"urge": hesitate})["microsteps"] == [1, 3, 4, 5, 6]
    assert play(interventions={Site.PROPOSAL: lambda action, _: action}) == play()


def test_an_unknown_site_lists_the_valid_ones():
    with pytest.raises(InputError, match=r"'workspace'.*proposal, urge"):
        play(interventions={Site.WORKSPACE: lambda value, _: value})


def test_evaluation_joins_its_batches_in_order():
    assert evaluate(Corridor(), Walker(), Episodes.range(5), batch_size=2)["position"].tolist() == [1, 2, 3, 4, 5]


def test_what_an_ended_episode_is_paid_is_ignored_even_if_it_is_not_finite():
    class Careless(Corridor):
        def step(self, state, action):
            return replace(super().step(state, action), reward=torch.where(state.position < state.goal, 1, torch.nan))

    assert evaluate(Careless(), Walker(), Episodes.range(3))["utility"].tolist() == [1, 2, 3]
