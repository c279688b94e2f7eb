"""What a user chooses for a training run, and the recipe that follows. Importing this loads no torch."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field

from handmill.settings import Computing, Finding, Optics, Section

Preset = Literal["small", "paper"]
DecoderName = Literal["spiral", "spectral", "mano", "spiral-fixed", "spiral-tuned"]
# A plain name. timm would take one with a prefix as a place to fetch from.
_TIMM_NAME = r"^[A-Za-z0-9_.-]+$"
TRUNK = "hand_landmark_full"  # MediaPipe's landmark network, which the built-in detector runs too
LOOKS = 4  # at each hand, at most
VIEWS_A_CROP = 3
_DRAWS_A_VIEW = 16


class Recipe(Section):
    """All that shapes the network and its training. A run resumes only under the same recipe.

    `head` is how the encoder's features become the latent values. `widths` are the mesh decoder's channels
    at its five levels, coarsest first. `rendered_share` of the training views show a rendered hand.

    On the trunk a run has all its `max_steps`, and rendered hands make up for what `epochs` do not give.
    """

    encoder: str = Field(pattern=_TIMM_NAME)
    pretrained: bool = True
    head: Literal["pooled", "landmarks", "trunk"]
    decoder: DecoderName = "spiral"
    widths: tuple[int, int, int, int, int]
    size_px: int
    rendered_share: float = 0
    epochs: int = 150
    max_steps: int | None
    batch_size: int = 32
    learning_rate: float
    weight_decay: float
    schedule: Literal["stairs", "ramp"]
    seed: int = 0

    def steps(self, samples: int) -> int:
        if self.head == "trunk":
            crops = self.epochs * samples / ((1 - self.rendered_share) or 1)
            return self.max_steps or math.ceil(crops * VIEWS_A_CROP * _DRAWS_A_VIEW / self.batch_size)
        wanted = math.ceil(self.epochs * samples / self.batch_size)
        return min(wanted, self.max_steps or wanted)

    def crops(self, steps: int) -> int:
        """How many go through the trunk for that many steps."""
        return math.ceil(steps * self.batch_size / (VIEWS_A_CROP * _DRAWS_A_VIEW))

    def rate(self, progress: float) -> float:
        """The learning rate at a point of the run, from 0 to 1."""
        if self.schedule == "stairs":
            return self.learning_rate * 0.1 ** ((progress >= 90 / 150) + (progress >= 120 / 150))
        return self.learning_rate * min(0.05 + progress / 0.05, 1, (1 - progress) / 0.7)


PRESETS = {
    "paper": Recipe(
        encoder="resnet50.a1_in1k",
        head="pooled",
        widths=(256, 128, 64, 32, 16),
        size_px=192,
        max_steps=None,
        learning_rate=1e-4,
        weight_decay=0,
        schedule="stairs",
    ),
    "small": Recipe(
        encoder=TRUNK,
        head="trunk",
        widths=(32, 16, 16, 8, 8),
        size_px=224,
        rendered_share=0.5,
        epochs=10,
        max_steps=2000,
        batch_size=256,
        learning_rate=3e-3,
        weight_decay=0.1,
        schedule="ramp",
    ),
}
# The small preset with a timm encoder in place of the trunk.
_SMALL_TIMM = Recipe(
    encoder="resnet18.a1_in1k",
    head="landmarks",
    widths=(32, 16, 16, 8, 8),
    size_px=96,
    rendered_share=0.5,
    max_steps=3000,
    learning_rate=2e-3,
    weight_decay=0.05,
    schedule="ramp",
)


class Loading(Computing):
    """Where a network runs, and where its hand model and its trunk are."""

    model: Path | None = Field(None, description="Where MANO is, if it has moved or is new to this machine.")
    weights: Path | None = Field(
        None, description="A folder with the detector's weights, and so the trunk's."
    )


class Training(Loading):
    """How to train. An unset value is the preset's."""

    preset: Preset = Field("small", description="small: minutes on a CPU. paper: days on a GPU.")
    decoder: DecoderName = Field("spiral", description="The paper's decoder, or one that it compares with.")
    encoder: str | None = Field(
        None, pattern=_TIMM_NAME, description="A convolutional timm model, in place of the preset's."
    )
    pretrained: bool = Field(True, description="Start a timm encoder from its weights on Hugging Face.")
    encoder_weights: Path | None = Field(None, description="A .safetensors file in place of that download.")
    epochs: int | None = Field(None, ge=1, le=100_000, description="Passes over the training split.")
    rendered_share: float | None = Field(None, ge=0, le=1, description="Least share of rendered hands.")
    max_steps: int | None = Field(None, ge=1, description="Fit the schedule into this many steps at most.")
    batch_size: int | None = Field(None, ge=2, le=4096, description="Crops a step, over all processes.")
    learning_rate: float | None = Field(None, gt=0, le=1, description="Adam's highest learning rate.")
    seed: int = Field(0, ge=0, le=2**32, description="Seeds the weights, the order and the augmentation.")
    processes: int = Field(1, ge=1, le=64, description="Processes that share each batch: one for each GPU.")
    workers: int | None = Field(
        None, ge=0, le=64, description="Loader processes for each of those: none on a CPU, up to 8 on a GPU."
    )
    checkpoint_s: float = Field(20, ge=0, le=86_400, description="Least seconds between checkpoints.")

    @property
    def recipe(self) -> Recipe:
        chosen = self.model_dump(include=set(Recipe.model_fields), exclude_none=True)
        if self.epochs and not self.max_steps:  # the preset's limit would cut short what was asked for
            chosen["max_steps"] = None
        wants_timm = self.encoder not in (None, TRUNK) or self.encoder_weights or not self.pretrained
        return (_SMALL_TIMM if self.preset == "small" and wants_timm else PRESETS[self.preset]).model_copy(
            update=chosen
        )


class Evaluating(Loading):
    split: str | None = Field(None, description="The split to score. By default test, or else val, or train.")
    images: Path | None = Field(None, description="The folder of a COCO file's photos.")
    fitting: bool = Field(True, description="On a benchmark, also score the detector with the fit.")


class Predicting(Loading, Optics, Finding):
    overlays: bool = Field(True, description="Also draw the meshes over the photos and videos.")
    looks: int | None = Field(
        None, ge=1, le=LOOKS, description="The default network's looks at a hand: 4 in a photo, 1 in a video."
    )
