"""A problem's episodes on an accelerator: the twin of `ProblemEnv.observe`, `step` and `follow`, for tensor operations.

No shape here depends on a value, so the host never waits. Each node has one *rival* for each of its edges, or one if
it has none. A dry run calls every rival, and a tournament among each node's finds the best.
"""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import CPU, batched, move
from tensegra.errors import InputError
from tensegra.problems.moves import OWN, RIVAL, WAIT, Choice, Moves, Timing
from tensegra.problems.observation import CONTENT, RETURN_WIDTH
from tensegra.problems.offers import LEADING, Offers
from tensegra.problems.state import ProblemState, scored
from tensegra.rollout import Action, Labels, Observation, Returns, Transition
from tensegra.rollout.rules import REST
from tensegra.symbolic import Verdict
from tensegra.symbolic.graph_store import NOBODY, SEVERAL, Sort, classify, ranges
from tensegra.symbolic.on_device import TensorOperations, Values, truths

Nodes = Int64[Tensor, " node"]
Flags = Bool[Tensor, " node"]


@batched
class DeviceState:
    """What changes of a `ProblemState`, and as it is named there. Nodes are flat: `episode * nodes + node`."""

    values: Values
    computed: Flags
    parent: Nodes
    verdicts: Nodes
    arrived: Flags
    move: Nodes
    pointed: Nodes
    shows: Bool[Tensor, "node timing"]
    rank: Float[Tensor, " node"]
    clock: Int64[Tensor, " batch"]
    commits: Int64[Tensor, " batch"]
    rejected: Int64[Tensor, " batch"]
    unknown: Bool[Tensor, ""]
    """Some action has named a move that the problem does not have."""


@batched
class _Rivals:
    """In order of their node, and then of their neighbour, since among equal results the first neighbour's wins."""

    node: Int64[Tensor, " rival"]
    edge: Int64[Tensor, " rival"]
    """Flat, like the nodes."""
    relation: Int64[Tensor, " rival"]
    """-1 for that of a node with no edges."""
    first: Nodes
    rounds: Int64[Tensor, "round rival"]
    """The rival that is 1, 2, 4... places on; or itself, past its node's last."""


class ProblemOnDevice:
    """Plays on from `start`, a state in which nothing has been done, and `shown`, its observation.

    It raises `NeedsHost` where `TensorOperations` does. Scoring is left to the host, in `finish`.
    """

    def __init__(
        self,
        moves: Moves,
        start: ProblemState,
        shown: Observation,
        device: torch.device,
        *,
        commit_price: float,
        max_steps: int | None,
    ) -> None:
        store, edges = start.store, start.store.edges
        self._start, self._price, self._shape = start, commit_price, store.present.shape
        self._slots = slots = store.present.size
        self._operations = TensorOperations(moves.functions, np.concatenate([store.value, edges.value, [None]], None))
        self._points, self._features = bool((moves.choice == Choice.CHOSEN).any()), len(moves.symbols)
        offsets = np.arange(len(edges.source))[:, None]
        arity = np.array([0 if index < 0 else moves.functions[index].arity for index in moves.function])
        tables = {
            **{
                name: vars(moves)[name]
                for name in ("function", "choice", "ranges_over", "relation", "place", "on_edge")
            },
            "takes": np.arange(moves.place.shape[1]) < arity[:, None],
            "present": store.present.ravel(),
            "budget": np.full_like(store.room, max_steps) if max_steps else store.room,
            "first": (edges.first + offsets[..., None] * edges.source.shape[1]).reshape(slots, -1),
            "count": edges.count.reshape(slots, -1),
            "target": (edges.target + offsets * self._shape[1]).ravel(),
            "content": CONTENT,
        }
        given, offers = self._operations.given, start.offers
        columns = store.computed, store.parent, start.verdicts, start.arrived, *vars(offers).values()
        state = DeviceState(
            Values(given.layout[:slots], given.digits[:slots]),
            *(torch.from_numpy(column).flatten(0, 1) for column in columns),
            *map(torch.from_numpy, (start.clock, start.commits, start.rejected, np.array(False))),
        )
        fixed = {name: torch.from_numpy(table) for name, table in tables.items()} | {"sort": self._operations.sorts}
        on_edges = Values(given.layout[slots:], given.digits[slots:])  # The last is empty, for an absent operand.
        self._tables, self._on_edges, self._rivals, self._shown, self.state = move(
            (fixed, on_edges, _rivals(start), shown, state), device
        )

    def observe(self, state: DeviceState) -> Observation:
        sort = self._sort(state.values)
        content = self._tables["content"][sort, truths(state.values, sort)]
        changing = torch.cat([content * (~state.computed & ~state.arrived)[:, None], state.shows.to(content)], 1)
        features = self._shown.features.clone()
        features[..., self._features : self._features + RETURN_WIDTH + len(Timing)] = self._rows(changing)
        returns = Returns(self._rows(state.arrived), self._rows(content * state.arrived[:, None]))
        return replace(self._shown, features=features, verdicts=self._rows(state.verdicts), returns=returns)

    def step(self, state: DeviceState, action: Action) -> Transition:
        tables, present = self._tables, self._tables["present"]
        named = action.operation.flatten() * present
        moves = named.clamp(0, len(tables["function"]) - 1)
        pointed = state.pointed
        if self._points:
            pointed = action.operands[..., 0].flatten().where(tables["choice"][moves] == int(Choice.CHOSEN), -1)
        result, verdicts, parent = self._dry_run(state.values, moves, pointed)
        proposed = action.commit.flatten() & (tables["function"][moves] >= 0)
        done = proposed & (result.layout > 0)
        values, computed = result.where(done, state.values), state.computed | done
        commits, proposals = self._rows(done).sum(1), self._rows(proposed).sum(1)
        after = DeviceState(
            values,
            computed,
            parent.where(done, state.parent),
            verdicts * proposed,
            done,
            moves,
            pointed,
            *self._offers(values, computed, moves, pointed),
            clock=state.clock + 1,
            commits=state.commits + commits,
            rejected=state.rejected + proposals - commits,
            unknown=state.unknown | (named != moves).any(),
        )
        idle = (commits == 0) & self._rows((moves == state.move) & (pointed == state.pointed) | ~present).all(1)
        late = after.clock >= tables["budget"]
        return Transition(after, (-self._price * proposals.double()).float(), idle, late & ~idle)

    def finish(self, state: DeviceState) -> tuple[ProblemState, Float[Tensor, " batch"]]:
        """The state on the host, once every episode has ended; and the reward for being right."""
        state, start, store = move(state, CPU), self._start, self._start.store
        if state.unknown:
            raise InputError(f"an action's operation must be one of this problem's {len(self._tables['choice'])} moves")
        computed, parent, verdicts, arrived, *offers = (
            self._rows(column).numpy()
            for column in (
                *(state.computed, state.parent, state.verdicts, state.arrived),
                *(state.move, state.pointed, state.shows, state.rank),
            )
        )
        value = np.where(computed, self._operations.objects(state.values).reshape(self._shape), store.value)
        after = replace(
            start,
            store=replace(store, value=value, kind=classify(value), computed=computed, parent=parent),
            offers=Offers(*offers),
            verdicts=verdicts,
            arrived=arrived,
            clock=state.clock.numpy(),
            commits=state.commits.numpy(),
            rejected=state.rejected.numpy(),
        )
        after = scored(after, np.ones(len(value), dtype=bool))
        return after, torch.from_numpy(after.accuracy == 1).float()

    def kind(self, state: DeviceState) -> Int64[Tensor, "batch node 2"]:
        sort = self._sort(state.values)
        return self._rows(torch.stack([sort, truths(state.values, sort)], 1))

    def follow(self, state: DeviceState, move: Tensor, timing: Tensor, due: Tensor) -> Labels:
        move = move.where(move >= 0, WAIT if self._price else REST).where(due, REST)
        come = self._rows(state.shows).gather(2, timing[..., None])[..., 0]
        return Labels(move, move.new_full((*move.shape, int(self._points)), -1), come & (move > WAIT))

    def _dry_run(self, values: Values, moves: Nodes, pointed: Nodes) -> tuple[Values, Nodes, Nodes]:
        """What each node's move gives, which is empty if it does not succeed; its verdict; and its parent."""
        tables, rivals, slots, nodes = self._tables, self._rivals, self._slots, self._shape[1]
        node, own_move = rivals.node, moves[rivals.node]
        choice, over = tables["choice"][own_move], tables["ranges_over"][own_move]
        competes = (rivals.relation == over) | ((over == tables["count"].shape[1] - 1) & (rivals.relation >= 0))
        competes &= (choice != int(Choice.CHOSEN)) | (tables["target"][rivals.edge] % nodes == pointed[node])
        competes |= choice == int(Choice.NONE)

        place, along = tables["place"][own_move], (node[:, None], tables["relation"][own_move])
        exists = place < tables["count"][along]
        edge = rivals.edge[:, None].where((place < 0) | ~exists, tables["first"][along] + place)
        neighbour = tables["target"][edge]
        slot = (slots + edge).where(tables["on_edge"][own_move], neighbour.where(place != OWN, node[:, None]))
        store = Values(*map(torch.cat, zip(vars(values).values(), vars(self._on_edges).values(), strict=True)))
        slot = slot.where(exists & ((place != RIVAL) | competes[:, None]), len(store.layout) - 1)
        missing = ((store.layout[slot] == 0) & tables["takes"][own_move]).any(1)
        results = self._operations.apply(tables["function"][own_move], [store[column] for column in slot.unbind(1)])

        best = self._best(results, 1 - 2 * (choice == int(Choice.GREATEST)))
        result = results[best]
        # With no result, the verdict is that of the rival that was listed first.
        last = 2 * len(tables["target"]) + 1
        listed = (2 * rivals.edge + missing).where(competes, last)
        refused = torch.full_like(moves, last).scatter_reduce(0, node, listed, "amin") % 2 * (result.layout == 0)
        verdicts = int(Verdict.ADMITTED) + refused * (Verdict.MISSING_OPERAND - Verdict.ADMITTED)
        read = (neighbour % nodes).where(place != OWN, NOBODY)[best]
        parent = read.amax(1)
        return result, verdicts, parent.masked_fill(((read >= 0) & (read != parent[:, None])).any(1), SEVERAL)

    def _best(self, results: Values, sign: Int64[Tensor, " rival"]) -> Nodes:
        """Each node's rival with the least `sign * result`. Numbers and lists have no order, so of both, the first."""
        rivals = self._rivals
        if self._operations.has_lists:
            sort = self._sort(results)
            lists = sort == int(Sort.OTHER)
            mixed = self._any(lists) & self._any(~lists & (results.layout > 0))
            sign = sign * ~mixed[rivals.node]
        best = torch.arange(len(rivals.node), device=sign.device)
        for others in rivals.rounds:
            held, rival = results[best], results[best[others]]
            wins = (rival.layout > 0) & ((held.layout == 0) | (rival.compared(held) * sign < 0))
            best = best[others].where(wins, best)
        return best[rivals.first]

    def _offers(self, values: Values, computed: Flags, moves: Nodes, pointed: Nodes) -> tuple[Tensor, Tensor]:
        """`Offers.shows` and `Offers.rank`."""
        tables, rivals = self._tables, self._rivals
        offered, choice, empty = self._dry_run(values, moves, pointed)[0], tables["choice"][moves], values.layout == 0
        sign = (choice == int(Choice.LEAST)).long() - (choice == int(Choice.GREATEST)).long()
        is_list, sound = self._sort(offered) == int(Sort.OTHER), offered.layout > 0
        ordered, order = ~empty & (is_list == (self._sort(values) == int(Sort.OTHER))), offered.compared(values)
        done = computed | (~empty & (tables["count"][:, -1] == 0))
        settled = ~computed & ~self._any(~done[tables["target"][rivals.edge]] & (rivals.relation >= 0))
        alone = [~computed, empty, settled, empty | (ordered & (order * sign == -1)), ~ordered | (order != 0)]
        shows = [timing & sound for timing in alone]
        rank = (sign * offered.digits[:, :2].sum(1).clamp(-1e300, 1e300)).where(sound & ~is_list & (sign != 0), np.inf)
        for among in LEADING.values():
            least, first = self._rows(rank.where(shows[among], np.inf)).min(1, keepdim=True)
            shows.append(((first == torch.arange(self._shape[1], device=first.device)) & least.isfinite()).flatten())
        return torch.stack(shows, 1), rank

    def _any(self, flags: Bool[Tensor, " rival"]) -> Flags:
        return torch.zeros_like(self._rivals.first).index_add_(0, self._rivals.node, flags.long()) > 0

    def _sort(self, values: Values) -> Int64[Tensor, " slot"]:
        return self._tables["sort"][values.layout]

    def _rows(self, column: Tensor) -> Tensor:
        """From flat nodes to `[batch, node, ...]`."""
        rows: Tensor = column.unflatten(0, self._shape)
        return rows


def _rivals(state: ProblemState) -> _Rivals:
    edges = state.store.edges
    first = edges.first[..., -1] + np.arange(len(edges.source))[:, None] * edges.source.shape[1]
    degree = edges.count[..., -1].ravel()
    count = np.maximum(degree, 1)
    node, edge = ranges(first.ravel() * (degree > 0), count)
    edge = edge[np.lexsort((edges.target.ravel()[edge], node))]
    own, ends = np.arange(len(node)), count.cumsum()
    onward = own + 2 ** np.arange(int(count.max() - 1).bit_length())[:, None]
    relation = np.where(degree[node] > 0, edges.relation.ravel()[edge], -1)
    return _Rivals(
        *map(torch.from_numpy, (node, edge, relation, ends - count, np.where(onward < ends[node], onward, own)))
    )
