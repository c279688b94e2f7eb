"""Which stored source a listed one is, and how its record must follow the user's files and wishes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handmill import local_paths
from handmill.collection.job import file_facts
from handmill.media.download import is_creative_commons
from handmill.media.sources import Source, content_digest, link_source, modified_ns, whole_digest
from handmill.settings import Settings
from handmill.storage.ledger import Ledger, SourceRecord, Split

_FILES = ("video", "photo")
_NAMED, _FOLDER = "name:", "folder-"


def present_id(record: SourceRecord) -> str:
    """The id that its link has today. Format version 1, which has no `sha256`, let tokens into an id."""
    with suppress(ValueError):
        return link_source(record.uri).id if record.kind == "link" and not record.sha256 else record.id
    return record.id


class Identities:
    """`amended` are the changes to stored records that are still to be written, by id."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self.amended: dict[str, dict[str, Any]] = defaultdict(dict)
        self._listed: set[str] = set()
        self._by_content: dict[str, SourceRecord] = {}
        self._by_link: dict[str, SourceRecord] = {}
        self._by_path: dict[str | None, list[str]] = defaultdict(list)
        self._folder_groups: dict[str | None, str] = {}
        for record in ledger:
            if record.kind in _FILES:
                self._by_path[record.path_key].append(record.id)
            if record.kind in _FILES and record.digest and record.is_detected:
                self._by_content.setdefault(record.digest[:16], record)
            if record.kind == "link" and record.is_detected:
                self._by_link[present_id(record)] = record
                self._apply_licence(record)

    def resolve(self, sources: Sequence[Source]) -> list[Source]:
        """The sources under their stored ids, with their groups and splits, and the originals of copies."""
        self._listed.update(source.id for source in sources)
        known = [each for source in sources for each in self._recognised(source)]
        for source in known:  # a folder that has moved keeps its group, for its new photos too
            record = self._ledger.get(source.id)
            if source.folder_group and record and (record.group or "").startswith(_FOLDER):
                self._folder_groups.setdefault(source.folder_group, record.split_group)
        return list(self._with_splits([replace(source, group=self._group(source)) for source in known]))

    def is_edited(self, source: Source, record: SourceRecord) -> bool:
        """An id samples a large file's bytes, so an edit that keeps the size can leave it as it was."""
        with suppress(OSError):
            if record.sha256 and (changed_ns := modified_ns(Path(source.uri))) != record.modified_ns:
                if whole_digest(Path(source.uri)) != record.sha256:
                    return True
                self.amended[record.id]["modified_ns"] = changed_ns
        return False

    def replace_earlier_versions(self, sources: Iterable[Source]) -> None:
        """A path holds one source. Once its new content is in, the old leaves the shards, and is kept."""
        for source in sources:
            if (record := self._ledger.get(source.id)) is None or record.state in ("failed", "postponed"):
                continue
            for earlier in self._earlier_versions(source):
                if earlier.id == record.duplicate_of:
                    continue
                if self._settings.keep_replaced and earlier.is_detected:
                    self.amended[earlier.id] |= {"state": "done", "cause": None, "path_key": None}
                elif earlier.state != "replaced":
                    self.amended[earlier.id] |= {"state": "replaced", "cause": f"the file is now {source.id}"}

    def _earlier_versions(self, source: Source) -> Iterator[SourceRecord]:
        """Those of a folder of frames include the photos that it was taken for."""
        key = local_paths.key_of(source.uri)
        yield from filter(None, map(self._ledger.get, source.frame_ids))
        for record in filter(None, map(self._ledger.get, self._by_path.get(key, ()))):
            if (
                record.id != source.id
                and self.amended.get(record.id, {}).get("path_key", record.path_key) == key
            ):
                yield record

    def _apply_licence(self, record: SourceRecord) -> None:
        is_barred = self._settings.creative_commons and not is_creative_commons(record.licence)
        if is_barred != (record.state == "excluded"):
            cause = "its licence is not Creative Commons" if is_barred else None
            self.amended[record.id] |= {"state": "excluded" if is_barred else "done", "cause": cause}

    def _recognised(self, source: Source) -> list[Source]:
        """A copy of a stored source's bytes stands for that source too, so that new settings reach it."""
        record = self._ledger.get(source.id) or self._by_link.get(source.id)
        if (original := record if record and record.is_detected else self._original(source, record)) is None:
            return [source]
        is_unclaimed, as_original = (
            original is record or original.id not in self._listed,
            replace(source, id=original.id),
        )
        self._listed.add(original.id)
        if source.kind not in _FILES:
            if original is record or not is_unclaimed:
                return [as_original if original is record else source]
            if urlsplit(source.uri).hostname == urlsplit(original.uri).hostname:  # with a fresh token
                self.amended[original.id]["uri"] = source.name
            return [as_original, source]
        place = self._place_of(original, source)
        is_here = place == Path(source.uri)
        if (is_unclaimed and place is None) or ((is_unclaimed or is_here) and original.state == "replaced"):
            self._move(original, source)
        elif original is not record and not is_here:  # a copy, whose original lies elsewhere
            return (
                [replace(as_original, uri=str(place), name=original.uri), source]
                if is_unclaimed
                else [source]
            )
        if record and record is not original:  # it was known as a duplicate
            self._ledger.forget([record.id])
        return [as_original]

    def _original(self, source: Source, record: SourceRecord | None) -> SourceRecord | None:
        if source.kind not in _FILES:
            original = self._ledger.get(record.duplicate_of or "") if record else None
            is_same = record and original and (original.kind, original.digest) == ("link", record.digest)
            return original if is_same else None
        if (original := self._by_content.get(source.id.rpartition("-")[2])) is None:
            return None
        is_copy = record is not None and record.duplicate_of == original.id
        if is_copy or not original.sha256 or original.path_key == local_paths.key_of(source.uri):
            return original
        with suppress(OSError):
            return original if whole_digest(Path(source.uri)) == original.sha256 else None
        return None

    def _place_of(self, record: SourceRecord, listed: Source) -> Path | None:
        """Where the record's file lies, if it still does."""
        if record.path_key == local_paths.key_of(listed.uri):
            return Path(listed.uri)
        with suppress(OSError):
            if (path := local_paths.recall(record.path_key)) and content_digest(path) == record.digest:
                return path
        return None

    def _move(self, record: SourceRecord, source: Source) -> None:
        self.amended[record.id] |= file_facts(source) | {"state": "done", "cause": None}
        self._by_path[local_paths.key_of(source.uri)].append(record.id)

    def predecessor(self, source: Source) -> SourceRecord | None:
        """Its own record, or else that of the file that lay at its path before, even if that has moved."""
        ids = (source.id, *self._by_path.get(local_paths.key_of(source.uri), ()))
        return next((record for record in map(self._ledger.get, ids) if record and record.is_detected), None)

    def _holder(self, source: Source) -> SourceRecord | None:
        """The record with its rows: its own, or for a duplicate its original's, unless that is listed too."""
        record = self._ledger.get(source.id)
        if record and record.duplicate_of and record.duplicate_of not in self._listed:
            record = self._ledger.get(record.duplicate_of)
        return record if record and record.is_detected else None

    def _group(self, source: Source) -> str | None:
        """A list's column comes before an option, and both before what the source or its path had."""
        settings = self._settings
        if source.kind == "playlist":  # its videos inherit the group as it was given
            return source.group
        if label := source.group or settings.group:
            return f"{_NAMED}{label}"
        if settings.group_by == "source":
            return f"source:{source.id}"
        if settings.group_by == "folder" and source.kind in _FILES:
            return f"{_FOLDER}{local_paths.key_of(Path(source.uri).parent)}"
        if earlier := self._holder(source) or self.predecessor(source):
            return earlier.split_group
        return self._folder_groups.get(source.folder_group, source.folder_group)

    def _with_splits(self, sources: Sequence[Source]) -> Iterator[Source]:
        """A source that joins a group takes its split. A split that is given moves all of a named group."""
        asked = [(source.group or "", source.split or self._settings.split) for source in sources]
        moved = {group: split for group, split in asked if split and group.startswith(_NAMED)}
        joined: dict[str, Split | None] = {}
        for record in self._ledger if moved else ():
            if record.group in moved and record.split not in (None, moved[record.group]):
                self.amended[record.id]["split"] = moved[record.group]
        for source, (group, split) in zip(sources, asked, strict=True):
            earlier = (holder := self._holder(source)) or self.predecessor(source)
            split = split or moved.get(group)
            if earlier and not split and group == earlier.split_group:
                split = earlier.split
            elif earlier and not split:  # a new group of one is assigned its split afresh
                brought = None if group.startswith("source:") else earlier.split
                split = joined[group] = joined.get(group) or self._ledger.split_of(group) or brought
            if holder and (group, split) != (holder.split_group, holder.split):
                self.amended[holder.id] |= {"group": group, "split": split}
            yield replace(source, split=split)
