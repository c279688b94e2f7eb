"""What a solve decided about a frame."""

from enum import IntEnum


class Outcome(IntEnum):
    """Only a `LABELLED` frame is written. The numbers are stored in projects."""

    UNEXPLAINED = 0
    LABELLED = 1
    IMPOSSIBLE_MARKS = 2
    UNSEEN = 3

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Outcome.UNEXPLAINED: "No pose of this hand explains the depth.",
    Outcome.LABELLED: "The frame is labelled.",
    Outcome.IMPOSSIBLE_MARKS: "No pose of this hand meets the marks.",
    Outcome.UNSEEN: "Too little of the hand shows in the depth.",
}
