"""The program environment's settings."""

from dataclasses import dataclass, replace

from tensegra import InputError
from tensegra.rollout import Split

from .language import MAX_OPERATIONS
from .shapes import SHAPES


@dataclass(frozen=True)
class ProgramConfig:
    """Ranges are inclusive, and drawn uniformly."""

    operations: tuple[int, int] = (1, 16)
    """How many operations a program has, dead code included."""
    executed: int | None = None
    """In place of `operations`: every program executes exactly this many, and has dead code besides."""
    curriculum: int = 3200
    """Over this many first episodes of the training split, the largest size grows from 3 to that of `operations`.

    Unless this is 0, three training programs in four have the largest size, and two of those the shape `shared`.
    """
    shape: str = "any"
    conditional: bool = False
    """Only programs whose result turns on a computed condition."""
    distractors: float = 0.2
    """Tokens that stand for no node, as a share of the nodes."""
    key_noise: float = 0.0
    """The length of the noise on a token's unit key."""
    latency: tuple[int, int] = (1, 1)
    """How many microsteps an operation takes to return."""
    frames: int = 1
    """Over this many first microsteps, half of the literals hold a provisional, wrong value until theirs arrives."""
    delay: tuple[int, int] | None = None
    """Make the result a small integer, and ask for it from the workspace this many microsteps after its return."""
    commit_price: float = 0.001
    microstep_price: float = 0.0
    max_steps: int | None = None
    """In place of the budget of microsteps that grows with the program."""

    def __post_init__(self) -> None:
        if self.shape not in ("any", *SHAPES):
            raise InputError(f"unknown shape {self.shape!r}; choose any, {', '.join(SHAPES)}")
        if self.conditional and self.shape != "any" and not SHAPES[self.shape].lazy:
            raise InputError(f"no program of shape {self.shape!r} turns on a computed condition")
        if self.conditional and (self.executed or self.operations[1]) < 2:
            raise InputError("it takes two operations to turn on a computed condition")
        size = self.operations if self.executed is None else (self.executed, self.executed)
        for name, span, least, most in (
            ("operations" if self.executed is None else "executed", size, 1, MAX_OPERATIONS),
            ("latency", self.latency, 1, 1_000),
            ("delay", self.delay or (0, 0), 0, 10_000),
            ("frames", (self.frames,) * 2, 1, 10_000),
            ("max_steps", (1 if self.max_steps is None else self.max_steps,) * 2, 1, 10**9),
            ("curriculum", (self.curriculum,) * 2, 0, 10**12),
            ("distractors", (self.distractors,) * 2, 0, 10),
            ("key_noise", (self.key_noise,) * 2, 0, 100),
            ("commit_price", (self.commit_price,) * 2, 0, 100),
            ("microstep_price", (self.microstep_price,) * 2, 0, 100),
        ):
            low, high = span
            if not least <= low <= high <= most:
                got = low if span[0] is span[1] else f"[{low}, {high}], which must also be in order"
                raise InputError(f"{name} must be between {least:,} and {most:,}, got {got}")

    def at(self, split: Split, episode: int) -> "ProgramConfig":
        """The settings of one episode, under the curriculum."""
        if split is not Split.TRAIN or not self.curriculum:
            return self
        low, high = self.operations
        high = min(high, max(low, 3 + (high - 3) * episode // self.curriculum))
        # Agents fail on rare meetings of sharing and branching, which take room. A padded batch pays for it anyway.
        crowded, branching = episode % 4 > 0, episode % 2 > 0 and self.shape == "any"
        return replace(self, operations=(high if crowded else low, high), shape="shared" if branching else self.shape)
