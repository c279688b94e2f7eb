"""What a dataset holds, and what became of the sources of a run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from handmill.filtering.thresholds import REASONS
from handmill.local_paths import without_keys
from handmill.media.spans import spans_text
from handmill.settings import Measuring, Settings, frame_rate
from handmill.storage.dataset import Change, Dataset
from handmill.storage.ledger import Batch, SourceRecord


@dataclass(frozen=True)
class Summary:
    """The counts are those of the whole dataset, whose ledger is `batches`. `sources` are the run's.

    `problems` are input lines that named no source, and `changes` what the run did to earlier sources.
    `run` is the folder of the network that was trained afterwards, if one was.
    """

    out: str
    batches: list[Batch] = field(repr=False)
    sources: list[SourceRecord] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    run: Path | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "Summary":
        return cls(dataset.folder.uri, dataset.ledger.batches, list(dataset.ledger))

    @cached_property
    def collected(self) -> dict[str, tuple[SourceRecord, Batch]]:
        """The dataset's sources that were detected, by id."""
        homes = ((source, batch) for batch in self.batches for source in batch.sources)
        return {source.id: (source, batch) for source, batch in homes if source.is_detected}

    @property
    def frames(self) -> int:
        return sum(source.frames for source, _ in self.collected.values())

    @property
    def found(self) -> int:
        return sum(source.found for source, _ in self.collected.values())

    @property
    def dropped(self) -> dict[str, int]:
        counts = _total(source.dropped for source, _ in self.collected.values())
        return {reason: counts[reason] for reason in REASONS if reason in counts}

    @property
    def kept(self) -> int:
        return sum(source.kept for source, _ in self.collected.values())

    @property
    def sequences(self) -> int:
        return sum(source.sequences for source, _ in self.collected.values() if source.has_sequences)

    @property
    def seconds(self) -> dict[str, float]:
        """By stage, summed over workers and runs."""
        return _total(batch.seconds for batch in self.batches)

    @property
    def failed(self) -> list[SourceRecord]:
        return [source for source in self.sources if source.state in ("failed", "postponed")]

    @property
    def ok(self) -> bool:
        """Whether all input was done."""
        return not self.failed and not self.problems

    @property
    def headline(self) -> str:
        counts = [
            f"{count:,} {state}" for state, count in Counter(each.state for each in self.sources).items()
        ]
        counts += [f"{len(self.problems):,} unusable"] if self.problems else []
        totals = f"{self.frames:,} frames, {self.found:,} hands found, {self.kept:,} kept"
        totals += f", {counted(self.sequences, 'sequence')}" if self.sequences else ""
        text = f"Sources: {', '.join(counts) or 'none'}. "
        text += f"The dataset has {counted(len(self.collected), 'source')}: {totals}."
        if not self.changes:
            return text
        before, after = sum(each.before for each in self.changes), sum(each.after for each in self.changes)
        changed = counted(len(self.changes), "earlier source")
        return f"{text} {changed} changed, from {before:,} samples to {after:,}."

    def settings_of(self, source: SourceRecord) -> dict[str, Any]:
        return source_settings(*self.collected[source.id]) if source.id in self.collected else {}

    def as_json(self) -> dict[str, Any]:
        totals = {
            name: getattr(self, name)
            for name in ("out", "frames", "found", "dropped", "kept", "sequences", "seconds")
        }
        hidden = {"fingerprint", "failure_key", "path_key", "modified_ns", "subtitles_key", "motion_key"}
        sources = [
            each.model_dump(exclude=hidden) | {"settings": self.settings_of(each)} for each in self.sources
        ]
        return totals | {"sources": sources}


def source_settings(source: SourceRecord, batch: Batch) -> dict[str, Any]:
    """Those that its hands were detected and measured with. A rate of None is every frame."""
    if not (settings := batch.detection):
        return {}
    if source.kind == "photo":
        settings = {name: value for name, value in settings.items() if name not in ("fps", "motion")}
    elif not settings.get("motion"):
        settings["fps"] = frame_rate(settings)
    return settings | source.model_dump(include={*Measuring.model_fields, "spans", "folder_fps"})


def settings_text(settings: Mapping[str, Any]) -> str:
    """Those that are not the defaults, as in "fps 10, detector openpose"."""
    fields = Settings.model_fields
    texts = [
        f"{name} {value:g}" if isinstance(value, float) else name if value is True else f"{name} {value}"
        for name, value in without_keys(settings).items()
        if name in fields and value != fields[name].default
    ]
    return ", ".join(filter(None, [*texts, spans_text(settings.get("spans", []))]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """A title or path without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def _total(counts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)
