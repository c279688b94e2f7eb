import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from handmill.errors import UsageError
from handmill.media import own_files
from handmill.media.encoding import join_pieces, write_piece, write_video
from handmill.media.photos import read_photo
from handmill.media.sources import plan
from tests.media.clips import picture, run_ffmpeg, write

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
FRAMES = [picture(number) for number in range(3)]


def names(*inputs, **options):
    return [source.name for source in plan(map(str, inputs), **options).sources]


@pytest.fixture
def dataset(tmp_path):
    folder = shutil.copytree(V1 / "dataset", tmp_path / "home" / "set")
    for name in ("overlays/a.jpg", "kept_videos/b.mp4", "downloads/c/video.mp4", "tmp/mine.mp4"):
        write(folder / name)
    write(folder / "mine" / "contact_sheet.jpg")
    return folder


def test_a_dataset_gives_only_the_users_own_media(dataset):
    assert names(dataset) == ["mine/contact_sheet.jpg", "tmp/mine.mp4"]
    assert names(dataset.parents[1]) == ["home/set/mine/contact_sheet.jpg", "home/set/tmp/mine.mp4"]
    assert len(names(dataset, skip_own=False)) == 6


def test_links_lead_to_no_output(dataset, tmp_path):
    write(tmp_path / "links" / "mine.jpg")
    for number, target in enumerate(["kept_videos", "downloads/c", "kept_videos/b.mp4", "contact_sheet.jpg"]):
        (tmp_path / "links" / f"{number}{Path(target).suffix}").symlink_to(dataset / target)
    assert names(tmp_path / "links") == ["mine.jpg"]


def test_named_footage_is_taken_and_a_named_drawing_is_reported(dataset):
    result = plan([str(dataset / name) for name in ("contact_sheet.jpg", "overlays", "kept_videos")])
    assert [source.name for source in result.sources] == ["b.mp4"]
    assert len(result.problems) == 2 and all("handmill" in problem for problem in result.problems)


def test_other_peoples_folders_of_the_same_names_are_searched(tmp_path):
    write(tmp_path / "dataset.json", '{"labels": []}')
    write(tmp_path / "annotations" / "train.json", '{"info": {}}')
    mine = ["contact_sheet.jpg", "curves.png", "downloads/a.mp4", "images/a.jpg", "overlays/a.mp4"]
    for name in mine:
        write(tmp_path / name)
    assert names(tmp_path) == mine


def test_a_marker_lists_what_is_handmills(tmp_path):
    write(tmp_path / own_files.MARKER, own_files.marker(["images"], own_files.marker(["youtube"])))
    for name in ("images/a.jpg", "youtube/a/0.png", "mine/images/a.jpg"):
        write(tmp_path / name)
    assert names(tmp_path) == ["mine/images/a.jpg"]


def test_a_datasets_marker_has_the_last_word(dataset):
    write(
        dataset / own_files.MARKER, own_files.marker(["dataset.json", "overlays", "kept_videos", "downloads"])
    )
    assert names(dataset) == ["contact_sheet.jpg", "mine/contact_sheet.jpg", "tmp/mine.mp4"]


def test_runs_and_exports_without_a_marker(tmp_path):
    for name in ("curves.png", "predictions.jpg", "pck.png", "images/a/a.jpg", "youtube/a/0.png", "mine.jpg"):
        write(tmp_path / name)
    save_file({"weight": np.zeros(1)}, tmp_path / "checkpoint.safetensors", {"handmill": "{}"})
    write(tmp_path / "annotations/train.json", '{"info":{"description": "Hand keypoints from handmill"},')
    write(tmp_path / "youtube_train.json", '{"images":[],\n"annotations":[]}\n')
    write_piece(tmp_path / "piece.h264", FRAMES, 5)
    (tmp_path / "overlays").mkdir()
    run_ffmpeg("-i", tmp_path / "piece.h264", "-c copy -movflags +faststart", tmp_path / "overlays/a.mp4")
    write_video(tmp_path / "overlays/mine.mp4", FRAMES, 5)
    assert names(tmp_path) == ["mine.jpg", "overlays/mine.mp4"]


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_marked_picture_is_known_anywhere_and_looks_the_same(tmp_path, kind):
    Image.fromarray(FRAMES[0]).save(file := io.BytesIO(), kind)
    plain = write(tmp_path / f"plain.{kind}", file.getvalue())
    marked = write(tmp_path / f"marked.{kind}", own_files.marked(file.getvalue()))
    assert names(tmp_path) == [plain.name]
    assert (read_photo(marked).bgr == read_photo(plain).bgr).all()


def test_an_overlay_video_is_known_anywhere(tmp_path):
    write_piece(tmp_path / "piece.h264", FRAMES, 5)
    join_pieces(tmp_path / "copied.mp4", [tmp_path / "piece.h264"], 5)
    with pytest.raises(UsageError, match="handmill drew on it"):
        names(tmp_path / "copied.mp4")
