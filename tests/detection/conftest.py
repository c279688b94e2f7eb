import json

import numpy as np
import pytest

from handmill.detection.registry import load_detector
from handmill.media.photos import read_photo


@pytest.fixture(scope="session")
def detector():
    return load_detector("builtin")


@pytest.fixture(scope="session")
def left_hands(data):
    """Every twentieth Ge 2019 photo, with its label. Each shows one left hand that fills the picture."""
    labels = json.loads((data / "photos" / "labels.json").read_text())
    return [
        (read_photo(data / "photos" / label["image"]).bgr, np.array(label["keypoints"])[:, :2], label)
        for label in [label for label in labels if label["source"] == "ge2019"][:280:20]
    ]
