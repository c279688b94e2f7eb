"""A run's artifacts in the Prefect UI."""

import base64
import logging
import re
import time
from collections.abc import Callable
from typing import Any

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.states import Completed, Failed, State

from handmill.collection.progress import Progress
from handmill.collection.summary import Summary, settings_text
from handmill.storage.dataset import Dataset
from handmill.storage.layout import CONTACT_SHEET
from handmill.storage.ledger import SourceRecord
from handmill.tasks.task import IncompleteError, worded

_MOST_ROWS = 1000
_UPDATE_EVERY_S, _LOG_EVERY_S = 2, 10
log = logging.getLogger(__name__)


class ProgressArtifact:
    def __init__(self, key: str, description: str) -> None:
        self._id: Any = create_progress_artifact(0, key=key, description=description)
        self._shown, self._shown_at = 0, time.monotonic()

    def show(self, share: float) -> None:
        percent = int(100 * share)
        if percent != self._shown and (share == 1 or time.monotonic() - self._shown_at > _UPDATE_EVERY_S):
            update_progress_artifact(self._id, percent)
            self._shown, self._shown_at = percent, time.monotonic()


def show_picture(key: str, description: str, picture: bytes) -> None:
    """The picture travels inside the artifact, so the browser needs no access to the worker's files."""
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    markdown = f"![{key}](data:image/{kind};base64,{base64.b64encode(picture).decode()})"
    create_markdown_artifact(markdown, key=key, description=description)


class RunReporter:
    """Shows a collection's progress as an artifact, in the log, and to a `watcher` in this process."""

    def __init__(self, watcher: Callable[[Progress], None]) -> None:
        self._watcher, self._logged_at, self._share = watcher, time.monotonic(), 0.0
        self._artifact = ProgressArtifact("progress", "Frames looked at")

    def show(self, progress: Progress) -> None:
        self._watcher(progress)
        self._share = max(self._share, min(progress.frames / max(progress.frames_expected, 1), 0.99))
        self._artifact.show(self._share)
        if time.monotonic() - self._logged_at > _LOG_EVERY_S:
            log.info("%s", progress.line)
            self._logged_at = time.monotonic()

    def finish(self, summary: Summary, dataset: Dataset) -> None:
        """Titles and links go only into tables, whose cells are text; descriptions are Markdown."""
        self._artifact.show(1)
        sources = sorted(summary.sources, key=lambda source: source.state == "done")[:_MOST_ROWS]
        rows = [
            {"outcome": "unusable", "source": line, "state": "unusable", "cause": line}
            for line in summary.problems
        ]
        rows += [_row(summary, source) for source in sources]
        more = f" The first {_MOST_ROWS:,} are listed." if len(summary.sources) > _MOST_ROWS else ""
        create_table_artifact(rows[:_MOST_ROWS], key="sources", description=summary.headline + more)
        funnel = {"found": summary.found, **summary.dropped, "kept": summary.kept}
        steps = [{"hands": name, "count": count} for name, count in funnel.items()]
        create_table_artifact(steps, key="drops", description="The dataset's hands: found, dropped and kept.")
        if changes := [change.model_dump() for change in summary.changes[:_MOST_ROWS]]:
            create_table_artifact(changes, key="changes", description="Earlier sources, and their samples.")
        if dataset.folder.exists(CONTACT_SHEET):
            show_picture("contact-sheet", "Meshes over their frames.", dataset.folder.read(CONTACT_SHEET))


def _row(summary: Summary, source: SourceRecord) -> dict[str, Any]:
    """The table does not wrap its cells, so the gist of a cause comes first, and the whole of it last."""
    cause, settings = worded(source.cause or ""), settings_text(summary.settings_of(source))
    row = {"outcome": re.split(r" \(|[:;] ", cause)[0] or source.state, "source": source.uri}
    row |= source.model_dump(include={"frames", "found", "kept"})
    return row | {"settings": settings, "title": source.title, "state": source.state, "cause": cause}


def final_state(summary: Summary) -> State[Summary]:
    if summary.ok:
        return Completed(message=summary.headline, data=summary)
    return Failed(message=summary.headline, data=IncompleteError(summary))
