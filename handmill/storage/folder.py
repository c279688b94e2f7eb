"""A folder on disk or in S3, whose files appear whole or not at all."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from handmill.errors import UsageError

STAGING = "tmp"
_STAGED = "handmill-staged-"  # the folder may be the user's too
_COPY_BYTES = 1 << 23
_LARGEST_S3_COPY = 5 * 10**9


@dataclass(frozen=True)
class Folder:
    """Names are relative to the folder and use forward slashes. `uri` opens it again, anywhere."""

    uri: str
    filesystem: fs.FileSystem
    root: str

    @classmethod
    def at(cls, location: str | Path) -> "Folder":
        location = str(location).strip("\r\n")  # as Enter leaves them in a form
        if not location.strip() or re.search(r"[\x00-\x1f]", location):
            raise UsageError(f"{location!r} is no name for a folder: give one, on one line")
        if "://" not in location:
            root = Path(location).expanduser().resolve().as_posix()
            return cls(root, fs.LocalFileSystem(), root)
        parts = urlsplit(location)
        if parts.scheme != "s3" or not parts.netloc or "@" in parts.netloc or parts.query:
            raise UsageError(
                "a dataset is a folder or s3://bucket/prefix; S3's credentials, region and endpoint come "
                "from the usual AWS_* variables"
            )
        root = f"{parts.netloc}{parts.path}".rstrip("/")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return cls(f"s3://{root}", fs.S3FileSystem(endpoint_override=endpoint), root)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound)

    def size(self, name: str) -> int:
        return int(self.filesystem.get_file_info(self.path(name)).size)

    def entries(self, name: str = "") -> list[fs.FileInfo]:
        """What a subfolder holds, by name; nothing if it is absent."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path(name), allow_not_found=True))
        return sorted(found, key=lambda entry: entry.path)

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    def sha256(self, name: str) -> str:
        digest = hashlib.sha256()
        with self.open(name) as file:
            while block := file.read_buffer(_COPY_BYTES):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def writing(self, name: str, *, durable: bool = True) -> Iterator[pa.NativeFile]:
        """A stream that becomes the file `name` when the block ends without an error."""
        staged = f"{STAGING}/{_STAGED}{uuid.uuid4().hex}"
        self.make(STAGING)
        try:
            with self.filesystem.open_output_stream(self.path(staged), compression=None) as stream:
                yield stream
            if durable and self.is_local:
                with Path(self.path(staged)).open("r+b") as file:
                    os.fsync(file)
            self.move(staged, name)
        except BaseException:
            with suppress(OSError):
                self.delete(staged)
            raise

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        """S3 shows an object only once it is whole, so there it needs no staging."""
        direct = partial(self.filesystem.open_output_stream, self.path(name), None)
        with self.writing(name, durable=durable) if self.is_local else direct() as stream:
            stream.write(content)

    def copy_in(self, name: str, path: Path) -> None:
        with path.open("rb") as file, self.writing(name) as stream:
            stream.upload(file, _COPY_BYTES)

    def as_file(self, name: str, scratch: Path) -> Path:
        """The file itself, or from S3 a copy in the local folder `scratch`."""
        if self.is_local:
            return Path(self.path(name))
        scratch.mkdir(parents=True, exist_ok=True)
        with self.open(name) as file:
            file.download(str(copy := scratch / name.rpartition("/")[2]))
        return copy

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder for the length of the block: on this folder's own disk, if it has one."""
        self.make(STAGING)
        parent = self.path(STAGING) if self.is_local else None
        with TemporaryDirectory(prefix=_STAGED, dir=parent, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def clear_staging(self) -> None:
        """Delete what killed writers have left."""
        for entry in self.entries(STAGING):
            if entry.base_name.startswith(_STAGED):
                self.delete(f"{STAGING}/{entry.base_name}")

    def make(self, name: str) -> None:
        """Create a subfolder. S3 has no need of that."""
        if self.is_local:
            self.filesystem.create_dir(self.path(name))

    def delete(self, name: str) -> None:
        """Remove a file, or a subfolder with all that it holds, if it is there."""
        kind = self.filesystem.get_file_info(self.path(name)).type
        with suppress(FileNotFoundError):
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            elif kind == fs.FileType.File:
                self.filesystem.delete_file(self.path(name))

    def move(self, staged: str, name: str) -> None:
        """S3 moves by copying, up to a limit. A larger file goes up again, and shows only when whole."""
        self.make(name.rpartition("/")[0])
        if self.is_local or self.filesystem.get_file_info(self.path(staged)).size <= _LARGEST_S3_COPY:
            return self.filesystem.move(self.path(staged), self.path(name))
        try:
            with (
                self.open(staged) as file,
                self.filesystem.open_output_stream(self.path(name), None) as stream,
            ):
                stream.upload(file, _COPY_BYTES)
        except BaseException:  # closing the stream has published what there was
            self.delete(name)
            raise
        self.delete(staged)
