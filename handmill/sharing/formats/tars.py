"""Numbered tar shards for each split, in WebDataset's convention: a sample's files share one stem.

The standard library writes them, since importing `webdataset` imports torch.
"""

import io
import math
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from handmill.sharing.job import Job
from handmill.sharing.shards import file_stem
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord

SHARD_SAMPLES = 1000
# Samples are dealt to this many shards in turn, so that a reader's shuffle buffer sees more sources.
_OPEN_SHARDS = 8


class Shards:
    """Those of one split, in the subfolder `name`, which will get `samples` samples."""

    def __init__(self, out: Folder, name: str, samples: int, files: ExitStack) -> None:
        self.samples, self._count = samples, math.ceil(samples / SHARD_SAMPLES)
        self._out, self._name, self._files = out, name, files
        self._added, self._open = 0, list[tarfile.TarFile]()

    @property
    def pattern(self) -> str:
        """All of them, in brace notation."""
        return f"{self._name}/{{000000..{self._count - 1:06d}}}.tar"

    def add(self, sample_id: str, files: Mapping[str, bytes]) -> None:
        """`files` are by extension."""
        group, place = divmod(self._added, _OPEN_SHARDS * SHARD_SAMPLES)
        if not place:
            self._files.close()
            self._open = list(map(self._start, range(self._count)[group * _OPEN_SHARDS :][:_OPEN_SHARDS]))
        for extension, content in files.items():
            member = tarfile.TarInfo(f"{file_stem(sample_id)}.{extension}")
            member.size = len(content)
            self._open[place % len(self._open)].addfile(member, io.BytesIO(content))
        self._added += 1

    def _start(self, number: int) -> tarfile.TarFile:
        stream = self._files.enter_context(self._out.writing(f"{self._name}/{number:06d}.tar", durable=False))
        return self._files.enter_context(tarfile.open(fileobj=stream, mode="w"))


@contextmanager
def split_shards(job: Job, pattern: str) -> Iterator[dict[str | None, Shards]]:
    """By split, for those that have samples. `pattern` makes a split's name that of its folder."""
    with ExitStack() as stack:
        yield {
            split: Shards(job.out, pattern.format(split), samples, stack.enter_context(ExitStack()))
            for split, samples in _counts(job.sources).items()
        }


def _counts(sources: Iterable[SourceRecord]) -> Counter[str | None]:
    counts = Counter[str | None]()
    for source in sources:
        counts[source.split] += source.kept
    return +counts
