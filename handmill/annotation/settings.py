"""What a user says about a depth sequence."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from handmill.settings import Section

_Focal = Annotated[float, Field(ge=10, le=1e5)]
_Centre = Annotated[float, Field(ge=-1e5, le=1e5)]


class Recording(Section):
    intrinsics: tuple[_Focal, _Focal, _Centre, _Centre] = Field(description="fx, fy, cx and cy, in pixels.")
    unit_mm: float | None = Field(
        None, gt=0, le=1e4, description="Millimetres in one unit of a 16-bit PNG or an .npy file."
    )
    color: Path | None = Field(
        None,
        description="Colour frames aligned with the depth, as a video or a folder, to propose marks from.",
    )
    left: bool = Field(False, description="The hand looks like a left hand.")
    fps: float = Field(30, ge=0.001, le=1e4, description="The frame rate, for timestamps and smoothing.")
    share: float = Field(0.1, gt=0, le=1, description="The greatest share of the frames to annotate.")
    model: Path | None = Field(None, description="Your MANO (its zip, folder or .pkl), for the meshes.")
