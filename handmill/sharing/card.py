"""The dataset card: a README.md that tells people, and Hugging Face's loader, what the dataset holds."""

import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args
from urllib.parse import quote

from handmill.collection.summary import Summary, printable
from handmill.sharing.public import public_info, public_source
from handmill.storage.dataset import SHARDS, Dataset, Info
from handmill.storage.ledger import Batch, SourceRecord, Split

CARD = "README.md"
_MOST_SOURCES, _MOST_LICENCES, _MOST_CHARACTERS = 200, 30, 120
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
    info = public_info(info)
    sources = [source for batch in batches for source in batch.sources if source.state == "done"]
    kept = sorted((source for source in sources if source.kept), key=lambda source: -source.kept)
    hands = sum(source.kept for source in kept)
    origins = sorted({_LABELLED_BY[batch.origin] for batch in batches if batch.found})
    blocks = [
        _front_matter(kept),
        "# 3D hand meshes",
        f"{hands:,} hands from {len(kept):,} source{'s' * (len(kept) != 1)}, made with handmill."
        + (f" The labels were {' or '.join(origins)}." if origins else ""),
        _USE if has_images else _RESTORE,
        *_counts(Summary("", sources)),
        *_terms(info, kept),
        *_sources(kept, "`handmill status`" if has_images else "`labels.json`"),
        "## Settings",
        _table(["setting", "value"], ((f"`{name}`", _text(value)) for name, value in _chosen(info))),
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

    used = [split for split in get_args(Split) if any(source.split == split for source in sources)]
    lines = [
        "license: other",
        "task_categories: [keypoint-detection, image-to-3d]",
        "tags: [hand-mesh, hand-pose, handmill]",
        "configs:",
        configuration("default", SHARDS),
        *(configuration(split, split, filters=[["split", "==", split]]) for split in used),
    ]
    return "\n".join(["---", *lines, "---"])


def _counts(summary: Summary) -> Iterator[str]:
    splits = (
        [source for source in summary.sources if source.split == split and source.kept]
        for split in get_args(Split)
    )
    yield "## Counts"
    yield _table(
        ["split", "sources", "hands"],
        ((own[0].split, len(own), sum(source.kept for source in own)) for own in splits if own),
    )
    dropped = [(f"dropped: `{reason}`", count) for reason, count in summary.dropped.items()]
    funnel = [("frames looked at", summary.frames), ("hands found", summary.found), *dropped]
    yield _table(["stage", "count"], [*funnel, ("hands kept", summary.kept)])


def _terms(info: Info, sources: Sequence[SourceRecord]) -> Iterator[str]:
    tools = [(f"hand model: {info.model.name}", info.model.licence, info.model.sha256)]
    tools += [
        (f"detector: {each['name']}", each.get("licence") or "", each.get("sha256") or "")
        for each in info.detectors
    ]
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


def _sources(sources: Sequence[SourceRecord], full_list: str) -> Iterator[str]:
    rows = (
        (
            f"<{quote(each.uri, safe=':/?=&%#')}>" if each.kind == "link" else _text(each.uri),
            *map(_text, (each.title, each.uploader or "", each.licence or "not stated", each.split)),
            each.kept,
        )
        for each in map(public_source, sources[:_MOST_SOURCES])
    )
    yield "## Sources"
    yield _table(["source", "title", "uploader", "licence", "split", "hands"], rows)
    if len(sources) > _MOST_SOURCES:
        yield f"These are the largest {_MOST_SOURCES} of {len(sources):,}. {full_list} lists them all."


def _chosen(info: Info) -> list[tuple[str, object]]:
    return [
        (name, value) for name, value in info.settings.items() if value is not None and name.isidentifier()
    ]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _text(value: object) -> str:
    """Someone's text for a table cell. Character references stay text in every Markdown dialect."""
    text = printable(str(value))
    text = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
    return _MARKUP.sub(lambda markup: f"&#{ord(markup[0])};", text)
