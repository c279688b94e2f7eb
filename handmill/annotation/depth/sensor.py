"""What a solve learns about the depth camera."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sensor:
    """`trust` is 1 for a camera that resolves fingers, and less for one that blurs them into a mitten.

    Such a camera also reads skin as further away than it is, by `offset_mm`. `roughness_mm` is the usual
    gap between a well-fitted skin and the measured points, once it is known.
    """

    trust: float = 1.0
    offset_mm: float = 0.0
    roughness_mm: float | None = None
