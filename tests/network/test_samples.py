"""HandDataset, its views and its order."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import pyarrow.dataset
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import handmill
from handmill.errors import UsageError
from handmill.hand.affine import compose, inverse, moved
from handmill.hand.camera import project
from handmill.hand.model import load_model
from handmill.network.data import samples as reader
from handmill.network.data import views
from handmill.network.data.rendered import WithRendered, chances_to_stay
from handmill.network.data.samples import Draw, HandDataset, training_batches
from handmill.rendering import renderer
from handmill.rendering.shading import PART
from handmill.stages import crops
from tests.network.building import build


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([96, 192]))
def test_a_dot_and_its_label_move_together(seed, mirror, size_px):
    random = np.random.default_rng(seed)
    dot, picture = random.integers(100, 156, 2), np.zeros((256, 256, 3), np.uint8)
    cv2.circle(picture, dot.tolist(), 9, (255, 255, 255), cv2.FILLED)
    view = views.view_map(size_px, mirror, random)
    red = views.cut_view(crops.encode(picture), view, size_px)[..., 0].astype(float)
    centre = (np.indices(red.shape)[::-1] * red).sum(axis=(1, 2)) / red.sum()
    np.testing.assert_allclose(centre, moved(dot[None], view)[0], atol=0.2)
    np.testing.assert_allclose(compose(inverse(view), view), np.eye(2, 3), atol=1e-9)


def test_items_are_the_shards_rows(dataset):
    samples = handmill.HandDataset(Path(dataset))
    stored = pyarrow.dataset.dataset(f"{dataset}/samples").to_table(["sample_id"])["sample_id"].to_pylist()
    assert [item["sample_id"] for item in samples] == stored
    assert [len(HandDataset(dataset, split)) for split in ("train", "val", "test")] == [37, 12, 12]
    assert len(HandDataset([dataset, dataset], "val")) == 24
    item = HandDataset(dataset, augment=True, mirror_left=True)[-1]
    assert item["image"].shape == (3, 192, 192) and item["is_left"]
    in_frame = project(item["joints_3d"], item["K"]).numpy()
    np.testing.assert_allclose(moved(in_frame, item["crop"].numpy()), item["joints_2d"], atol=0.01)


def test_a_mirrored_left_hand_is_the_right_hand(dataset):
    right, left = (HandDataset(dataset, split, mirror_left=True)[3] for split in ("val", "test"))
    assert (right["image"].float() - left["image"]).abs().mean() < 2
    assert (right["vertices"] - left["vertices"]).abs().max() < 1.5


def test_workers_deliver_every_sample_and_augment_afresh(dataset):
    samples = pickle.loads(pickle.dumps(HandDataset(dataset, "val", augment=True, size_px=64)))
    loader = DataLoader(samples, 12, sampler=samples.shuffled(0), num_workers=1)
    [first], [second] = loader, loader
    assert first["sample_id"] == second["sample_id"] and len(set(first["sample_id"])) == 12
    assert not torch.equal(first["vertices"], second["vertices"])


def test_a_shuffled_pass_reads_each_row_group_once_and_holds_few(dataset, monkeypatch):
    monkeypatch.setattr(reader, "WINDOW_GROUPS", 2)
    samples, reads = HandDataset([dataset] * 3), []
    read = samples._read
    monkeypatch.setattr(samples, "_read", lambda group: reads.append(group) or read(group))
    order = samples.shuffled(1)
    for row in order:
        samples.stored(row)
    assert sorted(order) == list(range(len(samples))) != order
    assert len(reads) == 9 and len(samples._recent) == 2


def test_processes_share_the_batches_that_one_would_take_from_any_step(dataset):
    samples = HandDataset(dataset, "val")
    whole = list(training_batches(samples, 8, 0, range(6), slice(None)))
    assert sorted(draw.row for batch in whole[:3] for draw in batch) == sorted([*range(12)] * 2)
    assert list(training_batches(samples, 8, 0, range(4, 6), slice(1, None, 2))) == [
        b[1::2] for b in whole[4:]
    ]


def test_a_rendered_hand_is_drawn_where_its_label_is(dataset, monkeypatch):
    def silhouette(bgr, geometry, surfaces, *_):
        bgr[:] = 255 * (surfaces[..., PART, None] > 0.5)

    monkeypatch.setattr(views, "disturb", lambda rgb, _: rgb)
    monkeypatch.setattr(renderer, "shade", silhouette)
    monkeypatch.setattr(renderer, "degrade", lambda bgr, size_px, _: cv2.resize(bgr, (size_px, size_px)))
    monkeypatch.setattr(renderer, "_CUT_OFF_SHARE", 0)
    mixed = WithRendered(HandDataset(dataset, "train", size_px=96, augment=True), load_model(), 1, draws=5)
    for seed in range(5):
        item = mixed[Draw(0, seed)]
        x, y = item["vertices"][:, :2].round().long().clamp(0, 95).T
        assert (item["image"][0, y, x] > 30).float().mean() > 0.95 and (item["image"][0] == 0).any()


def test_the_largest_sources_give_way_to_rendered_hands_first():
    assert chances_to_stay({"a": 10, "b": 90, "c": 100}, 0.5) == {"a": 1, "b": 0.5, "c": 0.45}


def test_damage_and_mistakes_are_named(tmp_path):
    samples = HandDataset(build(tmp_path, only=[0, 9]))
    (tmp_path / "samples/000000.parquet").write_bytes(b"cut short")
    with pytest.raises(UsageError, match=r"000000\.parquet: it has been rewritten"):
        samples[0]
    with pytest.raises(UsageError, match=r"000000\.parquet"):
        HandDataset(tmp_path)
    with pytest.raises(UsageError, match="not 'validation'"):
        HandDataset(tmp_path, "validation")
