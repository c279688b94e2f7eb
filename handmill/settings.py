"""One settings model for the command line, the TOML file and the form in the Prefect UI.

A dataset remembers the settings in `REMEMBERED`. The others hold for one run: they are secret, describe a
machine, or ask for something once.
"""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from handmill.errors import UsageError

Solver = Literal["fast", "paper"]
DEVICE_PATTERN = r"^(cpu|cuda(:\d+)?)$"
DEFAULT_FPS = 5.0
_FOCAL_LENGTH = ("focal_px", "fov_deg")


def explained(error: ValidationError, as_options: bool = False) -> str:
    """Each faulty setting's name and what is wrong with it, on one line."""
    problems = []
    for each in error.errors():
        names = [f"--{str(name).replace('_', '-')}" if as_options else str(name) for name in each["loc"][:1]]
        problems.append(": ".join([*names, each["msg"].removeprefix("Value error, ")]))
    return "; ".join(problems)


def _listed(names: Any) -> Any:
    """Python and TOML may give a list where an option has commas, and Python a class for its name."""
    names = [names] if isinstance(names, type) else names
    if isinstance(names, list | tuple):
        names = ",".join(f"{n.__module__}:{n.__qualname__}" if isinstance(n, type) else str(n) for n in names)
    return ",".join(names.replace(",", " ").split()) if isinstance(names, str) else names


def seconds(time: Any) -> Any:
    """Of a text such as 75.5, 1:15.5 or 1:02:03,5. Anything else than a text passes."""
    if not isinstance(time, str):
        return time
    if not re.fullmatch(
        r"(\d{1,9}(:[0-5]?\d){0,2}([.,]\d*)?|\.\d+|\d(\.\d*)?[eE][-+]?\d\d?) ?s?",
        time := time.strip(),
        re.ASCII,
    ):
        raise ValueError(f"{time[:40]!r} is no time: write seconds, or as in 1:02:03.5")
    if re.fullmatch(r"[1-9]\d{,2},\d{3}", time):
        raise ValueError(
            f"{time!r} may be in thousands: write {time.replace(',', '.')} or {time.replace(',', '')}"
        )
    fields = time.rstrip(" s").replace(",", ".").split(":")
    return round(sum(float(field) * 60**place for place, field in enumerate(reversed(fields))), 6)


def frame_rate(settings: Mapping[str, Any]) -> float:
    """The frames to look at in each second, under these settings."""
    return settings.get("fps") or (math.inf if settings.get("motion") else DEFAULT_FPS)


def overridden(settings: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """A focal length in one form takes the place of one in the other."""
    cleared = dict.fromkeys(_FOCAL_LENGTH) if any(map(later.get, _FOCAL_LENGTH)) else {}
    return {**settings, **cleared, **later}


Names = Annotated[str, BeforeValidator(_listed)]
Time = Annotated[float, Field(ge=0), BeforeValidator(seconds, json_schema_input_type=str | float)]


class Section(BaseModel):
    """Settings that are frozen, bounded, and strict about their names."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name.lower(), cls.model_fields, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(cls.model_fields)}"
                raise ValueError(f"there is no setting {name!r}; {hint}")
        return values

    @field_validator("*")
    @classmethod
    def _anchor_paths(cls, value: Any) -> Any:
        """A cluster's workers have other working directories."""
        return value.expanduser().absolute() if isinstance(value, Path) else value

    @classmethod
    def load(cls, config: Path | str | None = None, **overrides: Any) -> Self:
        """The settings of a TOML file, if there is one, with `overrides` on top."""
        saved = cls._read(Path(config).expanduser()) if config else {}
        try:
            return cls(**saved | overrides)
        except ValidationError as error:
            raise UsageError(explained(error)) from None

    @classmethod
    def _read(cls, config: Path) -> dict[str, Any]:
        try:
            text = config.read_text(encoding="utf-8-sig")
            if line := re.search(r'^ *([\w-]+) *= *"[^"\\\n]*\\[^\\"u]', text, re.MULTILINE):
                raise UsageError(f"{config}: put the Windows path of {line[1]} in 'single quotes'")
            saved = {name.replace("-", "_"): value for name, value in tomllib.loads(text).items()}
        except UnicodeDecodeError:
            raise UsageError(f"{config} is not UTF-8 text: save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, OSError) as error:
            raise UsageError(f"cannot read {config}: {error}") from None
        paths = saved.keys() & cls.path_names()
        return saved | {name: config.parent / Path(str(saved[name])).expanduser() for name in paths}

    @classmethod
    def path_names(cls) -> set[str]:
        return {name for name, field in cls.model_fields.items() if field.annotation == Path | None}

    @property
    def given(self) -> dict[str, Any]:
        """The settings that someone chose. None is no choice."""
        return {name: value for name, value in self if name in self.model_fields_set and value is not None}

    def only(self, section: type["Section"]) -> dict[str, Any]:
        """The values of one section, as JSON."""
        return self.model_dump(mode="json", include=set(section.model_fields))


class Downloading(Section):
    cookies: Path | None = Field(None, description="A Netscape cookie file, for links that need a login.")
    proxy: SecretStr | None = Field(None, description="A proxy for downloads, such as socks5://host:1080.")
    pace_s: float | None = Field(
        None, ge=0, le=3600, description="Seconds between downloads from one site: 12 for YouTube, else 0."
    )
    timeout_s: float = Field(30, gt=0, le=3600, description="Give up on a silent connection after this long.")
    max_hours: float = Field(4, gt=0, le=24, description="Refuse videos that are longer.")
    creative_commons: bool = Field(False, description="Take only links with a Creative Commons licence.")
    keep_videos: bool = Field(False, description="Keep the downloads, in the dataset's folder.")


class Finding(Section):
    fps: float | None = Field(
        None,
        ge=0.001,
        le=1000,
        description="Frames to look at in each second of video: 5, or all for motion.",
    )
    detector: str = Field(
        "builtin", description="builtin, openpose, openpose-json, or your own as package.module:Class."
    )
    weights: Path | None = Field(None, description="A folder with the detector's weights.")
    network: Path | None = Field(
        None, description="A finished training run, to serve as the built-in detector's 3D stage."
    )
    openpose_json: Path | None = Field(None, description="The folder that OpenPose's --write_json filled.")


class Detecting(Finding):
    motion: bool = Field(False, description="Also keep each person's two hands as continuous sequences.")


class Optics(Section):
    focal_px: float | None = Field(
        None, ge=10, le=1e6, description="The camera's focal length in pixels, if it is known."
    )
    fov_deg: float | None = Field(
        None, ge=1, le=170, description="Or its field of view in degrees, across the picture's longer side."
    )

    @model_validator(mode="after")
    def _has_one_focal_length(self) -> Self:
        if self.focal_px and self.fov_deg:
            raise ValueError("give the focal length or the field of view, not both")
        return self


class Measuring(Optics):
    """Each source keeps its own, and a new value refits it. A list's own columns come first."""

    hand_length_mm: float | None = Field(
        None, ge=50, le=300, description="From the wrist to the middle fingertip. It sets a sequence's scale."
    )


class Trimming(Section):
    """For the listed videos, which remember it. A list's own columns come first."""

    start: Time | None = Field(
        None, description="Take each video from this time: seconds, or as in 1:02:03.5."
    )
    end: Time | None = Field(None, description="Take each video up to this time.")
    folder_fps: float | None = Field(
        None, ge=0.001, le=1000, description="Take each folder of numbered frames as a video of this rate."
    )

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError(f"the end ({self.end:g} s) must come after the start ({self.start or 0:g} s)")
        return self


class Fitting(Section):
    solver: Solver = Field("fast", description="The fast solver, or the recipe of Kulon et al.")
    model: Path | None = Field(
        None, description="Your MANO (its zip, folder or .pkl) in place of the built-in open hand."
    )


class Thresholds(Section):
    """What a hand must meet to be kept. An unset threshold takes the detector's default."""

    min_confidence: float | None = Field(None, ge=0, le=1, description="Least mean confidence of a hand.")
    min_joint_confidence: float | None = Field(None, ge=0, le=1, description="Least confidence of any joint.")
    max_reprojection_error: float | None = Field(
        None, ge=0, description="Greatest gap between fitted joints and keypoints, normalised by distance."
    )
    min_size_px: float | None = Field(None, ge=0, description="Least width or height of a hand, in pixels.")
    min_sharpness: float | None = Field(None, ge=0, description="Least sharpness of a hand's crop.")
    max_outside: float | None = Field(
        None, ge=0, description="Furthest that a joint may lie outside the frame, in hand sizes."
    )
    max_implausibility: float | None = Field(
        None, ge=0, description="Greatest distance of pose and shape from the prior."
    )
    max_uncertainty_mm: float | None = Field(None, ge=0, description="Greatest expected 3D error.")


class Curating(Thresholds):
    max_per_video: int = Field(500, ge=1, le=1_000_000, description="Most samples to keep from one video.")
    selection: Literal["coverage", "random"] = Field(
        "coverage", description="Pick them to cover pose and view, or at random as in the paper."
    )
    seed: int = Field(0, ge=0, le=2**32, description="Seeds the random selection.")


class Extending(Section):
    stages: Names = Field("", description="Your own stages, as package.module:Class, with commas between.")


class Splitting(Section):
    """For the listed sources. A list's own columns come first."""

    group: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="Put the listed sources in this group, which shares one split.",
    )
    group_by: Literal["folder", "source"] | None = Field(
        None, description="Make a group of each folder's files, or of each source alone."
    )
    split: Literal["train", "val", "test"] | None = Field(
        None, description="Put the listed sources in this split."
    )


class Rerunning(Section):
    reset: Names = Field("", description="Settings to return to their defaults, with commas between, or all.")
    upgrade: bool = Field(False, description="Redo the work of stages that this handmill has newer ones of.")
    retry_failed: bool = Field(False, description="Also retry sources whose failure looked permanent.")
    allow_removed: bool = Field(False, description="Take the listed sources even if they were removed.")
    keep_replaced: bool = Field(False, description="Keep the samples of the listed files' earlier versions.")

    @field_validator("reset")
    @classmethod
    def _names_remembered_settings(cls, names: str) -> str:
        names = names.replace("-", "_").lower()
        if unknown := set(names.split(",")) - {"", "all", "start", "end", *REMEMBERED}:
            raise ValueError(
                f"{min(unknown)!r} is not remembered; use all, or start, end, {', '.join(REMEMBERED)}"
            )
        return names


class Computing(Section):
    device: str = Field("cpu", description="cpu, cuda or cuda:N.")

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, name: str) -> str:
        if not re.fullmatch(DEVICE_PATTERN, name):
            raise ValueError(f"use cpu, cuda or cuda:N, not {name!r}")
        return name


class Running(Computing):
    scheduler: str | None = Field(None, description="A Dask scheduler's address, to run on its workers.")
    train: Literal["off", "small", "paper"] = Field(
        "off", description="Train this preset when the collection ends, in a folder beside the dataset."
    )


class Settings(
    Running, Rerunning, Downloading, Splitting, Curating, Extending, Fitting, Measuring, Trimming, Detecting
):
    """How to collect. A setting that is left out keeps the value that the dataset has."""


REMEMBERED = (
    *Detecting.model_fields,
    *Measuring.model_fields,
    "solver",
    *Extending.model_fields,
    *Curating.model_fields,
    *(name for name in Downloading.model_fields if name not in ("cookies", "proxy")),
)
