"""The choices of `export` and `restore`, apart from their work so that help is quick."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from handmill.settings import Downloading, Section

Format = Literal[
    "webdataset",
    "hamer",
    "coco",
    "youtube3dhands",
    "obj",
    "npz",
    "lerobot",
    "pose",
    "gltf",
    "video",
    "labels",
]

_DOWNLOADING = Downloading.model_fields


class Fetching(Section):
    """How to get the videos that labels belong to."""

    download: bool = Field(default=True, description="Download the links of which there is no local copy.")
    cookies: Path | None = _DOWNLOADING["cookies"]  # type: ignore[assignment]
    proxy: SecretStr | None = _DOWNLOADING["proxy"]  # type: ignore[assignment]
    pace_s: float | None = _DOWNLOADING["pace_s"]  # type: ignore[assignment]
