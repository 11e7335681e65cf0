"""The trainer: it feeds an `Algorithm` batches of episodes, and keeps the weights that do best on the selection split.

It knows no particular agent or algorithm. A new way to learn is a new `Algorithm`, as `imitation.py` and `ppo.py` are.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from tensegra.devices import HeapTrimmer
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, check_ranges
from tensegra.rollout import Agent, Env, Episodes, Predictor, Split, Task, evaluate
from tensegra.rollout.data import Seen, episodes_within, note_seen
from tensegra.training.algorithm import Algorithm, ChecksSetup, Setup, grounding_weights
from tensegra.training.optimiser import Optimiser
from tensegra.training.progress import Progress, Update, with_batch
from tensegra.training.resume import SaveEvery, StateFile, describe


@dataclass(frozen=True)
class TrainerConfig:
    """Options of `train`. An update is one batch of episodes. The algorithm may take several gradient steps on it."""

    steps: int = 200
    """The number of updates. With 0, the result is the untrained agent."""
    episodes: int = 32
    """In each update."""
    learning_rate: float = 0.01
    matrix_learning_rate: float = 0.03
    """For Muon, which trains the weight matrices. With 0, AdamW trains those too."""
    weight_decay: float = 0.01
    clip: float = 1.0
    """The largest norm of a gradient."""
    select_every: int = 50
    select_episodes: int = 128
    success_floor: float = 0.98
    """The checkpoint kept has the best utility among those this successful, else the best success."""

    def __post_init__(self) -> None:
        check_ranges(
            self,
            episodes=POSITIVE,
            learning_rate=POSITIVE,
            clip=POSITIVE,
            select_every=POSITIVE,
            select_episodes=POSITIVE,
        )
        check_ranges(
            self,
            steps=NOT_NEGATIVE,
            matrix_learning_rate=NOT_NEGATIVE,
            weight_decay=NOT_NEGATIVE,
            success_floor=NOT_NEGATIVE,
        )


def train(
    env: Env | Task,
    agent: Agent | Predictor,
    algorithm: Algorithm,
    config: TrainerConfig | None = None,
    *,
    seed: int = 0,
    halting: Strategy | None = None,
    watch: Callable[[Update], None] | None = None,
    bootstrapped: bool = False,
    state_file: str | Path | None = None,
    save_every: SaveEvery | None = None,
) -> int:
    """Train the agent in place, leave it at the selected checkpoint, and return that checkpoint's step.

    Args:
        seed: Picks the episodes of the training and selection splits.
        halting: When an episode stops, as in `rollout`.
        watch: Called with each `Update`. On resuming, it gets the earlier ones first, marked `restored`.
        bootstrapped: Evaluate the agent's initial weights too, as step 0. They may be the ones selected.
        state_file: Where to save the state of training, as often as `save_every` says. If it exists, training resumes
            from it. The file stays: delete it once the result is safe.
    """
    if not isinstance(agent, nn.Module):
        raise InputError(f"{type(agent).__name__} has nothing to train")
    if save_every is not None and state_file is None:
        raise InputError("save_every needs a state_file to save to")
    config, watch = config or TrainerConfig(), watch or (lambda update: None)
    if not config.steps:
        agent.eval()
        return 0
    setup = Setup(env, agent, algorithm, resumed=state_file is not None and Path(state_file).expanduser().exists())
    setup.check()
    note_seen(agent, Seen.in_training(env))
    optimiser = Optimiser(agent, config.learning_rate, config.matrix_learning_rate, config.weight_decay, config.clip)
    state = None
    if state_file is not None:
        parts = describe(env=env, agent=agent, trainer=config, algorithm=algorithm)
        settings = {"seed": seed, "bootstrapped": bootstrapped, **parts}
        state = StateFile(Path(state_file).expanduser(), save_every or SaveEvery(), settings, optimiser, algorithm)
    progress = (state.restore() if state else None) or Progress(deepcopy(agent.state_dict()))
    with torch.random.fork_rng(devices=[]):  # Whatever `watch` draws, it drew before the state was saved.
        for update in progress.updates:
            watch(update)

    last = progress.updates[-1] if progress.updates else Update(-1 if bootstrapped else 0, {})
    grounding = [weight.detach().clone() for weight in grounding_weights(agent)]
    selected_on = episodes_within(env, Split.SELECTION, config.select_episodes)
    selection = Episodes.range(selected_on, seed=seed, split=Split.SELECTION)
    heap = HeapTrimmer()
    for step in range(last.step + 1, config.steps + 1):
        figures: dict[str, float] = {}
        batches = last.batches
        if step:
            optimiser.schedule(step, config.steps)
            episodes = Episodes.range(config.episodes, seed=seed, split=Split.TRAIN, start=(step - 1) * config.episodes)
            batches = with_batch(batches, episodes)
            agent.train()
            figures = algorithm.update(env, agent, episodes, halting, (step - 1) / config.steps, optimiser.descend)
            optimiser.check()  # Before diverged weights can be selected, or saved over the last good state.
            # An algorithm that checks nothing shows only by an update that it leaves the grounding alone.
            unchecked = step == 1 and not isinstance(algorithm, ChecksSetup)
            if unchecked and all(map(torch.equal, grounding, grounding_weights(agent))):
                setup.require_grounding()
        if step % config.select_every == 0 or step == config.steps:
            metrics = evaluate(env, agent, selection, halting=halting)
            means = {name: values.nanmean().item() for name, values in metrics.items()}
            figures |= {f"selection/{name}": mean for name, mean in means.items() if not math.isnan(mean)}
            # Success ranks first, up to its floor, so that giving up early never wins on utility.
            success = min(figures.get("selection/success", 1.0), config.success_floor)
            progress.consider(agent, step, (success, round(means["utility"], 9)))
        heap.after_update()
        watch(last := Update(step, figures, batches))
        if state is not None:
            progress.updates.append(last)
            if step == config.steps or (step and state.due(step)):
                state.save(progress)
    agent.load_state_dict(progress.best_weights)
    agent.eval()
    return progress.best_step
