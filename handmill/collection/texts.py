"""A source's subtitles and chapters as rows of the dataset."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from handmill.media.texts import Text, chapters_in, subtitles_beside
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import TEXTS
from handmill.storage.tables import stream_tables


def text_table(source: SourceRecord, video: Path, from_site: Iterable[Text] = ()) -> pa.Table:
    """In the order of time, for the whole video."""
    texts = [*from_site, *(() if source.kind == "link" else subtitles_beside(video))]
    if video.is_file() and not any(text.kind == "chapter" for text in texts):
        texts += chapters_in(video)
    sound = (text for text in dict.fromkeys(texts) if 0 <= text.start_s <= text.end_s < math.inf)
    rows = [
        {"source_id": source.id} | text._asdict() for text in sorted(sound, key=lambda text: text.start_s)
    ]
    return pa.Table.from_pylist(rows, TEXTS)


def stored_texts(folder: Folder, file: str, source_id: str) -> list[Text]:
    tables = (table.filter(pc.field("source_id") == source_id) for table in stream_tables(folder, file))
    return [Text(**row) for table in tables for row in table.select(Text._fields).to_pylist()]


def read_again(folder: Folder, draft: Draft, videos: dict[str, Path]) -> None:
    """Give these sources of a stored batch the texts that their files have now."""

    def tables() -> Iterator[pa.Table]:
        for table in stream_tables(folder, old) if old else ():
            yield table.filter(~pc.field("source_id").isin(list(videos)))
        yield from (text_table(each, videos[each.id]) for each in draft.batch.sources if each.id in videos)

    old = draft.checked(folder, "texts") if "texts" in draft.batch.files else None
    draft.write(folder, "texts", TEXTS, tables())
