"""Filming one episode as the loop plays it: a frame for each microstep, in the plain data that the viewer reads."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tensegra.analysis.reports.decisions import decisions, first_error, options
from tensegra.attention import EdgeAttention, EdgePlan
from tensegra.attention.graph import live_edges
from tensegra.errors import InputError
from tensegra.rollout import Caption, Captioned, Env, Intervention, Microstep, Moment, Oracle, Site
from tensegra.runs.audit import Subject

MAX_CANDIDATES, MAX_EDGES, MAX_MICROSTEPS = 300, 3_000, 1_000
_MOST_BARS, _FAINTEST = 32, 0.02


class Camera:
    """A `watch` for one playing of a batch of one episode."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.env = subject, subject.env
        self.frames: list[dict[str, Any]] = []
        self._scene: dict[str, Any] = {}
        self._attention: dict[tuple[int, int], float] = {}
        self._bars: dict[str, list[tuple[str, float | None]]] = {}
        self._shown: dict[int, tuple[str, str]] = {}
        self._last: Any = None

    @contextmanager
    def attached(self) -> Iterator[dict[str, Intervention]]:
        """Listen to the agent's edge attention. Gives the interventions that read its own sites, and change nothing."""
        agent = self.subject.agent
        with ExitStack() as hooks:
            for layer in agent.modules() if isinstance(agent, nn.Module) else ():
                if isinstance(layer, EdgeAttention):
                    hooks.enter_context(layer.register_forward_pre_hook(self._on_attention, with_kwargs=True))
            yield {site: partial(self._read_site, site) for site in agent.sites if site not in set(Site)}

    def __call__(self, step: Microstep) -> None:
        check_length(len(self.frames) + 1)
        state, self._last = step.moment.state, step.transition.state
        captions = self._captions(state)
        if not self.frames:
            self._scene = _scene(self.env, step, captions)
        names = [node["name"] for node in self._scene["nodes"]]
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

    def film(self) -> dict[str, Any]:
        """Once the episode is over. A last frame shows the state that it left."""
        end = {"values": self._changes(self._captions(self._last)), "returns": [], "attention": [], "decisions": []}
        judged = {"oracle": isinstance(self.env, Oracle), "first_error": first_error(self.frames)}
        return self._scene | judged | {"frames": [*self.frames, end | {"bars": {}}]}

    def _captions(self, state: Any) -> Mapping[int, Caption]:
        return self.env.captions(state, self.subject.episodes) if isinstance(self.env, Captioned) else {}

    def _changes(self, captions: Mapping[int, Caption]) -> list[list[Any]]:
        before, self._shown = self._shown, {token: (one.value, one.flaw) for token, one in captions.items()}
        return [[token, *texts] for token, texts in self._shown.items() if texts != before.get(token, ("", ""))]

    def _on_attention(self, layer: EdgeAttention, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A pair's strongest head, in the microstep's last pass."""
        plan: EdgePlan = kwargs["plan"] if "plan" in kwargs else args[1]
        weights = layer.weights(*args, **kwargs).amax(1).tolist()
        pairs = zip(plan.edges.query.tolist(), plan.edges.key.tolist(), weights, strict=True)
        self._attention = {(query, key): weight for query, key, weight in pairs if weight >= _FAINTEST}

    def _read_site(self, site: str, value: Any, moment: Moment) -> Any:
        """A short vector, such as a belief, is shown as bars."""
        if isinstance(value, Tensor) and value.dim() == 2 and value.shape[1] <= _MOST_BARS:
            operations = self.env.spec.operations
            by_operation = site == "expected_free_energy" and value.shape[1] == len(operations)
            figures = [float(f"{figure:.3g}") if figure.isfinite() else None for figure in value[0].double()]
            labels = operations if by_operation else map(str, range(len(figures)))
            self._bars[site.replace("_", " ")] = list(zip(labels, figures, strict=True))
        return value


def check_length(microsteps: float) -> None:
    """Refuse an episode that is too long for the viewer."""
    if microsteps > MAX_MICROSTEPS:
        raise InputError(f"it has more than {MAX_MICROSTEPS:,} microsteps")


def _scene(env: Env, step: Microstep, captions: Mapping[int, Caption]) -> dict[str, Any]:
    """What is fixed for the episode: its candidates, and the true graph between them."""
    observation = env.observe(step.moment.state)
    present, graph, edges = observation.present[0], observation.graph, []
    if len(present) > MAX_CANDIDATES:
        raise InputError(f"it has {len(present):,} candidates, and the limit is {MAX_CANDIDATES:,}")
    if graph is not None:
        entity = env.labels(step.moment.state).entity if isinstance(env, Oracle) else None
        if entity is None and observation.keys is not None:  # With no labels, a token is the entity of the nearest key.
            entity = torch.cdist(observation.keys, graph.keys).argmin(2)
        bound = torch.arange(len(present)) if entity is None else entity[0]
        token = {of: candidate for candidate, of in enumerate(bound.tolist()) if present[candidate]}
        _, relation, source, target, _ = (column.tolist() for column in live_edges(graph))
        edges = [
            [token[reader], token[read], graph.relation_names[kind]]
            for kind, reader, read in zip(relation, source, target, strict=True)
            if reader in token and read in token
        ]
    if len(edges) > MAX_EDGES:
        raise InputError(f"it has {len(edges):,} edges, and the limit is {MAX_EDGES:,}")
    named = (captions.get(token, Caption(f"candidate {token}")) for token in range(len(present)))
    return {
        "nodes": [{"name": one.name, "definition": one.definition} for one in named],
        "listed": list(captions) or present.nonzero()[:, 0].tolist(),
        "edges": edges,
    }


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
