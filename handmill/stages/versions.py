"""The versions of handmill's own stages. This loads none of them, so that `status` is quick."""

from collections.abc import Iterator

from handmill.detection.catalogue import BUILTIN
from handmill.storage.ledger import Batch

# Raise one when the same settings come to give other rows. Stored rows stay until a user asks to upgrade.
DETECT = 2
FIT = 2
FILTER = 1
MOTION = 1


def outdated_stages(batch: Batch) -> Iterator[str]:
    """The names of those that could now do better on the batch."""
    if batch.origin != "collect":
        return
    if batch.detected_with and batch.detector:
        newest = BUILTIN.version if batch.detector.name == BUILTIN.name else 0
        if batch.detected_with.version < DETECT or batch.detector.version < newest:
            yield "detect"
    for stage in filter(None, [*batch.stages, batch.filtered_with, batch.followed_with]):
        if stage.version < {"fit": FIT, "filter": FILTER, "motion": MOTION}.get(stage.name, 0):
            yield stage.name
