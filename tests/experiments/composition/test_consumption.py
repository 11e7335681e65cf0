"""The consumer's arms differ in what they are said to, and in nothing else."""

import json
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import GRUAgent, RandomAgent
from tensegra.batches import take
from tensegra.cli import main
from tensegra.envs.pomdp import PomdpEnv
from tensegra.envs.probe import ProbeConfig, ProbeEnv
from tensegra.experiments.composition import ConsumerAgent, ConsumerConfig, Consumption, PlannerAgent
from tensegra.experiments.composition.consumption import play_decisions
from tensegra.rollout import Episodes, Split, evaluate
from tensegra.training import TrainerConfig, train
from tensegra.training.optimiser import Optimiser
from tensegra.training.resume import SaveEvery

ENV = ProbeEnv(ProbeConfig(queries=(1, 2), factors=("none", "U+S")))
EPISODES = Episodes.range(32, split=Split.TRAIN)


@pytest.fixture(scope="module")
def batch():
    return play_decisions(ENV, RandomAgent(ENV), EPISODES, None, 0.5, hindsight=True)


def consumer(**options):
    torch.manual_seed(0)
    return ConsumerAgent(ENV, ConsumerConfig(width=16, **options))


def reached(agent, loss):
    """The parts that the loss has a gradient for."""
    names, weights = zip(*agent.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
    return {name for name, gradient in zip(names, gradients, strict=True) if gradient is not None and gradient.any()}


@pytest.mark.parametrize("shaping", [False, True])
@pytest.mark.parametrize("reading", [False, True])
def test_the_four_cells_share_their_weights_and_differ_in_where_gradients_go(shaping, reading, batch):
    agent = consumer(shaping=shaping, reading=reading)
    torch.testing.assert_close(agent.state_dict(), consumer(combine="bilinear").state_dict(), rtol=0, atol=0)
    auxiliary, policy = (reached(agent, loss) for loss in Consumption().losses(agent, batch).values())
    assert ("embed.weight" in auxiliary) == shaping
    assert ("from_factors.weight" in policy) == reading
    assert "predictor.1.weight" in auxiliary - policy


def test_hindsight_reaches_the_trunk_only_if_it_has_a_weight(batch):
    agent = consumer(shaping=False)
    for weight in (0.0, 1.0):
        parts = reached(agent, Consumption(hindsight_weight=weight).losses(agent, batch)["auxiliary"])
        assert ("embed.weight" in parts) == ("hindsight.1.weight" in parts) == bool(weight)


def test_two_gradients_are_clipped_separately():
    model = torch.nn.Linear(2, 1, bias=False)
    first, second = model.weight[0]
    Optimiser(model, 0.1, 0, 0, clip=1).descend(0.5 * first, 600 * first + 800 * second)
    torch.testing.assert_close(model.weight.grad, torch.tensor([[0.5 + 0.6, 0.8]]))


def read_in_training(agent, batch):
    read, consume = [], agent.consume
    agent.consume = lambda state, factors, available: consume(state, read.append(factors) or factors, available)
    return Consumption().losses(agent, batch), read[0]


def test_out_of_fold_factors_come_from_the_predictor_that_does_not_learn_from_them(batch):
    assert len({*zip(batch.played.episode.tolist(), batch.fold.tolist(), strict=True)}) == len(EPISODES)
    agent, one_fold = consumer(source="out_of_fold"), take(batch, (batch.fold == 2).nonzero()[:, 0])
    losses, read = read_in_training(agent, one_fold)
    assert {name.split(".")[2] for name in reached(agent, losses["folds"])} == set("0134")
    torch.testing.assert_close(read, agent.folds.members[2](one_fold.played.observation.features[:, 0]))


def test_noise_mixing_gives_half_the_episodes_the_exact_factors_at_the_out_of_fold_error(batch):
    agent = consumer(source="noise_mixed")
    _, unseen = read_in_training(consumer(source="out_of_fold"), batch)
    error = (unseen - batch.factors).square().mean(0)
    agent.folds.squared_error.copy_(error)
    _, read = read_in_training(agent, batch)
    assert 0.25 < batch.noisy.float().mean() < 0.75
    assert torch.equal(read[~batch.noisy], unseen[~batch.noisy])
    scaled = ((read - batch.factors) / error.sqrt())[batch.noisy]
    assert (scaled.mean().item(), scaled.std().item()) == pytest.approx((0, 1), abs=0.1)


def test_it_learns():
    agent, selection = consumer(), replace(EPISODES, split=Split.SELECTION)
    before = evaluate(ENV, agent, selection)["gap_regret"].mean()
    config = TrainerConfig(steps=4, episodes=64, matrix_learning_rate=0, learning_rate=0.02, select_episodes=4)
    train(ENV, agent, Consumption(minibatch=32, epochs=2), config)
    assert evaluate(ENV, agent, selection)["gap_regret"].mean() < before / 3


def test_named_variables_are_what_the_planner_reads_on_its_scales(batch):
    seen, planner, agent = batch.played.observation, PlannerAgent(ENV), consumer(variables=True)
    seen = take(seen, torch.arange(len(planner.model.reference)))
    situation = planner.vocabulary.read(seen)
    planner.model.reference.copy_(situation.parameters)
    agent.variables.calibrate(seen)
    agent.variables.calibrate(batch.played.observation)  # Only the first counts.
    parameters, counts, state = agent.encode(seen)[:, ENV.spec.features :].split(
        [situation.parameters.shape[1], 5, situation.state.shape[1]], 1
    )
    torch.testing.assert_close(parameters, planner.model.standardised(situation.parameters))
    assert torch.equal(state, situation.state.float())
    assert torch.equal(counts[:, -1] == counts[:, -1].max(), situation.left == 2)


def test_replay_samples_every_decision_so_far_and_resumes_exactly(tmp_path):
    def trained(stop=None, **options):
        agent, algorithm, sampled = consumer(variables=True), Consumption(descents=3, minibatch=64), []
        algorithm.losses = lambda agent, batch: (
            sampled.append(batch.played.episode) or Consumption().losses(agent, batch)
        )

        def watch(update):
            if update.step == stop:
                raise KeyboardInterrupt

        config = TrainerConfig(steps=2, episodes=4, matrix_learning_rate=0, select_episodes=2)
        train(ENV, agent, algorithm, config, watch=watch, **options)
        return agent.state_dict(), torch.stack(sampled)

    weights, sampled = trained()
    assert sampled.shape == (6, 64)
    assert (sampled[:3].unique().tolist(), sampled[3:].unique().tolist()) == ([0, 1, 2, 3], list(range(8)))
    with pytest.raises(KeyboardInterrupt):
        trained(2, state_file=tmp_path / "state", save_every=SaveEvery(steps=1))
    resumed, later = trained(state_file=tmp_path / "state")
    assert torch.equal(later, sampled[3:])
    torch.testing.assert_close(resumed, weights, rtol=0, atol=0)


def test_exact_factors_are_declared_privileged_and_a_checkpoint_plays_alike(tmp_path):
    brief = "trainer.steps=1 trainer.episodes=4 trainer.select_episodes=2 agent.width=8 env.queries=[1] episodes=4"
    assert (
        main(
            [
                *f"train env=probe agent=consumer agent.source=exact {brief}".split(),
                "agent.variables=true",
                f"out={tmp_path}/a",
            ]
        )
        == 0
    )
    assert main(["eval", f"checkpoint={tmp_path}/a/checkpoint", "episodes=4", f"out={tmp_path}/b"]) == 0
    one, two = (json.loads((tmp_path / out / "summary.json").read_text()) for out in "ab")
    assert one["metrics"] == two["metrics"]
    assert "PRIVILEGED" in str(two["contract"]["inputs"])
    assert "PRIVILEGED" not in str(consumer().contract)


def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="needs reading=true"):
        ConsumerConfig(source="exact", reading=False)
    with pytest.raises(InputError, match="not both"):
        Consumption(epochs=2, descents=5)
    with pytest.raises(InputError, match="PomdpEnv has none"):
        ConsumerAgent(PomdpEnv())
    with pytest.raises(InputError, match="trains agent=consumer"):
        train(ENV, GRUAgent(ENV.spec), Consumption())
