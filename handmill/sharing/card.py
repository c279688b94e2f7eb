"""The dataset card: a README.md that tells people, and Hugging Face's loader, what the dataset holds."""

import hashlib
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args
from urllib.parse import quote

from handmill.collection.summary import Summary, counted, printable, settings_text
from handmill.local_paths import without_keys
from handmill.storage.dataset import Dataset, Info
from handmill.storage.layout import SHARDS
from handmill.storage.ledger import Batch, SourceRecord, Split

CARD = "README.md"
_MOST_SOURCES, _MOST_LICENCES, _MOST_CHANGES, _MOST_CHARACTERS = 200, 30, 30, 120
_SEAL = "\n<!-- handmill rewrites this card for as long as nobody edits it. {} -->\n"
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~${}@]|:(?=\S)|(?<=www)\.")

_USE = """Each row in `samples/` is one hand: its crop, 21 joints, 778 vertices, MANO-convention parameters \
and camera. `faces.npy` holds the mesh's triangles.

```python
from datasets import load_dataset

train = load_dataset("path/to/this/folder", "train", split="train")
```"""
_RESTORE = """This copy holds labels and no picture. Each row in `samples/` is one hand: 21 joints, 778 \
vertices, MANO-convention parameters and camera. `faces.npy` holds the mesh's triangles. This command \
downloads the videos, checks every labelled frame against its fingerprint, and cuts the crops:

```sh
handmill restore path/to/this/folder --out dataset
```

Add `--videos FOLDER` for the sources that are files and not links."""
_MOTION = """`sequences/` holds {} of both hands of one person in one shot, a frame a row. \
`handmill export path/to/this/folder --format npz --out OUT` writes each as a NumPy file."""
_LABELLED_BY = {
    "collect": "fitted automatically to a detector's keypoints",
    "restore": "restored from published labels",
    "annotate": "made semi-automatically from depth frames",
    "predict": "predicted by a network",
}

log = logging.getLogger(__name__)


def write_card(dataset: Dataset) -> None:
    """Write or renew the card. A README that the user wrote or edited is left as it is."""
    folder = dataset.folder
    if folder.exists(CARD) and not _is_untouched(folder.read(CARD)):
        log.info("%s/%s is your own, so it was not updated.", folder.uri, CARD)
        return
    folder.write(CARD, card(dataset.info, dataset.ledger.batches, has_images=True), durable=False)


def card(info: Info, batches: Sequence[Batch], has_images: bool) -> bytes:
    summary = Summary("", list(batches))
    kept = sorted(
        (source for source, _ in summary.collected.values() if source.kept or source.has_sequences),
        key=lambda each: -each.kept,
    )
    origins = sorted({_LABELLED_BY[batch.origin] for batch in batches if batch.found})
    blocks = [
        _front_matter(kept),
        "# 3D hand meshes",
        f"{summary.kept:,} hands from {counted(len(kept), 'source')}, made with handmill."
        + (f" The labels were {' or '.join(origins)}." if origins else ""),
        _USE if has_images else _RESTORE,
        *([_MOTION.format(counted(summary.sequences, "sequence"))] if summary.sequences else []),
        *_counts(summary, kept),
        *_terms(info, batches, kept),
        *_sources(summary, kept, "`handmill status`" if has_images else "`labels.json`"),
        *_settings(info, batches),
    ]
    return _sealed("\n\n".join(blocks).encode() + b"\n")


def _sealed(body: bytes) -> bytes:
    return body + _SEAL.format(hashlib.sha256(body).hexdigest()[:16]).encode()


def _is_untouched(content: bytes) -> bool:
    content = content.replace(b"\r\n", b"\n")
    return _sealed(content.rpartition(b"\n<!--")[0]) == content


def _front_matter(sources: Sequence[SourceRecord]) -> str:
    """Splits are a column and share shards, so each is a configuration that filters the rows."""

    def configuration(name: str, split: str, **more: object) -> str:
        files = [{"split": split, "path": f"{SHARDS}/*.parquet"}]
        return f"- {json.dumps({'config_name': name, 'data_files': files, **more})}"

    used = [split for split in get_args(Split) if any(each.kept and each.split == split for each in sources)]
    lines = [
        "license: other",
        "task_categories: [keypoint-detection, image-to-3d]",
        "tags: [hand-mesh, hand-pose, handmill]",
        "configs:",
        configuration("default", SHARDS),
        *(configuration(split, split, filters=[["split", "==", split]]) for split in used),
    ]
    return "\n".join(["---", *lines, "---"])


def _counts(summary: Summary, kept: Sequence[SourceRecord]) -> Iterator[str]:
    splits = ([source for source in kept if source.split == split] for split in get_args(Split))
    yield "## Counts"
    yield _table(
        ["split", "sources", "hands"],
        ((own[0].split, len(own), sum(source.kept for source in own)) for own in splits if own),
    )
    dropped = [(f"dropped: `{reason}`", count) for reason, count in summary.dropped.items()]
    funnel = [("frames looked at", summary.frames), ("hands found", summary.found), *dropped]
    yield _table(["stage", "count"], [*funnel, ("hands kept", summary.kept)])


def _terms(info: Info, batches: Sequence[Batch], sources: Sequence[SourceRecord]) -> Iterator[str]:
    tools = [(f"hand model: {info.model.name}", info.model.licence, info.model.sha256)]
    detectors = (batch.detector for batch in batches if batch.detector and batch.found)
    tools += dict.fromkeys(
        (f"detector: {each.name}", each.licence or "", each.sha256 or "") for each in detectors
    )
    yield "## Terms"
    yield _table(
        ["made with", "licence", "SHA-256"],
        (
            (_text(name), _text(licence or "not stated"), _text(sha256[:12]))
            for name, licence, sha256 in tools
        ),
    )
    if any(re.search("non-?commercial", licence, re.IGNORECASE) for _, licence, _ in tools):
        yield "**Non-commercial use only.** A model or detector above restricts what was made with it."
    if not all(licence for _, licence, _ in tools):
        yield "A detector above states no licence. Ask its maker what you may do with its output."
    yield (
        "Pictures belong to the owners of their sources, and may show people who can be recognised. Where no "
        "licence is stated, assume that pictures may not be passed on; a labels-only copy holds none. "
        "Creative Commons licences other than CC0 require credit to the uploader."
    )
    licences = Counter(source.licence or "not stated" for source in sources).most_common(_MOST_LICENCES)
    yield _table(["licence of the footage", "sources"], ((_text(name), count) for name, count in licences))


def _sources(summary: Summary, sources: Sequence[SourceRecord], full_list: str) -> Iterator[str]:
    rows = (
        (
            f"<{quote(each.uri, safe=':/?=&%#')}>" if each.kind == "link" else _text(each.uri),
            *map(_text, (each.title, each.uploader or "", each.licence or "not stated", each.split)),
            _text(settings_text(summary.settings_of(each))),
            each.kept,
        )
        for each in sources[:_MOST_SOURCES]
    )
    yield "## Sources"
    yield _table(["source", "title", "uploader", "licence", "split", "detected with", "hands"], rows)
    if len(sources) > _MOST_SOURCES:
        yield f"These are the largest {_MOST_SOURCES} of {len(sources):,}. {full_list} lists them all."


def _settings(info: Info, batches: Sequence[Batch]) -> Iterator[str]:
    """Thresholds may differ between batches, since each detector brings its own."""
    used: dict[str, dict[str, None]] = defaultdict(dict)
    for batch in (batch for batch in batches if batch.found):
        for stage in filter(None, [batch.detected_with, *batch.stages, batch.filtered_with]):
            settings = without_keys(stage.settings)
            for name, value in (settings.pop("thresholds", {}) | settings).items():
                if value is not None and name.isidentifier():
                    used[name][f"{value:g}" if isinstance(value, float) else str(value)] = None
    yield "## Settings"
    yield _table(
        ["setting", "values"], ((f"`{name}`", _text(", ".join(values))) for name, values in used.items())
    )
    if changes := info.changes[:_MOST_CHANGES]:
        yield "## The latest changes to earlier rows"
        rows = ((_text(each.source_id), _text(each.what), each.before, each.after) for each in changes)
        yield _table(["source", "change", "hands before", "hands after"], rows)
        if len(info.changes) > len(changes):
            yield f"These are the largest {len(changes)} of {len(info.changes):,}."


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _text(value: object) -> str:
    """Someone's text for a table cell. Character references stay text in every Markdown dialect."""
    text = printable(str(value))
    text = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
    return _MARKUP.sub(lambda markup: f"&#{ord(markup[0])};", text)
