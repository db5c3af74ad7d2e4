"""What happened in a round."""

import enum


class Status(enum.IntEnum):
    """The code in a state's `status` field."""

    OK = 0
    NONFINITE = 1
    EMPTY_SET = 2
    INVALID_PARAMETER = 3
    SMOOTHNESS_TOO_SMALL = 4

    @property
    def cause(self) -> str:
        """The code in words, with what to do about it."""
        return _CAUSES[self]


_CAUSES = {
    Status.OK: "nothing went wrong",
    Status.NONFINITE: (
        "a value or gradient of the loss was NaN or infinite, so the round was skipped; "
        "look at that round's data"
    ),
    Status.EMPTY_SET: "no point satisfies g, so the round was skipped; look at its bounds",
    Status.INVALID_PARAMETER: (
        "a traced parameter of the tracker or of g is out of range; "
        "pass the same values outside jit and vmap to see which"
    ),
    Status.SMOOTHNESS_TOO_SMALL: (
        "two gradients differ by more than `smoothness` allows; raise it, or use Adaptive"
    ),
}
