"""The one loop. Training, evaluation, audits and `tensegra run` all go through `rollout`.

Each pass of the loop is a microstep: the environment shows an observation, the agent decides, the halting strategy says
whether to stop, and the environment steps. The rest of this file is its bookkeeping.
"""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, cast

import torch
from jaxtyping import Bool, Int64
from torch import Tensor, nn

from tensegra.batches import CPU, detach, move, take
from tensegra.halting import (
    AnyPolicy,
    Conclusion,
    Counter,
    MinEvalMaxTotalSteps,
    ModelView,
    MontyIsDone,
    Result,
    Strategy,
)
from tensegra.rollout.agent import Agent, Context, Decision, PrivilegedAgent, untouched
from tensegra.rollout.declarations import Narrows, OnDevice, Ragged, StaysOnDevice
from tensegra.rollout.env import Env, Transition
from tensegra.rollout.episodes import Episodes
from tensegra.rollout.messages import Action, Observation
from tensegra.rollout.sites import Coverage, Intervention, Moment, Passage, Site, check_sites, offered_sites
from tensegra.taps import hooked, inner_sites

# Narrowing a batch costs about a third of a microstep, so it waits until only this share of the episodes is left.
_NARROW_AT = 0.8
POLL_EVERY = 8
"""Where the environment is on the device too, the host asks only after this many microsteps whether all have ended."""


@dataclass(frozen=True)
class Microstep:
    """Everything that happened in one microstep."""

    moment: Moment
    observation: Observation
    """As the agent saw it, after any intervention."""
    decision: Decision
    action: Action
    """As the environment got it."""
    transition: Transition

    @property
    def ended(self) -> Bool[Tensor, " batch"]:
        """The episodes whose last microstep this is."""
        return _ended(self.moment.live, self.action, self.transition)


@dataclass(frozen=True)
class Trajectory:
    """The result of `rollout`: each episode's metrics, and the final state."""

    metrics: dict[str, Tensor]
    """One figure an episode: the environment's own, and `utility`, `microsteps`, `truncated` and `flops`."""
    state: Any
    """The state after the last microstep of the longest episode."""
    coverage: Coverage = field(default_factory=Coverage)
    """Whether the interventions applied."""


def rollout(
    env: Env,
    agent: Agent | PrivilegedAgent,
    episodes: Episodes,
    *,
    halting: Strategy | None = None,
    interventions: Mapping[str, Intervention] | None = None,
    watch: Callable[[Microstep], None] | None = None,
    carry: Callable[[Any], Any] | None = None,
    explore: bool = False,
    training: bool = False,
    narrow: bool = False,
    on_device: bool = False,
    must_apply: bool = True,
) -> Trajectory:
    """Play a batch of episodes to their ends. Gradients flow as the caller's grad mode allows.

    With the agent on an accelerator, the host waits for it once a microstep. It need not if the environment
    `StaysOnDevice`, the halting strategy is built in, and whatever watches or intervenes can do so `on_device`. The
    loop may then take up to `POLL_EVERY - 1` more microsteps, in which no episode is live, to no effect on the result.

    Args:
        halting: When an episode stops. By default, when the agent concludes.
        interventions: By site, a function that may replace the value that crosses it. A site is one of `sites_of`, or
            the name of any of the agent's submodules.
        watch: Called with each `Microstep`. The loop keeps none, so memory does not grow with their number.
        carry: Maps the agent's memory between microsteps, as to truncate backpropagation.
        explore: Sample from the policy, rather than take its mode.
        training: Tells the halting strategy that this is training.
        narrow: Let ended episodes leave the batch, which is faster. Hooks must then tell the rows by `moment.episodes`,
            and the trajectory's state has only the last ones. It takes the CPU, a `Ragged` environment and an agent
            that `Narrows`.
        on_device: The interventions and `watch` do not need the host. If the episodes stay on the device, all that
            they are given is there but `moment.episodes`, and a state is that of the environment's `OnDevice`.
        must_apply: Refuse an intervention that never applies. Make it false for one batch of several.
    """
    interventions = interventions or {}
    coverage = Coverage(interventions)
    halting, device, privileged = halting or MontyIsDone(), device_of(agent), isinstance(agent, PrivilegedAgent)
    state, memory, on_cpu = env.reset(episodes), None, device == CPU
    there: OnDevice | None = None
    # By its class, since a wrapper that forwards attributes would be bypassed. MPS has no float64 for the scores.
    if device.type not in ("cpu", "mps") and issubclass(type(env), StaysOnDevice) and _built_in(halting):
        on_host = privileged or (not on_device and (interventions or watch is not None))
        there = None if on_host else cast(StaysOnDevice, env).on_device(state, device)
    world, state, home = (env, state, CPU) if there is None else (there, there.state, device)
    live = torch.ones(len(episodes), dtype=torch.bool, device=home)
    halt, scores, upload = _Halting(halting, live, training), _Scores(live), _Upload(device)
    unpolled: deque[Any] = deque(maxlen=POLL_EVERY)
    narrows = narrow and on_cpu and isinstance(env, Ragged) and env.ragged
    narrowed = agent.narrowed if narrows and isinstance(agent, Narrows) else None
    site: Callable[..., Any] = untouched
    modules: dict[str, nn.Module] = {}

    for microstep in count():
        # The agent observes and decides.
        observation = world.observe(state)
        if interventions or watch is not None:
            moment = Moment(microstep, episodes, live, state, observation.present)
        if interventions:
            if microstep == 0:
                modules = check_sites(interventions, offered_sites(observation, agent.sites), agent)
            site = Passage(interventions, coverage, moment)
            observation = _shown(observation, site)
        observation = observation if home == device else upload(observation)
        context = context_at(episodes, microstep, device, site, explore=explore)
        with hooked(modules, site) if modules else nullcontext():
            decision = agent.act(state if privileged else observation, memory, context)

        # The environment steps. If it is on the host and the agent is not, the host waits here and nowhere else.
        heard = decision if home == device else move(detach(replace(decision, memory=None, policy=None)), CPU)
        halted = halt(heard)
        # A strategy that times out ends the episode on the agent's behalf, with whatever it has committed by now.
        action = heard.action
        stop: Tensor | None = halted.is_done
        if interventions:
            action = site(Site.PROPOSAL, replace(action, stop=stop))
            stop = action.stop
        action = replace(action, stop=stop, commit=action.commit & live[:, None])
        transition = world.step(state, action)
        if watch is not None:
            watch(Microstep(moment, observation, decision, action, transition))

        # Episodes that have ended are scored, and may leave the batch.
        state, memory = transition.state, decision.memory if carry is None else carry(decision.memory)
        scores.add(live, transition.reward, heard.flops)
        ended = _ended(live, action, transition)
        if there is not None:
            scores.close(ended, {"truncated": ~transition.terminated})
            live = live & ~ended
            unpolled.append(state)
            if (microstep + 1) % POLL_EVERY == 0 and not live.any():
                break
        elif ended.any():
            scores.close(ended, {**env.metrics(state), "truncated": ~transition.terminated})
            live = live & ~ended
            if not live.any():
                break
            if narrowed is not None and live.sum() <= _NARROW_AT * len(live):
                rows = live.nonzero()[:, 0]
                state, episodes, memory = take(state, rows), take(episodes, rows), narrowed(memory, rows)
                live = live[rows]
                scores.narrow(rows)
                halt.narrow(rows)
    if must_apply:
        coverage.check()
    if there is not None:
        return _brought_home(env, there, unpolled, microstep + 1, scores.by_episode(), coverage)
    return Trajectory(scores.by_episode(), state, coverage)


def sites_of(env: Env, agent: Agent | PrivilegedAgent, *, inner: bool = False) -> tuple[str, ...]:
    """The sites between the contracts when this agent plays this environment; with `inner`, its submodules too."""
    offered = offered_sites(env.observe(env.reset(Episodes.range(1))), agent.sites)
    return tuple(dict.fromkeys((*offered, *(inner_sites(agent) if inner else ()))))


def device_of(agent: object) -> torch.device:
    """Where its weights are; with none, the CPU."""
    return next((weight.device for weight in agent.parameters()), CPU) if isinstance(agent, nn.Module) else CPU


def context_at(
    episodes: Episodes,
    microstep: int,
    device: torch.device,
    site: Callable[[str, Any], Any] = untouched,
    *,
    explore: bool,
) -> Context:
    """The `Context` of a microstep. A trainer that replays a microstep gets the same draws from it."""
    return Context(microstep, partial(_uniform, episodes, microstep, device), site, explore)


def _built_in(strategy: Strategy) -> bool:
    """Whether it is known to work on any device."""
    if isinstance(strategy, AnyPolicy | MinEvalMaxTotalSteps):
        children = strategy.policies if isinstance(strategy, AnyPolicy) else [strategy.wrapped]
        if not all(map(_built_in, children)):
            return False
    return type(strategy).__module__ == MontyIsDone.__module__


def _brought_home(
    env: Env, there: OnDevice, states: deque[Any], microsteps: int, figures: dict[str, Tensor], coverage: Coverage
) -> Trajectory:
    """From the last `states` of so many microsteps on the device, of which some may have come after the end."""
    figures = move(figures, CPU)
    state, reward = there.finish(states[int(figures["microsteps"].max()) - microsteps - 1])
    metrics = {name: figure.double() for name, figure in env.metrics(state).items()}
    return Trajectory(metrics | figures | {"utility": figures["utility"] + reward}, state, coverage)


def _ended(live: Bool[Tensor, " batch"], action: Action, transition: Transition) -> Bool[Tensor, " batch"]:
    over = transition.terminated | transition.truncated
    return live & (over if action.stop is None else over | action.stop)


def _shown(observation: Observation, site: Callable[[str, Any], Any]) -> Observation:
    if observation.verdicts is not None:
        observation = replace(observation, verdicts=site(Site.VERDICT, observation.verdicts))
    if observation.returns is not None:
        observation = replace(observation, returns=site(Site.EVENT, observation.returns))
    return cast(Observation, site(Site.OBSERVATION, observation))


class _Scores:
    """Each row's running figures. Those of episodes that leave the batch are set aside, in their first order."""

    def __init__(self, live: Bool[Tensor, " batch"]) -> None:
        self.batch, self.places = len(live), torch.arange(len(live))
        self.totals = {name: torch.zeros_like(live, dtype=torch.double) for name in ("utility", "microsteps", "flops")}
        self.final: dict[str, Tensor] = {}
        self.aside: dict[str, Tensor] = {}

    def add(self, live: Bool[Tensor, " batch"], reward: Tensor, flops: Tensor | None) -> None:
        self.totals["utility"] += reward.where(live, 0)  # An ended row's may be NaN, which a product would keep.
        self.totals["microsteps"] += live
        if flops is not None:
            self.totals["flops"] += flops * live

    def close(self, ended: Bool[Tensor, " batch"], figures: Mapping[str, Tensor]) -> None:
        for name, figure in figures.items():
            self.final[name] = torch.where(ended, figure.double(), self.final.get(name, torch.nan))

    def narrow(self, rows: Int64[Tensor, " kept"]) -> None:
        self.aside, self.places = self.by_episode(), self.places[rows]
        self.totals, self.final = ({name: x[rows] for name, x in part.items()} for part in (self.totals, self.final))

    def by_episode(self) -> dict[str, Tensor]:
        figures = self.final | self.totals
        if len(self.places) == self.batch:
            return figures
        unset = torch.full((self.batch,), torch.nan, dtype=torch.double)
        return {name: self.aside.get(name, unset).index_copy(0, self.places, x) for name, x in figures.items()}


class _Upload:
    """Brings observations to the agent. The keys and the graph go once, if the environment shows the same objects."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.last: tuple[Observation, Observation] | None = None

    def __call__(self, observation: Observation) -> Observation:
        there = {}
        if self.last is not None:
            shown, moved = self.last
            lasting = ("keys", "graph", "edge_features")
            there = {n: getattr(moved, n) for n in lasting if getattr(shown, n) is getattr(observation, n)}
        self.last = observation, move(replace(observation, **there), self.device)
        return self.last[1]


def _uniform(episodes: Episodes, microstep: int, device: torch.device, stream: str, shape: tuple[int, ...]) -> Tensor:
    draws = episodes.uniform(f"agent/{stream}", microstep, shape)
    return draws if device == CPU else move(draws, device)


class _Halting:
    """Keeps the counters that a strategy reads. They include the microstep that is being decided."""

    def __init__(self, strategy: Strategy, live: Bool[Tensor, " batch"], training: bool) -> None:
        zeros = torch.zeros_like(live, dtype=torch.long)
        self.strategy = strategy
        self.counter = Counter(step=zeros, matching_steps=zeros, exploring_steps=zeros, training=training)
        self.exploring: Bool[Tensor, " batch"] = zeros.bool()

    def narrow(self, rows: Int64[Tensor, " kept"]) -> None:
        old, self.exploring = self.counter, self.exploring[rows]
        self.counter = Counter(old.step[rows], old.matching_steps[rows], old.exploring_steps[rows], old.training)

    def __call__(self, decision: Decision) -> Result:
        counter, exploring = self.counter, self.exploring
        self.counter = counter = Counter(
            step=counter.step + 1,
            matching_steps=counter.matching_steps + ~exploring,
            exploring_steps=counter.exploring_steps + exploring,
            training=counter.training,
        )
        conclusions = (
            counter.step.new_zeros(len(exploring), 0) if decision.conclusions is None else decision.conclusions
        )
        concluded = conclusions != Conclusion.NONE
        view = ModelView(
            is_done=concluded.all(1) & concluded.any(1),
            is_exploring=exploring,
            matching_steps=counter.matching_steps,
            conclusions=conclusions,
            belief_change=decision.belief_change,
            expected_gain=decision.expected_gain,
        )
        result = self.strategy(view, counter)
        self.exploring = exploring | result.start_exploring
        return result
