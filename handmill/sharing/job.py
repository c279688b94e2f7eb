"""What a format is given: the rows of a dataset or of its labels-only copy, and where to write."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from handmill.collection.downloads import kept_videos
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.shards import Samples, samples_by_source
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.sequences import Sequence, list_sequences


@dataclass(frozen=True)
class Job:
    """A labels-only copy has no ledger, so read `batches`. `report` hears of each source's whole frames."""

    dataset: Dataset
    batches: list[Batch]
    out: Folder
    locator: FootageLocator
    report: Callable[[Report], None]

    @property
    def sources(self) -> list[SourceRecord]:
        return [source for batch in self.batches for source in batch.sources]

    @cached_property
    def kept_videos(self) -> dict[str, str]:
        return kept_videos(self.dataset.folder)

    def samples(self) -> Iterator[Samples]:
        return samples_by_source(self.dataset.folder, self.batches)

    def sequences(self) -> Iterator[Sequence]:
        return list_sequences(self.dataset.folder, self.batches)
