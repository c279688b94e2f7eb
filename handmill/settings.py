"""One settings model for the command line, the TOML file and the form in the Prefect UI.

A dataset remembers the settings in `REMEMBERED`. The others hold for one run: they are secret, describe a
machine, or ask for something once.
"""

import difflib
import re
import tomllib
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


Names = Annotated[str, BeforeValidator(_listed)]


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


class Detecting(Section):
    fps: float = Field(5, ge=0.001, le=1000, description="Frames to look at in each second of video.")
    detector: str = Field(
        "builtin", description="builtin, openpose, openpose-json, or your own as package.module:Class."
    )
    weights: Path | None = Field(None, description="A folder with the detector's weights.")
    openpose_json: Path | None = Field(None, description="The folder that OpenPose's --write_json filled.")
    focal_px: float | None = Field(
        None, ge=10, le=1e6, description="The camera's focal length in pixels, if it is known."
    )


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
        if unknown := set(names.split(",")) - {"", "all", *REMEMBERED}:
            raise ValueError(f"{min(unknown)!r} is not remembered; use all, or {', '.join(REMEMBERED)}")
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


class Settings(Running, Rerunning, Downloading, Splitting, Curating, Extending, Fitting, Detecting):
    """How to collect. A setting that is left out keeps the value that the dataset has."""


REMEMBERED = (
    *Detecting.model_fields,
    "solver",
    *Extending.model_fields,
    *Curating.model_fields,
    *(name for name in Downloading.model_fields if name not in ("cookies", "proxy")),
)
