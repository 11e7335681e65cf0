"""The governor's generative model and settings, as plain data that a user can replace."""

import os
from dataclasses import asdict, dataclass

import numpy as np
import yaml

from tensegra.documents import read_yaml
from tensegra.errors import InputError, check_format
from tensegra.governor.names import CUES, POLICIES, REGIMES, Regime, member_of
from tensegra.inference import GenerativeModel
from tensegra.inference.arrays import as_tensor, check_finite
from tensegra.options import real_number, whole_number
from tensegra.runs.registry import configure

FORMAT = 1
MAX_FILE_BYTES = 2**16
Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]

# A typical observation is 40 times as likely in its regime as in another. DECISION shares its chance between two.
_A = (
    (0.84, 0.021, 0.021, 0.021, 0.021, 0.021),
    (0.021, 0.84, 0.021, 0.021, 0.021, 0.021),
    (0.021, 0.021, 0.021, 0.84, 0.021, 0.021),
    (0.021, 0.021, 0.84, 0.021, 0.021, 0.021),
    (0.021, 0.021, 0.021, 0.021, 0.84, 0.021),
    (0.0105, 0.0105, 0.0105, 0.0105, 0.0105, 0.42),
    (0.0105, 0.0105, 0.0105, 0.0105, 0.0105, 0.42),
    (0.055, 0.055, 0.055, 0.055, 0.055, 0.055),
)
# Under any policy a regime tends to last, and any other may follow. Each policy also steers towards its own regimes.
_STAY, _ANY = 0.32, 0.08
_STEER = ((0.2, 0, 0, 0), (0, 0.1, 0, 0), (0, 0.1, 0, 0), (0, 0, 0.2, 0), (0, 0, 0, 0.1), (0, 0, 0, 0.1))
_B = tuple(
    tuple(tuple(round(_STAY * (to == origin) + _ANY + pull, 6) for pull in pulls) for origin in range(len(_STEER)))
    for to, pulls in enumerate(_STEER)
)
# Each regime has a policy that suits it best, one or two that a goal can make worth while, and some that do harm.
_R = (
    (2.0, 1.3, 0.0, -2.0),
    (0.9, 2.4, 1.2, -2.0),
    (0.9, 2.4, 1.2, -2.0),
    (0.9, -1.0, 2.0, -2.0),
    (0.7, 1.3, 0.8, 1.5),
    (1.0, 1.3, 0.0, 1.5),
)
_RANGES = {
    **dict.fromkeys(("mixing", "discount", "rate"), (0, 1)),
    **dict.fromkeys(("precision", "beta", "drift_weight", "loop_penalty", "preference_limit"), (0, 1000)),
    "concentration": (1, 10**9),
    "forgetting": (0, 1),
}


@dataclass(frozen=True)
class GovernorConfig:
    """The arrays are those of `GenerativeModel`, over the observations, regimes and policies in their listed order."""

    A: Matrix = _A
    B: tuple[Matrix, ...] = _B
    C: Vector = (0.0, 0.2, -0.5, 0.2, 0.5, 0.2, 0.5, 0.0)
    D: Vector = (1 / 6,) * 6
    R: Matrix = _R
    costs: Matrix = ((0.2, 0.8, 0.6, 0.2), (0.2, 0.6, 0.6, 0.4), (0.0, 0.4, 0.1, 0.1))
    """Each policy's charge in tokens, in latency and in risk."""
    cost_weights: Vector = (0.2, 0.1, 0.5)
    goal: str = "VERIFICATION"
    drift_weight: float = 8.0
    loop_penalty: float = 5.0
    mixing: float = 0.25
    horizon: int = 2
    discount: float = 0.9
    precision: float = 2.0
    beta: float = 1.0
    rate: float = 0.05
    forgetting: float = 0.998
    concentration: float = 200.0
    """The counts behind each column of A and B. Outcomes add at most rate / (1 − forgetting) to them."""
    preference_limit: float = 0.5
    """How far outcomes can move an entry of C."""
    history: int = 8

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            real_number(name, getattr(self, name), least, most)
        whole_number("horizon", self.horizon, 1, 4)
        whole_number("history", self.history, 1, 1024)
        object.__setattr__(self, "goal", member_of(Regime, "goal", self.goal).value)
        cues, regimes, policies = len(CUES), len(REGIMES), len(POLICIES)
        shapes = {"A": [cues, regimes], "B": [regimes, regimes, policies], "C": [cues], "D": [regimes]}
        shapes |= {"R": [regimes, policies], "costs": [3, policies], "cost_weights": [3]}
        for name, shape in shapes.items():
            array = as_tensor(name, getattr(self, name))
            if list(array.shape) != shape:
                raise InputError(f"{name} has shape {list(array.shape)}, expected {shape}")
            check_finite(name, array)
        if not self.model().A[0][:-1].sum(0).all():
            raise InputError("in A, each regime must give some observation other than unknown")

    def model(self) -> GenerativeModel:
        """Before any learning, and with no goal or cost."""
        A, B, C, D, R = (np.array(array, float) for array in (self.A, self.B, self.C, self.D, self.R))
        return GenerativeModel(A, B, C, D, R=R)

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str]) -> "GovernorConfig":
        """What the file leaves out keeps its default. An unknown setting is refused."""
        document = read_yaml(path, MAX_FILE_BYTES) or {}
        if not isinstance(document, dict):
            raise InputError(f"{path} must map settings to their values")
        settings = {key.upper() if len(key) == 1 else key: value for key, value in document.items()}
        check_format(path, settings.pop("format", 1), FORMAT)
        return configure(cls, settings, str(path))

    def to_yaml(self) -> str:
        """Every setting, as `from_yaml` reads it."""
        settings = {
            name: as_tensor(name, value).tolist() if np.ndim(value) else value for name, value in asdict(self).items()
        }
        return yaml.safe_dump({"format": FORMAT, **settings}, sort_keys=False, default_flow_style=None, width=120)
