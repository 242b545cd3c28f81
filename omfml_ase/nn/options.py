"""What can be set in a network and in its training."""

import math
from dataclasses import dataclass

from omfml_ase.planning.goal import read_budget
from qc_gen.base.errors import InputError
from qc_gen.base.files import PathLike

REPRESENTATIONS = ("schnet", "soap", "angular-schnet")
POOLINGS = ("sum", "average", "max", "softmax", "coefficient", "wa", "owa")
_LIMITS = {"features": 1024, "interactions": 32, "epochs": 100_000, "batch_size": 10_000}


@dataclass(frozen=True)
class NetworkOptions:
    """The defaults are the paper's.

    Attributes
    ----------
    features
        The width of an atom's representation.
    epochs
        The most passes over the data. By default 200, or 100 for SOAP.
    alpha, beta
        The weights of the values' and of the fractions' squared errors in OWA's loss (Eq. 6).
    time_limit
        Wall time, in seconds or as in ``20m``, after which the best network so far is taken.
    checkpoint
        A file that holds the state of an unfinished training, and from which the same training resumes.
    """

    features: int = 128
    interactions: int = 6
    epochs: int | None = None
    batch_size: int = 50
    learning_rate: float = 1e-3
    alpha: float = 0.1
    beta: float = 1.0
    time_limit: float | str | None = None
    device: str = "cpu"
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (1 <= value <= limit and value == int(value)):
                raise InputError(f"The option {name} is {value}. Give a whole number from 1 to {limit:,}.")
        for name in ("learning_rate", "alpha", "beta"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"The option {name} is {getattr(self, name)}. Give a number above 0.")

        _ = self.seconds

    @property
    def seconds(self) -> float:
        """The time limit; infinite if there is none."""
        return math.inf if self.time_limit is None else read_budget(self.time_limit, "time limit", "wall")

    @property
    def recipe(self) -> dict[str, float]:
        """The options that say which network is wanted, rather than where and when it is trained."""
        names = (*_LIMITS, "learning_rate", "alpha", "beta")
        return {
            name: float(value) if name not in _LIMITS else int(value)
            for name in names
            if (value := getattr(self, name))
        }
