"""A pointer network that writes the whole equation in prefix form, and sees no dry run and no return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence

from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.problems import DerivationEnv
from tensegra.rollout import Action, Context, Contract, Decision, Episodes, Observation, Spec
from tensegra.training import Setup
from tensegra.workspace import NEVER

_LONGEST = 11
"""Tokens in an equation of five operations."""


@dataclass(frozen=True)
class WriterConfig:
    """The options of `EquationWriter`. All but `width` are those of its `PretrainedPerception`."""

    width: int = 160
    model: str = "FacebookAI/roberta-base"
    layer: int | None = 8
    reader: int = 1
    dropout: float = 0.05


class EquationWriter(nn.Module):
    """A GRU with attention over the nodes. Each token is an operation or a node. The executor then gets the steps."""

    sites = ()

    def __init__(self, spec: Spec, config: WriterConfig | None = None) -> None:
        from tensegra.pretrained import PerceptionConfig, PretrainedPerception

        super().__init__()
        self.spec, self.config = spec, (config := config or WriterConfig())
        width, reads = config.width, {name: value for name, value in vars(config).items() if name != "width"}
        self.perception = PretrainedPerception(spec, width, PerceptionConfig(**reads, mask_spans=True))
        self.among = nn.TransformerEncoderLayer(width, 4, 2 * width, config.dropout, batch_first=True, norm_first=True)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(config.dropout)
        self.operations = nn.Parameter(torch.randn(len(spec.operations) // 2, width))
        self.look, self.cell = nn.Linear(width, width), nn.GRUCell(2 * width, width)
        self.query = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width))

    @property
    def contract(self) -> Contract:
        return Contract(("the first observation's text and token features",), (), self.perception.priors)

    def write(
        self, observation: Observation, taught: Int64[Tensor, "batch token"] | None = None
    ) -> Float[Tensor, "batch token choice"]:
        """Logits over the operations and then the nodes. Each token follows the `taught` ones, or else its own."""
        assert observation.available is not None
        present, asker = observation.present, observation.available.any(-1)
        rows = self.norm(self.among(self.perception(observation), src_key_padding_mask=~present))
        choices = torch.cat([self.operations.expand(len(rows), -1, -1), rows], 1)
        barred = pad(~present | asker, (len(self.operations), 0))
        state = last = (rows * asker[..., None]).sum(1)
        found, scale, episode = list[Tensor](), rows.shape[-1] ** -0.5, torch.arange(len(rows))
        for at in range(_LONGEST if taught is None else taught.shape[1]):
            weights = (rows @ self.look(state)[..., None] * scale).masked_fill(~present[..., None], NEVER).softmax(1)
            seen = (weights * rows).sum(1)
            state = self.cell(self.dropout(torch.cat([last, seen], -1)), state)
            logits = (choices @ self.query(self.dropout(torch.cat([state, seen], -1)))[..., None])[..., 0] * scale
            leaf = torch.arange(choices.shape[1], device=rows.device) >= len(self.operations)
            found.append(logits.masked_fill(barred | (leaf & (at == 0)), NEVER))
            last = choices[episode, found[-1].argmax(1) if taught is None else taught[:, at].clamp(min=0)]
        return torch.stack(found, 1)

    def act(self, observation: Observation, memory: Tensor | None, context: Context) -> Decision:
        """Write at the first microstep, and then hand over one step of what was written at each."""
        if memory is None:
            written = zip(self.write(observation).argmax(-1).tolist(), observation.present.sum(1).tolist(), strict=True)
            plans = [torch.tensor(self._steps(iter(tokens), nodes)) for tokens, nodes in written]
            memory = pad_sequence(plans, batch_first=True).to(observation.present.device)
        assert observation.available is not None
        step = memory[:, min(context.microstep, memory.shape[1] - 1), None].expand(*observation.present.shape, 3)
        return Decision(Action(step[..., 0], step[..., 1:], observation.available.any(-1)), memory)

    def _steps(self, tokens: Iterator[int], nodes: int) -> list[list[int]]:
        """An operation and its operands for each step. What an unfinished equation lacks is -1, which is refused."""
        count, steps = len(self.operations), list[list[int]]()

        def node() -> int:
            if (token := next(tokens, None)) is None or token >= count:
                return -1 if token is None else token - count
            steps.append([token, node(), node()])
            return nodes + len(steps) - 1

        node()
        steps[-1][0] += count
        return steps


@dataclass(frozen=True)
class Equations:
    """Teacher forcing on the oracle's derivation, written in prefix form."""

    def check_setup(self, setup: Setup) -> None:
        if not (isinstance(setup.env, DerivationEnv) and isinstance(setup.agent, EquationWriter)):
            raise InputError("algorithm=equations trains agent=equation_writer, in env=words")

    def supervision(self, env: DerivationEnv) -> tuple[str, ...]:
        return ("each example's equation, token by token",)

    def update(
        self,
        env: DerivationEnv,
        agent: EquationWriter,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        state = first = env.reset(episodes)
        for _ in range(env.max_steps):
            if (action := env.labels(state).action()).commit.any():
                state = env.step(state, action).state
        equations = [torch.tensor(_prefix(one, len(env.functions)), dtype=torch.long) for one in state.positions]
        observation, taught = move((env.observe(first), pad_sequence(equations, True, -1)), agent.operations.device)
        loss = cross_entropy(agent.write(observation, taught).mT, taught, ignore_index=-1, reduction="sum")
        descend(loss := loss / len(episodes))
        return {"loss/equation": float(loss.detach())}


def _prefix(position: Any, operations: int) -> list[int]:
    """The tokens of a finished position's equation, or [-1]."""
    given = len(position.example.values)

    def tokens(node: int) -> list[int]:
        if node < given:
            return [operations + node]
        move = position.moves[node - given]
        return [move.operation, *tokens(move.left), *tokens(move.right)]

    return [-1] if position.answer is None else tokens(given + len(position.moves) - 1)
