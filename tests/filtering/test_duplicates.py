import numpy as np
import pyarrow as pa
import pytest

from handmill.filtering import duplicates
from handmill.filtering.duplicates import Originals, same_hands
from handmill.media.fingerprint import fingerprint

STUDIO = np.random.default_rng(0).integers(60, 190, (16, 16))


def studio_clip(seed, count=14, noise=0.0):
    """Something moves in the middle of one room."""
    greys = np.tile(STUDIO, (count, 1, 1)).astype(float)
    greys[:, 4:12, 4:12] += np.random.default_rng(seed).normal(0, 12, (count, 8, 8))
    greys += np.random.default_rng(1).normal(0, noise, greys.shape)
    return fingerprint(np.arange(count) / 5, greys.clip(0, 255).astype(np.uint8))


def detections(*seeds, fps=5, width=640, span_s=(0, 10), noise_px=0.0):
    """A hand for each seed, whose joints sway."""
    rows, height, jitter = [], width * 9 // 16, np.random.default_rng(0)
    for seed in seeds:
        random = np.random.default_rng(seed)
        rest, phase = random.uniform(0.1, 0.4, 2) + random.uniform(0, 0.1, (21, 2)), random.uniform(0, 6)
        for time_s in np.arange(span_s[0] * fps, span_s[1] * fps) / fps:
            points = (rest + 0.05 * np.sin(3 * time_s + phase)) * width + jitter.normal(0, noise_px, (21, 2))
            hand = {"is_left": False, "keypoints": points.tolist(), "confidence": [1.0] * 21}
            rows.append({"timestamp": time_s, "width": width, "height": height} | hand)
    return pa.Table.from_pylist(rows)


def test_bytes_are_told_from_pictures_and_a_discarded_source_is_gone():
    originals = Originals()
    for name in "ab":
        originals.add(name, "digest", 3, studio_clip(0))
    assert (originals.same_bytes("a", "digest"), originals.same_bytes("c", "other")) == ("b", None)
    assert list(originals.same_pictures("c", 3, studio_clip(0))) == ["a", "b"]
    originals.discard("a")
    assert list(originals.same_pictures("c", 3, studio_clip(0))) == ["b"]
    originals.add("b", "edited", 3, studio_clip(1))
    assert not originals.same_bytes("c", "digest") and not any(
        originals.same_pictures("c", 3, studio_clip(0))
    )


def test_copies_are_found_among_clips_of_one_studio_with_few_comparisons(monkeypatch):
    originals, compared, same_video = Originals(), [], duplicates.same_video
    monkeypatch.setattr(duplicates, "same_video", lambda a, b: compared.append(b) or same_video(a, b))
    for seed in range(500):
        assert not any(originals.same_pictures(str(seed), 3, studio_clip(seed)))
        originals.add(str(seed), None, 3, studio_clip(seed))
    for seed in range(0, 500, 10):
        copy = studio_clip(seed, count=13 + seed % 3, noise=1.5)
        assert list(originals.same_pictures("copy", 2.4, copy)) == [str(seed)]
    assert len(compared) < 100


def test_a_copy_sampled_at_another_rate_is_a_candidate():
    greys = np.random.default_rng(0).integers(0, 256, (90, 16, 16), np.uint8)
    originals, times_s = Originals(), np.arange(90) / 30
    originals.add("a", None, 3, fingerprint(times_s[::15], greys[::15]))
    assert list(originals.same_pictures("b", 3, fingerprint(times_s[::10], greys[::10]))) == ["a"]


def test_clips_that_all_look_alike_give_few_candidates():
    originals = Originals()
    for number in range(100):
        originals.add(str(number), None, 3, studio_clip(0))
    assert len(list(originals.same_pictures("new", 3, studio_clip(0)))) == 8


@pytest.mark.parametrize("copy", [{}, {"width": 320, "noise_px": 1}, {"fps": 3}, {"fps": 30}, {"fps": 1}])
def test_a_copy_has_the_same_hands(copy):
    assert same_hands(detections(1, 2), detections(2, 1, **copy))


@pytest.mark.parametrize(
    "other",
    [detections(3, 4), detections(1, 3), detections(1), detections(1, 2, span_s=(0, 6)), detections()],
    ids=["others", "one other", "one fewer", "leaving early", "none"],
)
def test_other_hands_make_another_video(other):
    assert not same_hands(detections(1, 2), other) and not same_hands(other, detections(1, 2))


def test_one_bent_finger_makes_another_hand():
    rows = detections(1).to_pylist()
    for row in rows:
        row["keypoints"][6:9] = [row["keypoints"][5]] * 3
    assert not same_hands(detections(1), pa.Table.from_pylist(rows))
