import json
import shutil

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

from handmill.errors import UsageError
from handmill.hand.affine import moved
from handmill.hand.camera import project
from handmill.hand.skinning import pose_hand
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.sharing.export import export
from handmill.stages import crops
from handmill.storage.dataset import Dataset
from handmill.storage.reviews import Review, write_review
from handmill.storage.schema import PARAMETERS, to_numpy
from tests.sharing.building import encode, files_holding, samples_of

SPLITS = ("train", "val", "test")


def released_samples(root):
    """Each annotation with its image, found as the released set's loader finds them."""
    for split in SPLITS:
        content = json.loads((root / f"youtube_{split}.json").read_text())
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            assert annotation.keys() == {"vertices", "is_left", "image_id", "id"}
            yield split, annotation, images[annotation["image_id"]]


def assert_labels_lie_on_their_pixels(folder, root):
    """The part of each frame under its mesh looks like the part of the crop under the same mesh."""
    rows = samples_of(folder).to_pylist()
    exported = list(released_samples(root))
    assert len(exported) == len(rows)
    for row, (split, annotation, image) in zip(
        sorted(rows, key=lambda row: SPLITS.index(row["split"])), exported, strict=True
    ):
        assert (split, annotation["is_left"]) == (row["split"], row["is_left"])
        assert image["name"] == f"youtube/{row['source_id']}/video/frames/{row['frame_index']}.png"
        frame = cv2.imread(root / image["name"])
        assert frame.shape[:2] == (image["height"], image["width"])
        in_crop = moved(np.array(row["vertices"]), np.array(row["crop"]))
        expected = colours(crops.decode(row["image"]["bytes"]), in_crop)
        assert np.median(np.abs(colours(frame, np.array(annotation["vertices"])) - expected)) < 5


def colours(picture, points):
    return cv2.remap(picture, points[None, :, :2].astype(np.float32), None, cv2.INTER_LINEAR).astype(float)


def test_the_released_layout_takes_frames_from_files_and_kept_videos(made, copy, run, tmp_path):
    (copy / "kept_videos").mkdir()
    shutil.copy(made.download, copy / "kept_videos/-aB3_dEfGh0.mp4")
    status, said = run("export", copy, "--format", "youtube3dhands", "--out", tmp_path / "out")
    assert status == 0 and "black" not in said
    assert_labels_lie_on_their_pixels(copy, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        ".handmill",
        "youtube",
        *(f"youtube_{s}.json" for s in SPLITS),
    }


def test_labels_follow_a_smaller_copy(made, tmp_path):
    small = encode(
        made.download, tmp_path / "A title [-aB3_dEfGh0].mp4", "-vf", "scale=480:360", "-crf", "18"
    )
    export(made.folder, "youtube3dhands", tmp_path / "out", [str(small)])
    assert_labels_lie_on_their_pixels(made.folder, tmp_path / "out")
    assert {
        image["width"] for *_, image in released_samples(tmp_path / "out") if "-aB3" in image["name"]
    } == {480}


def test_the_crops_stand_in_for_a_video_that_changed(made, copy, run, tmp_path):
    (copy / "kept_videos").mkdir()
    shutil.copy(made.video, copy / "kept_videos/-aB3_dEfGh0.mkv")
    status, said = run(
        "export", copy, "--format", "youtube3dhands", "--out", tmp_path / "out", "--no-download"
    )
    assert status == 1 and "black around the crops" in said and "content differs" in said
    assert_labels_lie_on_their_pixels(copy, tmp_path / "out")


def test_coco_opens_in_its_own_library_with_joints_on_the_crops(made, tmp_path):
    export(made.folder, "coco", tmp_path)
    rows = {row["sample_id"]: row for row in samples_of(made.folder).to_pylist()}
    for split in SPLITS:
        coco = COCO(tmp_path / f"annotations/{split}.json")
        assert len(coco.loadCats(coco.getCatIds())[0]["keypoints"]) == 21
        for image in coco.loadImgs(coco.getImgIds()):
            [annotation] = coco.loadAnns(coco.getAnnIds(imgIds=image["id"], iscrowd=False))
            row, triples = rows.pop(annotation["sample_id"]), np.reshape(annotation["keypoints"], (21, 3))
            assert row["split"] == split
            assert (tmp_path / "images" / image["file_name"]).read_bytes() == row["image"]["bytes"]
            joints, shown = (
                moved(np.array(row["joints_2d"]), np.array(row["crop"])),
                triples[:, 2] > 0,
            )
            assert shown.sum() == annotation["num_keypoints"] and not triples[~shown].any()
            np.testing.assert_allclose(triples[shown, :2], joints[shown], atol=0.01)
            assert ((triples[:, 2] == 2) == (shown & (np.array(row["visibility"]) >= 0.5))).all()
            np.testing.assert_allclose(annotation["joints_3d"], row["joints_3d"], atol=1e-6)
            projected = project(np.array(annotation["joints_3d"]), np.array(image["K"]))
            np.testing.assert_allclose(projected, joints, atol=0.02)
            assert (image["source_uri"], image["frame_index"]) == (row["source_uri"], row["frame_index"])
            corner, size = np.reshape(annotation["bbox"], (2, 2))
            assert (corner <= triples[shown, :2]).all() and (triples[shown, :2] <= corner + size).all()
    assert not rows


def test_obj_meshes_are_those_of_the_parameters_and_face_outward(made, tmp_path):
    export(made.folder, "obj", tmp_path)
    samples = samples_of(made.folder)
    sides = to_numpy(samples, "is_left")
    meshes = pose_hand(made.dataset.model, *(to_numpy(samples, name) for name in PARAMETERS), sides).vertices
    assert sides.any() and not sides.all()
    for row, mesh in zip(samples.select(["source_id", "sample_id"]).to_pylist(), meshes, strict=True):
        values = np.loadtxt(tmp_path / f"meshes/{row['source_id']}/{row['sample_id']}.obj", usecols=(1, 2, 3))
        np.testing.assert_allclose(values[:778], mesh, atol=2e-5)
        assert np.linalg.det((mesh - mesh.mean(axis=0))[values[778:].astype(int) - 1]).sum() > 0


def test_the_overlay_has_the_labelled_frames_with_meshes_on_them(made, run, tmp_path):
    run("export", made.folder, "--format", "video", "--out", tmp_path, "--videos", made.download)
    assert len(list((tmp_path / "overlays").iterdir())) == 3
    assert len(probe(tmp_path / "overlays/photos.mp4").pts) == 2
    rows = [row for row in samples_of(made.folder).to_pylist() if row["source_id"] == "-aB3_dEfGh0"]
    overlay = probe(tmp_path / "overlays/-aB3_dEfGh0.mp4")
    assert len(overlay.pts) == len({row["frame_index"] for row in rows}) and overlay.fps == pytest.approx(5)
    joints = {row["frame_index"]: np.array(row["joints_2d"]) for row in rows}
    plain_frames = read_frames(probe(made.download), joints)
    for drawn, plain in zip(read_frames(overlay, range(len(joints))), plain_frames, strict=True):
        at = joints[plain.index]
        assert np.abs(colours(drawn.bgr, at) - colours(plain.bgr, at)).mean() > 15
        assert np.median(cv2.absdiff(drawn.bgr, plain.bgr)) < 4


def test_the_labels_hold_no_picture_and_no_path(made):
    thumbnails = [source.fingerprint[:200] for source in made.dataset.ledger if source.fingerprint]
    assert all(files_holding(made.folder, secret) for secret in [b"JFIF", *thumbnails])
    assert not files_holding(made.labels, b"JFIF", b"\x89PNG", *thumbnails)
    for published in (made.folder, made.labels):
        assert not files_holding(published, "private-folder", str(made.folder.parent))
    labels, samples = samples_of(made.labels), samples_of(made.folder)
    assert set(labels.column_names) ^ set(samples.column_names) == {"image", "fingerprint"}
    assert labels.drop_columns(["fingerprint", "source_uri"]).equals(
        samples.drop_columns(["image", "source_uri"])
    )


def test_a_verdict_that_the_shards_do_not_have_yet_is_honoured(copy, tmp_path):
    [row] = samples_of(copy).slice(0, 1).to_pylist()
    write_review(Dataset.open(copy).folder, row["source_id"], Review(verdicts={row["sample_id"]: "reject"}))
    export(copy, "labels", tmp_path / "out")
    assert not files_holding(tmp_path / "out", row["sample_id"])


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(copy, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "README.md").write_text("mine")
    with pytest.raises(UsageError, match="already holds README"):
        export(copy, "labels", out)
    with pytest.raises(UsageError, match="belongs to the dataset"):
        export(copy, "obj", copy / "samples/meshes")
    (copy / "samples/000001.parquet").write_bytes(b"cut")
    with pytest.raises(UsageError, match=r"000001\.parquet is damaged"):
        export(copy, "coco", out)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("README.md", "mine")]


def test_a_depth_sequence_is_exported_from_its_crops_and_cannot_be_restored(copy, run, tmp_path):
    ledger = Dataset.open(copy).ledger
    for source in ledger:
        source.kind = "depth"
    for batch in ledger.batches:
        ledger.save(batch)
    status, said = run("export", copy, "--format", "video", "--out", tmp_path / "out")
    assert status == 1 and "black around the crops" in said
    export(copy, "labels", tmp_path / "labels")
    status, said = run("restore", tmp_path / "labels", "--out", tmp_path / "back")
    assert status == 1 and "neither a video nor a photo" in said
