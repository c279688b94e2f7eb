"""JSON files whose lists are too long to hold in memory."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any, get_args

from handmill.storage.folder import Folder
from handmill.storage.ledger import Split


class SpooledList:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._length = file, 0

    def add(self, **item: Any) -> int:
        """Append an object with the next `id`, and return that."""
        self._length += 1
        text = json.dumps(item | {"id": self._length}, separators=(",", ":"), allow_nan=False)
        self._file.write(f"{',' * (self._length > 1)}\n{text}".encode())
        return self._length

    def copy_to(self, stream: Any) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, stream)


@contextmanager
def split_files(
    out: Folder, pattern: str, constants: Mapping[str, Any]
) -> Iterator[dict[str | None, tuple[SpooledList, SpooledList]]]:
    """By split, the `images` and `annotations` of the files that are written when the block ends."""
    with ExitStack() as stack:

        def spool() -> SpooledList:
            return SpooledList(stack.enter_context(TemporaryFile(dir=out.root if out.is_local else None)))

        lists = {split: (spool(), spool()) for split in get_args(Split)}
        yield lists
        head = "".join(f"{json.dumps(name)}:{json.dumps(value)}," for name, value in constants.items())
        for split, (images, annotations) in lists.items():
            with out.writing(pattern.format(split)) as stream:
                stream.write(f'{{{head}"images":['.encode())
                images.copy_to(stream)
                stream.write(b'],\n"annotations":[')
                annotations.copy_to(stream)
                stream.write(b"]}\n")
