"""The workflow environment's share of a training step, and the memory that a 2,000-step graph takes.

Run `python benchmarks/workflow.py`. Times are CPU seconds within this one process, so other jobs matter little.
"""

import resource
import sys
import time
from itertools import count

import torch

from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.runs.devices import configure_cpu
from tensegra.training import PPO, Imitation, Improvement, TrainerConfig
from tensegra.training.optimiser import Optimiser

UPDATES = 6
SEEDS = count()  # Every batch is new, so no graph comes from a cache.


class Timed(WorkflowEnv):
    """Adds up the time of every call that the loop or a trainer makes."""

    seconds = 0.0

    def __init__(self):
        super().__init__()
        for name in ("reset", "observe", "step", "metrics", "labels"):
            setattr(self, name, self.timed(getattr(self, name)))

    def timed(self, method):
        def call(*arguments):
            start = time.process_time()
            result = method(*arguments)
            self.seconds += time.process_time() - start
            return result

        return call


def share(algorithm, batch):
    env, config = Timed(), TrainerConfig(learning_rate=1e-4, matrix_learning_rate=1e-4)
    agent = load_checkpoint("builtin:workflow").agent(env)
    optimiser = Optimiser(agent, config.learning_rate, config.matrix_learning_rate, config.weight_decay, config.clip)
    for update in range(UPDATES + 1):
        if update == 1:  # The first update warms up.
            env.seconds, start = 0.0, time.process_time()
        episodes = Episodes.range(batch, seed=next(SEEDS))
        algorithm.update(env, agent.train(), episodes, None, update / (UPDATES + 1), optimiser.descend)
    return env.seconds / (time.process_time() - start)


def main():
    configure_cpu(1)
    torch.manual_seed(0)
    # As in configs/recipe/workflow.yaml.
    for algorithm, batch in ((Imitation(guided=0.3, window=2), 32), (Improvement(), 32), (PPO(), 64)):
        print(f"{type(algorithm).__name__}: the environment takes {share(algorithm, batch):.0%} of an update")
    env = WorkflowEnv(WorkflowConfig(steps=(2000, 2000), depth=(20, 20)))
    played = evaluate(env, load_checkpoint("builtin:workflow").agent(env), Episodes.range(env.batch_size))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"2,000 steps: success {played['success'].mean():.2f} in {env.batch_size} episodes, peak {peak:,.0f} MB")


if __name__ == "__main__":
    main()
