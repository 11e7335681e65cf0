"""An environment with a graph and operations of its own: compute a chain of greatest divisors and least multiples."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from tensegra import InputError
from tensegra.attention import RuntimeGraph
from tensegra.batches import batched
from tensegra.rollout import Action, Episodes, Labels, Observation, Spec, Transition
from tensegra.symbolic import Executor, Operation, Status, Store, Type

WHOLE = Type("whole", int)
OPERATIONS = (Operation("gcd", (WHOLE, WHOLE), WHOLE, math.gcd), Operation("lcm", (WHOLE, WHOLE), WHOLE, math.lcm))
NUMBERS = 3
"""The first nodes hold numbers. Each later one applies an operation to the node before it and to one before that."""


@dataclass(frozen=True)
class EuclidConfig:
    nodes: int = 7

    def __post_init__(self) -> None:
        if self.nodes <= NUMBERS:
            raise InputError(f"nodes must be more than {NUMBERS}, got {self.nodes}")


@batched
class EuclidState:
    operation: Tensor  # [batch, node]; -1 on a number
    operands: Tensor  # [batch, node, 2]; the same
    keys: Tensor
    answer: Tensor
    store: Store
    verdicts: Tensor


class EuclidEnv:
    """Each node is one token, one candidate, one entity of the graph and one slot of the store."""

    spec = Spec(
        features=len(OPERATIONS) + 2,
        operations=tuple(operation.name for operation in OPERATIONS),
        arities=tuple(len(operation.inputs) for operation in OPERATIONS),
        relations=("first", "second"),
        key_width=16,
        gated=True,
    )

    def __init__(self, config: EuclidConfig) -> None:
        self.config, self.executor = config, Executor(OPERATIONS)

    def reset(self, episodes: Episodes) -> EuclidState:
        nodes = self.config.nodes
        before = (torch.arange(nodes) - 1).expand(len(episodes), -1)
        operands = torch.stack([before, (episodes.uniform("second", shape=(nodes,)) * before).long()], 2)
        operation = (episodes.uniform("operation", shape=(nodes,)) * len(OPERATIONS)).long()
        operation[:, :NUMBERS] = operands[:, :NUMBERS] = -1
        keys = normalize(episodes.uniform("keys", shape=(nodes, self.spec.key_width)) - 0.5, dim=2)

        values = (1 + 60 * episodes.uniform("numbers", shape=(NUMBERS,))).long().tolist()
        numbers = {(row, node): value for row, given in enumerate(values) for node, value in enumerate(given)}
        store = self.executor.define(self.executor.new_store(len(episodes), nodes), numbers)
        for known, names, pairs in zip(values, operation.tolist(), operands.tolist(), strict=True):
            for name, (first, second) in zip(names[NUMBERS:], pairs[NUMBERS:], strict=True):
                known.append(OPERATIONS[name].function(known[first], known[second]))
        answer = torch.tensor([known[-1] for known in values])
        return EuclidState(operation, operands, keys, answer, store, verdicts=torch.zeros_like(operation))

    def observe(self, state: EuclidState) -> Observation:
        done = state.store.status() == Status.AVAILABLE
        features = torch.cat([one_hot(state.operation + 1, len(OPERATIONS) + 1), done[..., None]], 2).float()
        # [batch, relation, source, target]. An edge means that its source reads its target.
        reads = state.operands.transpose(1, 2)[..., None] == torch.arange(self.config.nodes)
        graph = RuntimeGraph.from_dense(reads.float(), state.keys, relation_names=self.spec.relations)
        return Observation(features, torch.ones_like(done), keys=state.keys, graph=graph, verdicts=state.verdicts)

    def step(self, state: EuclidState, action: Action) -> Transition:
        store, verdicts = self.executor.commit(state.store, action)
        state = replace(state, store=store, verdicts=verdicts)
        answered = store.status()[:, -1] == Status.AVAILABLE
        late = ~answered & (store.clock >= 2 * self.config.nodes)
        return Transition(state, self.metrics(state)["success"].float(), terminated=answered, truncated=late)

    def metrics(self, state: EuclidState) -> dict[str, Tensor]:
        right = [state.store.value(row, -1) == answer for row, answer in enumerate(state.answer.tolist())]
        return {"success": torch.tensor(right)}

    def labels(self, state: EuclidState) -> Labels:
        """`entity` teaches the workspace agent to bind its tokens. Without it, that agent would not learn to."""
        done = state.store.status() == Status.AVAILABLE
        operands_done = done.gather(1, state.operands.clamp(min=0).flatten(1)).view_as(state.operands).all(2)
        entity = torch.arange(self.config.nodes).expand_as(done)
        return Labels(state.operation, state.operands, ready=operands_done & ~done, entity=entity)
