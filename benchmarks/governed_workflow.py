"""What the governor's wrapper saves and costs in the workflow environment, on paired held-out episodes.

    python benchmarks/governed_workflow.py [--episodes N] [CHECKPOINT...]

The environment's own no-progress rule is off. A microstep is wasted if the episode goes on, or is ended by the governor
or the step limit, with nothing retrieved, checked or committed anew. That is read from the environment's state, and
not from the observations by which the governor judges. `bars` is the governor that never gives up on an episode.
"""

import argparse
from dataclasses import dataclass

import torch
from rich.console import Console
from rich.table import Table
from torch import Tensor

from tensegra.envs.workflow import CostAware, ValidateAll, WorkflowConfig, WorkflowEnv
from tensegra.envs.workflow.public import Move, PublicState
from tensegra.envs.workflow.scripted import action_of
from tensegra.governor import Governed, GovernedConfig
from tensegra.rollout import Agent, Context, Contract, Decision, Episodes, Microstep, Observation, evaluate
from tensegra.runs import load_checkpoint


@dataclass(frozen=True)
class Priorities:
    """Makes the first kind of move that is available, wherever it is, and stops when `validate_all` would."""

    order: tuple[Move, ...]
    together: bool = True
    """One kind of move a microstep. Otherwise each token takes its own first."""
    contract = Contract(inputs=("token features", "which moves are available"))
    sites = ()

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        assert observation.available is not None
        order = torch.tensor([*self.order, Move.WAIT])
        offered = observation.available[..., order]
        first = (offered.any(1, keepdim=True).expand_as(offered) if self.together else offered).byte().argmax(-1)
        move = order[first] * offered.gather(2, first[..., None])[..., 0]
        stops = ValidateAll().moves(observation) == Move.STOP
        return Decision(action_of(move.masked_fill(stops, Move.STOP)))


@dataclass(frozen=True)
class Slip:
    """`validate_all`, with one move in place of another. It reads no mask, so it can only be denied."""

    meant: Move
    made: Move
    contract = ValidateAll.contract
    sites = ()

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        move = ValidateAll().moves(observation)
        return Decision(action_of(move.masked_fill(move == self.meant, self.made)))


LOOPING: dict[str, Agent] = {
    "revises first": Priorities((Move.REVISE, Move.COMPUTE)),
    "revises first, with the cache": Priorities((Move.REVISE, Move.RETRIEVE, Move.VALIDATE, Move.COMPUTE)),
    "revises while it computes": Priorities((Move.REVISE, Move.COMPUTE), together=False),
    "validates for ever": Slip(Move.REUSE, Move.VALIDATE),
    "waits on a stale step": Slip(Move.REVISE, Move.WAIT),
    "never stops": Slip(Move.STOP, Move.WAIT),
}
ARMS = {"alone": None, "bars": GovernedConfig(give_up=None), "governed": GovernedConfig()}


def known(public: PublicState) -> Tensor:
    current = public.validity.current
    parts = (public.retrieved, public.checked, public.reused, current.held, current.stamp, current.reads)
    return torch.cat([part.long() for part in parts], 1)


def play(env: WorkflowEnv, agent: Agent, episodes: Episodes) -> dict[str, float]:
    wasted = 0

    def watch(step: Microstep) -> None:
        nonlocal wasted
        idle = (known(step.moment.state.public) == known(step.transition.state.public)).all(1)
        stops = ((step.action.operation == Move.STOP) & step.action.commit).any(1)
        wasted += int((idle & ~stops & step.moment.live).sum())

    metrics = evaluate(env, agent, episodes, watch=watch)
    return {"wasted": wasted / len(episodes), **{name: float(metrics[name].mean()) for name in ("success", "utility")}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", nargs="*", default=["builtin:workflow"], metavar="CHECKPOINT")
    parser.add_argument("--episodes", type=int, default=256)
    options = parser.parse_args()
    torch.set_num_threads(1)
    env, episodes = WorkflowEnv(WorkflowConfig(no_progress=False)), Episodes.range(options.episodes)
    agents = LOOPING | {"cost_aware": CostAware(), "validate_all": ValidateAll()}
    agents |= {name: load_checkpoint(name).agent(env) for name in options.checkpoints}

    table = Table("policy", "wasted microsteps", "cut by bars / governed", "success", "utility", title=" / ".join(ARMS))
    for name, agent in agents.items():
        arms = [play(env, Governed(agent, env.spec, arm) if arm else agent, episodes) for arm in ARMS.values()]
        before = arms[0]["wasted"]
        cuts = " / ".join(f"{1 - arm['wasted'] / before:.1%}" for arm in arms[1:]) if before else ""
        wasted, success, utility = (
            " / ".join(f"{arm[metric]:.{digits}f}" for arm in arms)
            for metric, digits in (("wasted", 1), ("success", 3), ("utility", 4))
        )
        table.add_row(name, wasted, cuts, success, utility)
    Console(width=140).print(table)


if __name__ == "__main__":
    main()
