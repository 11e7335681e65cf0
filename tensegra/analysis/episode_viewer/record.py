"""Recording one episode as the loop plays it: a frame for each microstep, in the plain data that the viewer reads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.attention import EdgeAttention
from tensegra.attention.graph import live_edges
from tensegra.errors import InputError
from tensegra.rollout import Action, Caption, Captioned, Env, Intervention, Microstep, Moment, Observation, Oracle, Site
from tensegra.rollout.audit import Subject
from tensegra.rollout.captions import proposal_text
from tensegra.rollout.review import judge
from tensegra.symbolic import Verdict
from tensegra.taps import inner_sites
from tensegra.workspace import Policy

MAX_CANDIDATES, MAX_EDGES, MAX_MICROSTEPS = 300, 3_000, 1_000
_MOST_BARS, _FAINTEST = 32, 0.02
_MOST_ATTENTION = 20_000
"""Weights in one episode. Past this, only those of the candidates that propose are kept."""
_IDLE = ("wait", "rest")
"""Among several candidates, an operation with such a name is as good as no proposal."""
_MOST_OPTIONS = 12
_VERDICTS = {verdict.value: verdict.name.lower().replace("_", " ") for verdict in Verdict}

Edge = tuple[int, int, str]
"""The candidate that reads, the one that is read, and their relation."""


class Recorder:
    """Records one episode as frames. Pass it as the `watch` of a rollout whose batch is that episode alone."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.env = subject, subject.env
        self.frames: list[dict[str, Any]] = []
        self._scene = _Scene()
        self._attention: dict[tuple[int, int], float] = {}
        self._bars: dict[str, list[tuple[str, float | None]]] = {}
        self._shown: dict[int, tuple[str, str]] = {}
        self._last: Any = None

    def reading(self, interventions: Mapping[str, Intervention]) -> dict[str, Intervention]:
        """These interventions, and after them a reader at each of the agent's own sites and edge attention patterns."""
        agent = self.subject.agent
        layers = [name for name, layer in inner_sites(agent).items() if isinstance(layer, EdgeAttention)]
        readers: dict[str, Callable[[Any], None]] = {f"{name}.pattern": self._read_pattern for name in layers}
        readers |= {site: partial(self._read_site, site) for site in agent.sites if site not in set(Site)}

        def read(site: str, value: Any, moment: Moment) -> Any:
            readers[site](value := interventions[site](value, moment) if site in interventions else value)
            return value

        return {**interventions, **{site: partial(read, site) for site in readers}}

    def __call__(self, step: Microstep) -> None:
        check_length(len(self.frames) + 1)
        state, self._last = step.moment.state, step.transition.state
        captions = self._look(state)
        names = [node["name"] for node in self._scene.nodes]
        self.frames.append(
            {
                "values": self._changes(captions),
                "returns": _returns(self.env, step),
                "attention": [[*pair, round(weight, 2)] for pair, weight in self._attention.items()],
                "decisions": decisions(self.env, step, names),
                "bars": self._bars | options(self.env, step),
                "reward": float(f"{float(step.transition.reward):.4g}"),
                "stop": bool(step.action.stop),
            }
        )
        self._attention, self._bars = {}, {}

    def finish(self) -> dict[str, Any]:
        """The recording of an episode that is over. A last frame shows the state that it left."""
        end = {"values": self._changes(self._look(self._last)), "returns": [], "attention": [], "decisions": []}
        judged = {"oracle": isinstance(self.env, Oracle), "first_error": first_error(self.frames)}
        if sum(len(frame["attention"]) for frame in self.frames) > _MOST_ATTENTION:
            for frame in self.frames:
                acting = {one["candidate"] for one in frame["decisions"]}
                frame["attention"] = [entry for entry in frame["attention"] if entry[0] in acting]
        return self._scene.drawn() | judged | {"frames": [*self.frames, end | {"bars": {}}]}

    def _look(self, state: Any) -> Mapping[int, Caption]:
        """The captions of the next frame's state, which joins the scene. Only a bound graph can change."""
        observation = self.env.observe(state) if self.env.spec.bound or not self.frames else None
        if observation is not None and (count := observation.present.shape[1]) > MAX_CANDIDATES:
            raise InputError(f"it has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}")
        captions = self.env.captions(state, self.subject.episodes) if isinstance(self.env, Captioned) else {}
        if observation is not None:
            self._scene.add(len(self.frames), observation.present[0], _edges(self.env, state, observation), captions)
        return captions

    def _changes(self, captions: Mapping[int, Caption]) -> list[list[Any]]:
        before, self._shown = self._shown, {token: (one.value, one.flaw) for token, one in captions.items()}
        return [[token, *texts] for token, texts in self._shown.items() if texts != before.get(token, ("", ""))]

    def _read_pattern(self, pattern: Float[Tensor, "1 row head key"]) -> None:
        """A pair's strongest head, in the microstep's last pass."""
        strongest = pattern[0].amax(1)
        seen = strongest >= _FAINTEST
        self._attention = dict(zip(map(tuple, seen.nonzero().tolist()), strongest[seen].tolist(), strict=True))

    def _read_site(self, site: str, value: Any) -> None:
        """A short vector, such as a belief, is shown as bars."""
        if isinstance(value, Tensor) and value.dim() == 2 and value.shape[1] <= _MOST_BARS:
            operations = self.env.spec.operations
            by_operation = site == "expected_free_energy" and value.shape[1] == len(operations)
            figures = [float(f"{figure:.3g}") if figure.isfinite() else None for figure in value[0].double()]
            labels = operations if by_operation else map(str, range(len(figures)))
            self._bars[site.replace("_", " ")] = list(zip(labels, figures, strict=True))


def check_length(microsteps: float) -> None:
    """Refuse an episode that is too long for the viewer."""
    if microsteps > MAX_MICROSTEPS:
        raise InputError(f"it has more than {MAX_MICROSTEPS:,} microsteps")


class _Scene:
    """Every candidate and edge that an episode ever has, and the frames at which any of them comes or goes."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, str]] = []
        self._listed: dict[int, None] = {}
        self._edges: dict[Edge, list[int]] = {}
        """The frames at which each appears, disappears, appears again, and so on."""
        self._absent: dict[int, list[int]] = {}
        """Likewise for a candidate's absence."""

    def add(self, frame: int, present: Tensor, edges: Sequence[Edge], captions: Mapping[int, Caption]) -> None:
        for token in range(len(self.nodes), len(present)):
            caption = captions.get(token, Caption(f"candidate {token}"))
            self.nodes.append({"name": caption.name, "definition": caption.definition})
            self._absent[token] = [0] if frame else []
        self._listed |= dict.fromkeys(captions or present.nonzero()[:, 0].tolist())
        self._edges |= {edge: [] for edge in edges if edge not in self._edges}
        if len(self._edges) > MAX_EDGES:
            raise InputError(f"it has {len(self._edges):,} edges, and the limit is {MAX_EDGES:,}")
        _flip(self._edges, set(edges), frame)
        if frame:  # A candidate that is absent from a graph that is fixed may still act later.
            _flip(self._absent, set((~present).nonzero()[:, 0].tolist()), frame)

    def drawn(self) -> dict[str, Any]:
        """Under `hidden`, by its place in `nodes` or `edges`, the frames at which a thing is hidden or shown again."""
        edges = {place: flips[1:] if flips[0] == 0 else [0, *flips] for place, flips in enumerate(self._edges.values())}
        hidden = {
            kind: {place: flips for place, flips in things.items() if flips}
            for kind, things in (("nodes", self._absent), ("edges", edges))
        }
        drawn = {"nodes": self.nodes, "listed": list(self._listed), "edges": list(map(list, self._edges))}
        return drawn | {"hidden": hidden}


def _flip(flips: Mapping[Any, list[int]], now: Collection[Any], frame: int) -> None:
    for thing, frames in flips.items():
        if len(frames) % 2 != (thing in now):
            frames.append(frame)


def _edges(env: Env, state: Any, observation: Observation) -> list[Edge]:
    """The true graph, between candidates."""
    present, graph = observation.present[0], observation.graph
    if graph is None:
        return []
    entity = env.labels(state).entity if isinstance(env, Oracle) and not env.spec.bound else None
    if entity is None and observation.keys is not None:  # With no labels, a token is the entity of the nearest key.
        entity = torch.cdist(observation.keys, graph.keys).argmin(2)
    bound = torch.arange(len(present)) if entity is None else entity[0]
    token = {of: candidate for candidate, of in enumerate(bound.tolist()) if present[candidate]}
    _, relation, source, target, _ = (column.tolist() for column in live_edges(graph))
    return [
        (token[reader], token[read], graph.relation_names[kind])
        for kind, reader, read in zip(relation, source, target, strict=True)
        if reader in token and read in token
    ]


def _returns(env: Env, step: Microstep) -> list[list[Any]]:
    """Each candidate with a return, and whether an intervention came between the executor and the agent."""
    shown, sent = step.observation.returns, env.observe(step.moment.state).returns
    if shown is None or sent is None:
        return []
    altered = (shown.content[0] != sent.content[0]).any(1) | ~sent.arrived[0]
    return [
        [token, "dropped" if not shown.arrived[0, token] else "altered" if altered[token] else ""]
        for token in (shown.arrived | sent.arrived)[0].nonzero()[:, 0].tolist()
    ]


def decisions(env: Env, step: Microstep, names: Sequence[str]) -> list[dict[str, Any]]:
    """One microstep's proposals in words, for each candidate that acted or should have, as `locate` judges them."""
    action, state, policy = step.action, step.moment.state, step.decision.policy
    present, verdicts = step.observation.present[0], env.observe(step.transition.state).verdicts
    wrong = omitted = torch.zeros_like(present)
    if isinstance(env, Oracle):
        review = judge(env, state, action)
        wrong, omitted, taught = review.wrong[0], review.omitted[0], env.labels(state).action()
    found = []
    for token in (present & (action.commit[0] | wrong | omitted)).nonzero()[:, 0].tolist():
        entry: dict[str, Any] = {"candidate": token, "proposal": _words(env, action, token, names)}
        if wrong[token] or omitted[token]:
            entry |= {"error": "wrong" if wrong[token] else "omitted", "oracle": _words(env, taught, token, names)}
            if review.stops is not None and review.stops[0, token]:  # Whether to stop is part of this decision.
                for side, stop in (("proposal", action.stop), ("oracle", taught.stop)):
                    entry[side] = ", then ".join(filter(None, [entry[side], "stop" * bool(stop)]))
        elif not entry["proposal"]:
            continue
        if verdicts is not None and action.commit[0, token]:
            entry["verdict"] = _VERDICTS.get(int(verdicts[0, token]), str(int(verdicts[0, token])))
        if isinstance(policy, Policy) and env.spec.gated:
            entry["readiness"] = round(float(policy.gate.marginal()[0, token].nan_to_num()), 2)
        found.append(entry)
    return found


def options(env: Env, step: Microstep) -> dict[str, list[tuple[str, float | None]]]:
    """In a flat action space, the policy's probability for each of its likeliest operations."""
    policy = step.decision.policy
    if not isinstance(policy, Policy) or policy.operation.shape[1] != 1:
        return {}
    chances = policy.operation[0, 0].softmax(0).nan_to_num()
    likeliest = sorted(chances.topk(min(len(chances), _MOST_OPTIONS)).indices.tolist())
    return {
        "policy": [(env.spec.operations[operation], round(float(chances[operation]), 3)) for operation in likeliest]
    }


def first_error(frames: Sequence[dict[str, Any]]) -> int | None:
    """The first microstep with a wrong decision, or with an omission that lasts to the end. Any other is a delay."""
    errors = [{(one["candidate"], one.get("error")) for one in frame["decisions"]} for frame in frames]
    first = next((now for now, found in enumerate(errors) if any(kind == "wrong" for _, kind in found)), None)
    lasting = {error for error in errors[-1] if error[1] == "omitted"}
    for now in reversed(range(len(frames))):
        if not (lasting := lasting & errors[now]):
            break
        first = now if first is None else min(first, now)
    return first


def _words(env: Env, action: Action, token: int, names: Sequence[str]) -> str:
    """Such as `add(n1, 4)`. Empty if the candidate does nothing."""
    text = proposal_text(action, 0, token, env.spec.operations, lambda n: names[n] if n < len(names) else f"slot {n}")
    return text if action.commit[0, token] and (text not in _IDLE or len(names) == 1) else ""
