"""The JSON files that describe stored data."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from handmill.errors import UsageError
from handmill.storage.folder import Folder

Record = TypeVar("Record", bound=BaseModel)
# From a file's content in any format version to that of the newest.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


class _Versioned(BaseModel):
    version: int = Field(validation_alias=AliasChoices("format_version", AliasPath("info", "format_version")))


def read_record(folder: Folder, name: str, kind: type[Record], upgrade: Upgrade = dict) -> Record:
    return _parsed(folder.read(name), kind, f"{folder.uri}/{name}", upgrade)


def read_description(
    folder: Folder, name: str, kind: type[Record], newest: int, of: str, upgrade: Upgrade = dict
) -> Record:
    """The record that makes a folder what `of` says. Its version comes first, as a later one may differ."""
    try:
        content, uri = folder.read(name), f"{folder.uri}/{name}"
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder.uri} is not {of}: it has no {name}") from None
    if (version := _parsed(content, _Versioned, uri).version) > newest:
        raise UsageError(f"{folder.uri} has format version {version}, which needs a newer handmill")
    return _parsed(content, kind, uri, upgrade)


def write_record(folder: Folder, name: str, record: BaseModel) -> None:
    folder.write(name, record.model_dump_json(indent=1).encode())


def _parsed(content: bytes, kind: type[Record], uri: str, upgrade: Upgrade = dict) -> Record:
    try:
        return kind.model_validate(upgrade(json.loads(content)))
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{uri} is damaged, or is not handmill's") from None
