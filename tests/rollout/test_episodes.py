import torch
from scipy.stats import kstest

from tensegra.rollout import Episodes, Split


def test_a_draw_depends_on_its_episode_and_coordinates_alone():
    many = Episodes.range(8).uniform("s", 3, (5, 4))
    assert torch.equal(Episodes.range(2, start=5).uniform("s", 3, (2, 3)), many[5:7, :2, :3])
    assert torch.equal(Episodes.range(8).uniform("s", torch.full((8,), 3), (5, 4)), many)


def test_draws_are_uniform_and_independent_between_seeds_splits_streams_steps_and_episodes():
    base = Episodes.range(4000)
    draws = torch.stack(
        [
            base.uniform("s"),
            base.uniform("t"),
            base.uniform("s", 1),
            Episodes.range(4000, start=1).uniform("s"),
            Episodes.range(4000, seed=1).uniform("s"),
            Episodes.range(4000, split=Split.TRAIN).uniform("s"),
            *base.uniform("s", 0, (2,)).T,
        ]
    )
    assert kstest(base.uniform("s", 0, (25,)).flatten(), "uniform").pvalue > 0.01
    assert (torch.corrcoef(draws) - torch.eye(len(draws))).abs().max() < 0.06


def test_splits_share_no_seed():
    seeds = [seed for split in Split for seed in Episodes.range(5000, split=split).seeds("s")]
    assert len(set(seeds)) == len(seeds)
