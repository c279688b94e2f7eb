"""A run's artifacts in the Prefect UI."""

import base64
import time
from typing import Any

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from handmill.collection.summary import Summary
from handmill.storage.dataset import CONTACT_SHEET, Dataset

_MOST_ROWS = 1000
_UPDATE_EVERY_S = 2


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


def show_summary(summary: Summary, dataset: Dataset) -> None:
    """Titles and links go only into tables, whose cells are text; descriptions are Markdown."""
    sources = sorted(summary.sources, key=lambda source: source.state == "done")
    rows: list[dict[str, Any]] = [
        {"source": "", "state": "unusable", "cause": line} for line in summary.problems
    ]
    rows += [
        {"source": source.title or source.uri}
        | source.model_dump(include={"frames", "found", "kept", "state"})
        | {"dropped": ", ".join(f"{count} {reason}" for reason, count in source.dropped.items())}
        | {"cause": source.cause or "", "id": source.id}
        for source in sources[:_MOST_ROWS]
    ]
    more = f" The first {_MOST_ROWS:,} are listed." if len(sources) > _MOST_ROWS else ""
    create_table_artifact(rows[:_MOST_ROWS], key="sources", description=summary.headline + more)
    funnel = {"found": summary.found, **summary.dropped, "kept": summary.kept}
    steps = [{"hands": name, "count": count} for name, count in funnel.items()]
    create_table_artifact(steps, key="drops", description="Hands found, dropped by reason, and kept.")
    if dataset.folder.exists(CONTACT_SHEET):
        show_picture("contact-sheet", "Meshes over their frames.", dataset.folder.read(CONTACT_SHEET))
