"""What became of each source and of its hands."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handmill.filtering.thresholds import REASONS
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import SourceRecord


@dataclass(frozen=True)
class Summary:
    """`problems` are input lines that named no source. `seconds` are by stage, summed over workers.

    `run` is the folder of the network that was trained afterwards, if one was.
    """

    out: str
    sources: list[SourceRecord]
    problems: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    run: Path | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "Summary":
        return cls(
            dataset.folder.uri,
            list(dataset.ledger),
            seconds=_total(b.seconds for b in dataset.ledger.batches),
        )

    @property
    def frames(self) -> int:
        return sum(source.frames for source in self.sources)

    @property
    def found(self) -> int:
        return sum(source.found for source in self.sources)

    @property
    def dropped(self) -> dict[str, int]:
        counts = _total(source.dropped for source in self.sources)
        return {reason: counts[reason] for reason in REASONS if reason in counts}

    @property
    def kept(self) -> int:
        return sum(source.kept for source in self.sources)

    @property
    def failed(self) -> list[SourceRecord]:
        return [source for source in self.sources if source.state in ("failed", "postponed")]

    @property
    def ok(self) -> bool:
        """Whether all input was done."""
        return not self.failed and not self.problems

    @property
    def headline(self) -> str:
        states = Counter(source.state for source in self.sources)
        counts = [f"{count:,} {state}" for state, count in states.items()]
        counts += [f"{len(self.problems):,} unusable"] if self.problems else []
        return (
            f"Sources: {', '.join(counts) or 'none'}. "
            f"{self.frames:,} frames, {self.found:,} hands found, {self.kept:,} kept."
        )

    def as_json(self) -> dict[str, Any]:
        totals = {
            name: getattr(self, name) for name in ("out", "frames", "found", "dropped", "kept", "seconds")
        }
        hidden = {"fingerprint", "key"}
        return totals | {"sources": [source.model_dump(exclude=hidden) for source in self.sources]}


def _total(counts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)


def printable(text: str) -> str:
    """A title or path without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
