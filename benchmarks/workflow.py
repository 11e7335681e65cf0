"""The workflow environment's share of a training step, and the memory that a 2,000-step graph takes.

Run `python benchmarks/workflow.py`. Times are CPU seconds within this one process, so other jobs matter little.
"""

import gc
import sys
import time
from collections.abc import Iterator
from itertools import count

from harness import Row, prepare, resident_bytes, show

from tensegra.devices import configure_cpu
from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import PPO, Imitation, Improvement, TrainerConfig
from tensegra.training.optimiser import Optimiser

UPDATES = 12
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
            gc.freeze()  # A full collection of what was imported would land on one side or the other.
            env.seconds, start = 0.0, time.process_time()
        episodes = Episodes.range(batch, seed=next(SEEDS))
        algorithm.update(env, agent.train(), episodes, None, update / (UPDATES + 1), optimiser.descend)
    return env.seconds / (time.process_time() - start)


def headline() -> Iterator[Row]:
    configure_cpu(1)
    imitation = share(Imitation(guided=0.3, window=2), 32)  # As in configs/recipe/workflow.yaml.
    yield Row("The workflow environment's share of an imitation update", imitation, "{:.0%}", at_most=0.25)


def others() -> Iterator[Row]:
    yield Row("The same, of an improvement update", share(Improvement(), 32), "{:.0%}")
    yield Row("The same, of a PPO update", share(PPO(), 64), "{:.0%}")
    env = WorkflowEnv(WorkflowConfig(steps=(2000, 2000), depth=(20, 20)))
    played = evaluate(env, load_checkpoint("builtin:workflow").agent(env), Episodes.range(env.batch_size))
    name = f"Success in {env.batch_size} episodes of 2,000 steps"
    yield Row(name, float(played["success"].mean()), "{:.2f}", peak=resident_bytes())


if __name__ == "__main__":
    prepare()
    sys.exit(show([*headline(), *others()]))
