"""Each environment at batch 256, against the same one stepped singly through Gymnasium's `SyncVectorEnv`.

Run `python benchmarks/environments.py`.

Both sides play the same episodes with the same recorded actions: the teacher's, or random ones where there is none.
Neither pays for choosing an action or for building it. Both give an observation and a reward at each step, and the
metrics at an episode's end; the rewards must agree. The vector's time is linear in its copies, so it has only 16.

- **Steps alone:** every row of the batch counts, for as long as half of the episodes last, and no reset is timed.
- **Whole episodes:** one reset an episode is timed, its random program or graph included. Only the steps of episodes
  that have not ended count, though the batch takes the others too, until its longest is over.
"""

import gc
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from harness import Row, console, prepare, show

from tensegra.agents import OracleAgent, RandomAgent
from tensegra.envs.gym import GymnasiumAdapter
from tensegra.rollout import Episodes, Oracle, Split, rollout

BATCH, COPIES, ROUNDS, TARGET = 256, 16, 5, 30
EPISODES = Episodes.range(BATCH, split=Split.HELD_OUT)
# The room that the adapter pads to: no more than these episodes need.
CAPACITIES = {"program": 64, "probe": None, "workflow": 40, "pomdp": None}


@dataclass
class Costs:
    """Seconds for each step of one episode."""

    steps_alone: float
    whole_episodes: float


class Copy(GymnasiumAdapter):
    """Plays one episode over and over, and keeps the time of its resets, which the vector makes inside its step."""

    def __init__(self, name, episode):
        super().__init__(name, split=EPISODES.split, capacity=CAPACITIES[name])
        self.episode, self.resets = episode, []

    def reset(self, *, seed=None, options=None):
        start = time.process_time()
        first = super().reset(seed=EPISODES.seed, options={"episode": self.episode})
        self.resets.append(time.process_time() - start)
        return first


class Contest:
    def __init__(self, name):
        self.vector = SyncVectorEnv([partial(Copy, name, episode) for episode in range(COPIES)])
        self.env = env = self.vector.envs[0].source
        self.actions = []
        agent = OracleAgent(env) if isinstance(env, Oracle) else RandomAgent(env)
        played = rollout(env, agent, EPISODES, watch=lambda step: self.actions.append(step.action)).metrics
        self.lengths, self.utility = played["microsteps"].long(), played["utility"].numpy()
        self.endings = set((self.lengths - 1).tolist())
        # After its last step, a copy spends one step of the vector on its reset, and then starts again.
        self.periods = self.lengths[:COPIES].numpy() + 1
        self.vector_actions = [self.vector_action(step) for step in range(self.periods.max() - 1)]

    def vector_action(self, step):
        space = self.vector.single_action_space
        parts = [self.element(self.actions[at % len(self.actions)], row) for row, at in enumerate(step % self.periods)]
        return concatenate(space, parts, create_empty_array(space, COPIES))

    def element(self, action, row):
        space = self.vector.single_action_space
        if not hasattr(space, "spaces"):
            return int(action.operation[row, 0])
        element = {name: np.zeros(part.shape, part.dtype) for name, part in space.items()}
        for name, padded in element.items():
            if (part := getattr(action, name)) is not None:
                padded[(slice(len(part[row])),) if padded.ndim else ()] = part[row].numpy()
        return element

    def batched(self):
        env, clock = self.env, [time.process_time()]
        env.observe(state := env.reset(EPISODES))
        for step, action in enumerate(self.actions):
            clock.append(time.process_time())
            env.observe(state := env.step(state, action).state)
            if step in self.endings:
                env.metrics(state)
        clock.append(time.process_time())
        half = int(self.lengths.median())
        return Costs((clock[1 + half] - clock[1]) / (half * BATCH), (clock[-1] - clock[0]) / int(self.lengths.sum()))

    def single(self):
        self.vector.reset()
        first = [copy.resets[-1] for copy in self.vector.envs]
        for copy in self.vector.envs:
            copy.resets.clear()
        start = time.process_time()
        rewards = np.array([self.vector.step(action)[1] for action in self.vector_actions])
        seconds = time.process_time() - start
        resets = [reset for copy in self.vector.envs for reset in copy.resets]
        within = np.arange(len(rewards))[:, None] < self.periods
        np.testing.assert_allclose((rewards * within).sum(0), self.utility[:COPIES], rtol=1e-4, atol=1e-4)
        step = (seconds - sum(resets)) / (rewards.size - len(resets))
        return Costs(step, step + statistics.mean(first) / float(self.lengths.double().mean()))


@torch.no_grad()
def headline(report=lambda line: None) -> Iterator[Row]:
    for name in CAPACITIES:
        contest = Contest(name)
        gc.freeze()  # A full collection of what was imported would land on one side or the other.
        rounds = [(contest.single(), contest.batched()) for _ in range(ROUNDS)]
        gc.unfreeze()
        for way in ("steps_alone", "whole_episodes"):
            pairs = [(getattr(single, way), getattr(batched, way)) for single, batched in rounds]
            label, ratio = f"{name}, {way.replace('_', ' ')}", statistics.median(one / many for one, many in pairs)
            one, many = (1e6 * statistics.median(side) for side in zip(*pairs, strict=True))
            report(f"{label}: {many:.1f} µs a step in the batch, {one:.0f} singly")
            yield Row(f"Batch of {BATCH} over SyncVectorEnv: {label}", ratio, "{:.0f}×", at_least=TARGET)


if __name__ == "__main__":
    prepare()
    sys.exit(show(list(headline(console.print))))
