"""Format version 1: its records as version 2 has them, and the migration of its files."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa

from handmill import local_paths
from handmill.detection.catalogue import read_description
from handmill.media.links import redact
from handmill.media.own_files import MARK, marked
from handmill.settings import DEFAULT_FPS
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.layout import CONTACT_SHEET, PARTS
from handmill.storage.ledger import FORMAT_VERSION, KINDS, Batch, Ledger
from handmill.storage.schema import SAMPLES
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


def clear_leftovers(folder: Folder, ledger: Ledger) -> None:
    """Delete the unfinished work that no key of version 2 finds, and mark the contact sheet as handmill's."""
    hands = uncommitted_hands(ledger)
    if not any(folder.exists(hands.replace("hands", kind)) for kind in ("outcomes", "samples")):
        folder.delete(hands)
    for entry in folder.entries(PARTS):
        if entry.base_name != "reviewed":
            folder.delete(f"{PARTS}/{entry.base_name}")
    if folder.exists(CONTACT_SHEET) and MARK.encode() not in (sheet := folder.read(CONTACT_SHEET)):
        folder.write(CONTACT_SHEET, marked(sheet))


def migrate(folder: Folder, ledger: Ledger) -> None:
    """Rewrite each batch of version 1, with the same rows under names that give no folder away.

    It stops at a damaged batch, and goes on from there once that is mended.
    """
    for batch in [batch for batch in ledger.batches if batch.format_version == 1]:
        draft = Draft(batch)
        if is_changing(batch):
            draft.drop("outcomes", "samples")
            draft.sound = frozenset(["hands"])
        kinds = [kind for kind in KINDS if kind in draft.batch.files and draft.checked(folder, kind)]
        draft.batch.format_version, draft.batch.shard_columns = FORMAT_VERSION, SAMPLES.names
        for kind in kinds:
            draft.relabel(folder, kind, SAMPLES if kind == "samples" else None)
        draft.commit(folder, ledger)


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
    fps, stored_px = settings.get("fps", 5), _given_focal_px(folder, batch)
    source = max(done, key=lambda each: each["duration_s"], default=None)
    if source is None or batch["origin"] == "predict":
        return {"fps": fps, "focal_px": stored_px}
    focal_lengths = [round(stored_px, n) for n in range(5)] if stored_px else [None, settings.get("focal_px")]
    for rate in [None] if source["kind"] == "photo" else chain([fps, 5], _possible_rates(source)):
        for focal_px in focal_lengths:
            hashed = json.dumps([batch["detector"]["name"], batch["detector"]["sha256"], rate, focal_px])
            if hashlib.sha256(hashed.encode()).hexdigest()[:12] == source["key"]:
                return {"fps": rate or fps, "focal_px": focal_px}
    estimate = round(source["frames"] / source["duration_s"], 3) if source["duration_s"] else fps
    return {"fps": estimate, "focal_px": stored_px}


def _possible_rates(source: Record) -> Iterator[float]:
    """Whole ones, the thousandths that give about its count of frames, and television's."""
    yield from map(float, range(1, 1001))
    least, most = ((source["frames"] + more) / max(source["duration_s"], 0.1) for more in (-2, 1))
    yield from (count / 1000 for count in range(max(int(1000 * least), 1), int(1000 * most) + 2))
    yield from (23.976, 29.97, 59.94)


def _given_focal_px(folder: Folder, batch: Record) -> float | None:
    """That of the batch's first hand, unless it was guessed: 60 degrees across 640 pixels or more."""
    for name in (name for name in batch["sha256"] if not name.startswith("outcomes")):
        with suppress(OSError, pa.ArrowException, StopIteration):
            [row] = next(stream_tables(folder, name, ["K", "width", "height"])).take([0]).to_pylist()
            guess_px = max(row["width"], row["height"], 640) / 2 / math.tan(math.radians(30))
            return None if math.isclose(row["K"][0][0], guess_px, rel_tol=1e-6) else row["K"][0][0]
    return None
