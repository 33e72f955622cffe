"""What every solver returns."""

from dataclasses import dataclass
from enum import Enum
from typing import Any


class Stop(Enum):
    """Why a solver stopped. The first three are claims of success, for a check to judge."""

    SOLVED = "a direct method has run"
    SETTLED = "its own forecast leaves less than tol to gain"
    VALIDATED = "the loss on held-out rows has stopped falling"
    CALLBACK = "the user's callback asked it to"
    OUT_OF_STEPS = "max_iter is spent"
    NOISY = "max_iter is spent, on mini-batches whose rate never fell"
    STALLED = "it is too slow on this problem, or its Hessian is singular"
    STUCK = "the line search found no lower cost"
    NO_OPTIMUM = "the cost keeps falling, ever more slowly"

    @property
    def claims_success(self) -> bool:
        return self in (Stop.SOLVED, Stop.SETTLED, Stop.VALIDATED)


@dataclass
class Result:
    """The point reached, why the solver stopped there, and the route as `method_` spells it."""

    x: Any
    stop: Stop
    route: str
