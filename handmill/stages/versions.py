"""The versions of handmill's own stages. This loads none of them, so that `status` is quick."""

from collections.abc import Iterator

from handmill.detection.catalogue import BUILTIN
from handmill.storage.ledger import Batch, Ledger, SourceRecord

# Raise one when the same settings come to give other rows. Stored rows stay until a user asks to upgrade.
DETECT = 2
FIT = 2
FILTER = 1
MOTION = 1


def outdated_sources(ledger: Ledger) -> dict[str, list[str]]:
    """The names of the stages that could now do better, by source."""
    outdated = {source.id: ["detect"] for source in ledger if was_matched_by_pictures_alone(source, ledger)}
    for batch in ledger.batches:
        if stages := list(_outdated_stages(batch)):
            outdated |= {source.id: stages for source in batch.sources if source.state == "done"}
    return outdated


def was_matched_by_pictures_alone(source: SourceRecord, ledger: Ledger) -> bool:
    """Format version 1, which has no `sha256`, took a video for a duplicate without comparing the hands."""
    original = ledger.get(source.duplicate_of or "")
    return original is not None and not source.sha256 and source.digest != original.digest


def _outdated_stages(batch: Batch) -> Iterator[str]:
    if batch.origin != "collect":
        return
    if batch.detected_with and batch.detector:
        newest = BUILTIN.version if batch.detector.name == BUILTIN.name else 0
        if batch.detected_with.version < DETECT or batch.detector.version < newest:
            yield "detect"
    for stage in filter(None, [*batch.stages, batch.filtered_with, batch.followed_with]):
        if stage.version < {"fit": FIT, "filter": FILTER, "motion": MOTION}.get(stage.name, 0):
            yield stage.name
