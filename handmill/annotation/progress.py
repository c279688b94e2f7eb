"""How long stages report on their work."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Progress = Callable[[str, float], None]  # a stage, and the share of it that is done
T = TypeVar("T")


def silent(stage: str, share: float) -> None:
    """A `Progress` that shows nothing."""


def reported(items: Sequence[T], stage: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress(stage, done / len(items))
        yield item
