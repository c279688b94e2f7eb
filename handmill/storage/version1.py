"""Format version 1: its records as version 2 has them, and the migration of its files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa

from handmill import local_paths
from handmill.detection.catalogue import read_description
from handmill.errors import DamageError
from handmill.media.links import redact
from handmill.media.own_files import MARK, marked
from handmill.settings import DEFAULT_FPS
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.layout import CONTACT_SHEET, PARTS
from handmill.storage.ledger import FORMAT_VERSION, KINDS, Batch, Kind, Ledger, StoredFile
from handmill.storage.schema import SAMPLES, to_numpy
from handmill.storage.tables import stream_tables

Record = dict[str, Any]
_PATHS = ("weights", "openpose_json")


def upgraded_info(info: Record) -> Record:
    if info["format_version"] > 1:
        return info
    if (path := info["model"].get("path")) and Path(path).exists():
        local_paths.remember({info["model"]["sha256"]: Path(path)})
    settings = {name: value for name, value in info["settings"].items() if name != "model"}
    settings |= {name: local_paths.concealed(Path(settings[name])) for name in _PATHS if settings.get(name)}
    return info | {"settings": settings | {"fps": _unless_default(settings.get("fps"))}}


def upgraded_batch(folder: Folder, settings: Record, batch: Record) -> Record:
    """`settings` are the dataset's. The entry still says version 1, until its files are migrated."""
    if "format_version" in batch:
        return batch
    files = {name.partition("/")[0]: {"sha256": sha256} for name, sha256 in batch["sha256"].items()}
    paths = [each["uri"] for each in batch["sources"] if PureWindowsPath(each["uri"]).root]
    local_paths.remember({local_paths.key_of(path): Path(path) for path in paths})
    upgraded: Record = {"format_version": 1, "files": files, "sources": list(map(_source, batch["sources"]))}
    upgraded["detector"] = read_description(batch["detector"]) if batch["detector"] else None
    if batch["detector"]:
        detecting = {name: settings.get(name) for name in _PATHS} | _rate_and_focal(folder, settings, batch)
        focal_px = detecting.pop("focal_px")
        upgraded["sources"] = [source | {"focal_px": focal_px} for source in upgraded["sources"]]
        detecting |= {"fps": _unless_default(detecting["fps"]), "motion": False}
        upgraded["detected_with"] = _stage("detect", detecting | {"detector": batch["detector"]["name"]})
    if batch["fitted_with"] in ("fast", "paper"):
        upgraded["stages"] = [_stage("fit", {"solver": batch["fitted_with"]})]
    if recipe := batch["curated_with"]:
        upgraded["reviews_digest"] = recipe.pop("verdicts")
    elif batch["origin"] == "collect":  # it was to be filtered with the dataset's settings
        defaults = upgraded["detector"].thresholds
        recipe = {name: settings[name] for name in ("max_per_video", "selection", "seed")}
        recipe["thresholds"] = defaults | {n: settings[n] for n in defaults if settings.get(n) is not None}
    upgraded["filtered_with"] = _stage("filter", recipe or {})
    return batch | upgraded


def is_changing(batch: Batch) -> bool:
    """Version 1 replaced a batch's files before their hashes, and meanwhile said nothing of its reviews."""
    return batch.format_version == 1 and batch.reviews_digest is None


def uncommitted_hands(ledger: Ledger) -> str:
    """It also wrote a new batch's hands before its entry."""
    return Batch(number=ledger.next_number, sources=[]).file("hands")


def migrate(folder: Folder, ledger: Ledger) -> None:
    """Rewrite each batch of version 1, with the same rows under names that give no folder away."""
    if not (old := [batch for batch in ledger.batches if batch.format_version == 1]):
        return
    hands = uncommitted_hands(ledger)
    if not any(folder.exists(hands.replace("hands", kind)) for kind in ("outcomes", "samples")):
        folder.delete(hands)
    if folder.exists(CONTACT_SHEET) and MARK.encode() not in (sheet := folder.read(CONTACT_SHEET)):
        folder.write(CONTACT_SHEET, marked(sheet))
    for entry in folder.entries(PARTS):  # unfinished detections, which no key of version 2 finds
        if entry.base_name not in ("reviewed", "drafts"):
            folder.delete(f"{PARTS}/{entry.base_name}")
    for batch in old:
        draft = Draft(batch)
        draft.batch.format_version, draft.batch.shard_columns = FORMAT_VERSION, SAMPLES.names
        if batch.reviews_digest is None:
            draft.drop("outcomes", "samples")
        for kind in (kind for kind in KINDS if kind in draft.batch.files):
            _migrate_file(folder, draft, kind)
        draft.commit(folder, ledger)


def _migrate_file(folder: Folder, draft: Draft, kind: Kind) -> None:
    """A damaged file keeps its old hash, for `verify` to find. One in mid-change has no hash to go by."""
    if draft.batch.reviews_digest is None:
        draft.sound |= {kind}
    try:
        draft.relabel(folder, kind, SAMPLES if kind == "samples" else None)
    except (DamageError, OSError, pa.ArrowException):
        draft.batch.files[kind] = StoredFile(sha256=draft.batch.files[kind].sha256, size=0)


def _source(source: Record) -> Record:
    if not (path := PureWindowsPath(source["uri"])).root:  # it takes both kinds of slash
        return source | {name: source[name] and redact(source[name]) for name in ("uri", "title", "cause")}
    place = source["uri"].removesuffix(path.name)
    texts = {name: source[name] and source[name].replace(place, "") for name in ("uri", "title", "cause")}
    return source | texts | {"path_key": local_paths.key_of(source["uri"])}


def _unless_default(fps: float | None) -> float | None:
    """Version 1 stored its default rate as if it had been given."""
    return None if fps == DEFAULT_FPS else fps


def _stage(name: str, settings: Record) -> Record:
    return {"name": name, "version": 1, "settings": settings}


def _rate_and_focal(folder: Folder, settings: Record, batch: Record) -> Record:
    """Version 1 has only a hash of these, so the values that the batch suggests are tried against it."""
    done = [each for each in batch["sources"] if each["state"] in ("done", "duplicate")]
    latest = {"fps": settings.get("fps", 5), "focal_px": settings.get("focal_px")}
    if not done or batch["origin"] == "predict":
        return latest
    source = max(done, key=lambda each: each["duration_s"])
    rate = source["frames"] / source["duration_s"] if source["duration_s"] else latest["fps"]
    rates = [latest["fps"], 5, *_roundings(rate), *(tenths / 10 for tenths in range(1, 1201))]
    for focal_px in _focal_lengths(folder, batch, latest["focal_px"]):
        for fps in [None] if source["kind"] == "photo" else rates:
            hashed = json.dumps([batch["detector"]["name"], batch["detector"]["sha256"], fps, focal_px])
            if hashlib.sha256(hashed.encode()).hexdigest()[:12] == source["key"]:
                return {"fps": fps or latest["fps"], "focal_px": focal_px}
    return latest | {"fps": round(rate, 3)}


def _focal_lengths(folder: Folder, batch: Record, latest: float | None) -> Iterator[float | None]:
    yield from (None, latest)
    for name in (name for name in batch["sha256"] if not name.startswith("outcomes")):
        with suppress(OSError, pa.ArrowException, StopIteration):
            yield from _roundings(float(to_numpy(next(stream_tables(folder, name, ["K"])), "K")[0, 0, 0]))


def _roundings(value: float) -> list[float]:
    return [round(value, digits) for digits in range(5)]
