"""Keeping handmill's files and the user's apart."""

from pathlib import PurePosixPath

from handmill.errors import UsageError
from handmill.media.own_files import MARK, marked
from handmill.storage.folder import Folder
from handmill.storage.layout import INFO, MANIFEST, OWN_NAMES

_HEAD_BYTES = 4096


def require_room_for_dataset(folder: Folder) -> None:
    """Runs replace and delete what has one of a dataset's names, so none of the user's files may."""
    require_outside_datasets(folder)
    for entry in folder.entries():
        is_taken = entry.base_name in OWN_NAMES and (entry.is_file or folder.entries(entry.base_name))
        if is_taken and not folder.exists(INFO):  # unless another run has just made the dataset
            raise UsageError(
                f"{folder.uri} is not a handmill dataset, and its {entry.base_name} is in the way of one; "
                "use another --out"
            )


def require_outside_datasets(folder: Folder) -> None:
    """Nothing else may be written among a dataset's own files."""
    path = PurePosixPath(folder.root)
    for own in (each for each in (path, *path.parents) if each.name in OWN_NAMES and each.parent.name):
        around = Folder(str(own.parent), folder.filesystem, str(own.parent))
        if around.exists(INFO) or around.exists(MANIFEST):
            raise UsageError(f"{folder.uri} belongs to the dataset in {own.parent}; use another --out")


def replace_drawing(folder: Folder, name: str, picture: bytes | None) -> None:
    """Write one of handmill's pictures, or with None delete it. A picture of the user's stays."""
    if folder.exists(name) and MARK.encode() not in folder.read(name)[:_HEAD_BYTES]:
        return
    if picture is None:
        folder.delete(name)
    else:
        folder.write(name, marked(picture))
