"""The dynamics task's settings."""

from dataclasses import dataclass, fields
from enum import StrEnum

from tensegra.errors import InputError
from tensegra.options import check_ranges

HISTORY, KEY_WIDTH = 4, 16
MAX_NODES = 1024
_MAX_POOL = 2**26
_SIMULATED = ("nodes", "mechanisms", "trajectories")


class Mechanism(StrEnum):
    """The type of an edge: whether its weight is positive, negative or zero."""

    EXCITATORY = "excitatory"
    INHIBITORY = "inhibitory"
    INERT = "inert"


@dataclass(frozen=True)
class DynamicsConfig:
    """The settings of `DynamicsTask`: simulated systems, or with `edges` and `series` a user's own.

    Corruption changes only the graph shown.

    The `series` file has a column for each node and a row for each step. These columns are not nodes:

    - A clock: `time`, `timestamp`, `date`, `datetime`, `step`, or any column of dates. So are `t`, `year`, `quarter`,
      `month`, `week`, `day`, `hour`, `minute`, `seconds` and names such as `time (s)`, unless an edge names them.
    - Row numbers, as pandas writes them. They serve as the clock if there is no other.
    - `notes`, `comments`, `remarks` and `description`; and beside a clock, any column that holds only words.

    Any other column that counts in equal steps and is in no edge is refused, since it may be a clock. An edge of weight
    0 makes it a node. Each step of the clock must be within a quarter of the usual one, and weekends may be skipped. A
    series that runs newest first is reversed. With no clock, rows are one step apart and oldest first.

    The `edges` file has the columns `source` and `target`, where the source drives the target. It may also have a
    `type`, which names a relation; a `sign` (`+`, `-`, `1`, `-1`, `positive` or `negative`); and a `weight`, which is
    taken as a share of the largest. A type with edges of both signs is two relations.

    Both files are UTF-8, separated by commas, semicolons, tabs, bars or spaces, with a decimal point or comma. A
    missing value, a gap in time and an ambiguous number are refused with their line. The limits are 256 MiB a file,
    1,024 nodes and 32 relations, and each part needs 5 rows. Attention is dense, so above about 400 nodes lower
    `trainer.episodes`.
    """

    nodes: int = 12
    mechanisms: tuple[Mechanism, ...] = (Mechanism.EXCITATORY,)
    """Each edge has one of these, drawn uniformly. They are the graph's relations."""
    trajectories: int = 256
    """The size of the training set. A smaller set is the start of a larger one."""
    system: int | None = None
    """The seed of one graph and its corruption, for all splits and seeds. By default each trajectory has its own."""
    dropped: float = 0.0
    """The share of the edges that is not shown."""
    added: float = 0.0
    """False edges that are shown, as a share of the true ones."""
    permuted: bool = False
    """Show the graph with its nodes shuffled."""
    edges: str | None = None
    series: str | None = None
    shares: tuple[float, float] = (0.2, 0.2)
    """Of `series`: the shares of its rows for selection and, last in time, held out."""

    def __post_init__(self) -> None:
        most = max(1, _MAX_POOL // max(self.nodes, 12) ** 2)
        check_ranges(self, nodes=(2, MAX_NODES), dropped=(0, 1), added=(0, 100))
        if not 1 <= self.trajectories <= most:
            raise InputError(f"trajectories must be between 1 and {most:,} at this size, got {self.trajectories}")
        if not 0 < len(self.mechanisms) == len(set(self.mechanisms)):
            raise InputError(f"mechanisms must list one or more of {', '.join(Mechanism)}, each once")
        if not (min(self.shares) > 0 and sum(self.shares) < 1):
            raise InputError(f"shares must be positive and leave room for training, got {list(self.shares)}")
        if (self.edges is None) != (self.series is None):
            raise InputError("give both env.edges and env.series, or neither")
        unused, source = (("shares",), "a series from a file") if self.series is None else (_SIMULATED, "a simulation")
        for field in fields(self):
            if field.name in unused and getattr(self, field.name) != field.default:
                raise InputError(f"{field.name} applies only to {source}")
