"""How far a run has come, counted in frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from handmill.storage.ledger import SourceRecord


@dataclass(eq=False)
class Meter:
    """One job's counts. A worker on another machine counts on its own copy, unseen until it is done."""

    sources: int = 0
    frames_planned: int = 0
    frames: int = 0


@dataclass
class Progress:
    sources_to_do: int = 0
    sources_done: int = 0
    hands: int = 0
    running: set[Meter] = field(default_factory=set)
    _frames_done: int = 0

    @property
    def frames(self) -> int:
        return self._frames_done + sum(meter.frames for meter in self.running)

    @property
    def frames_expected(self) -> int:
        """A source that has not been opened yet is taken to be as long as the others."""
        opened = self.sources_done + sum(meter.sources for meter in self.running)
        planned = self._frames_done + sum(meter.frames_planned for meter in self.running)
        return planned * self.sources_to_do // max(opened, 1)

    @property
    def line(self) -> str:
        frames = f"{self.frames:,} of about {self.frames_expected:,} frames"
        return f"Looked at {frames}. {self.sources_done:,} of {self.sources_to_do:,} sources are done."

    def finish(self, meter: Meter, sources: int, records: Sequence[SourceRecord]) -> None:
        self.running.discard(meter)
        self.sources_done += sources
        self._frames_done += sum(record.frames for record in records)
        self.hands += sum(record.found for record in records)
