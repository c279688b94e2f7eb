import itertools
import shutil

import pyarrow.compute as pc
import pytest

from handmill.errors import UsageError
from handmill.sharing.remove import remove
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.reviews import Review, write_review
from tests.sharing.building import build, files_holding, samples_of


def record_of(made, name):
    return next(source for source in made.dataset.ledger if name in source.uri)


def traces(made, source):
    rows = samples_of(made.folder).filter(pc.field("source_id") == source.id).to_pylist()
    marks = [source.id, source.uri, source.digest, source.uploader, source.title[:8].strip("<>")]
    return [*filter(None, marks), *(row["image"]["bytes"][1000:1100] for row in rows)]


def litter(folder, source):
    """All that a source can leave outside the tables."""
    write_review(Folder.at(folder), source.id, Review(verdicts={f"{source.id}-000000-9": "accept"}))
    for name in (
        "kept_videos/{}.mp4",
        "downloads/{}/video.mp4",
        "parts/{}/a.npz",
        "lost_frames/{}.json",
        "overlays/{}.jpg",
    ):
        (path := folder / name.format(source.id)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("footage")


@pytest.mark.parametrize(
    "named", ["-aB3_dEfGh0", "youtu.be/-aB3_dEfGh0?t=3", "https://m.youtube.com/shorts/-aB3_dEfGh0"]
)
def test_a_link_in_any_form_leaves_no_trace(made, copy, run, named):
    source = record_of(made, "youtube")
    litter(copy, source)
    status, said = run("remove", copy, named)
    assert status == 0 and f"Removed {source.id}" in said
    assert not files_holding(copy, *traces(made, source))
    assert (copy / "contact_sheet.jpg").read_bytes() != (made.folder / "contact_sheet.jpg").read_bytes()
    assert samples_of(copy).equals(samples_of(made.folder).filter(pc.field("source_id") != source.id))
    assert not list(verify(Dataset.open(copy)))


def test_a_file_goes_with_its_duplicate_and_does_not_come_back(made, copy, tmp_path):
    assert len(remove(copy, str(made.video))) == 2
    renamed = shutil.copy(made.video, tmp_path / "renamed.mkv")
    build(copy, [made.inputs, renamed])
    assert not files_holding(copy, *traces(made, record_of(made, "sister")), "twin", "renamed")
    assert made.video.exists() and not list(verify(Dataset.open(copy)))
    assert remove(copy, str(made.video)) == []


def test_a_duplicate_goes_alone(made, copy, run):
    assert "footage stays as sister" in run("remove", copy, made.twin)[1]
    assert samples_of(copy).equals(samples_of(made.folder)) and not files_holding(copy, "twin")


def test_a_photo_that_a_stopped_run_had_detected_is_found_by_its_path_when_the_file_is_gone(made, tmp_path):
    photo = shutil.copy(made.photos[0], tmp_path / "secret.jpg")
    build(tmp_path / "out", [photo, made.photos[1]], stop_after_detection=True)
    photo.unlink()
    assert files_holding(tmp_path / "out", "secret")
    remove(tmp_path / "out", str(photo))
    assert not files_holding(tmp_path / "out", "secret")


def test_a_removal_that_is_killed_at_any_write_is_finished_by_the_next(made, tmp_path, monkeypatch):
    source, writing = record_of(made, "sister"), Folder.writing
    marks = [*traces(made, source), "twin"]
    for survived in itertools.count():
        folder, turns = shutil.copytree(made.folder, tmp_path / str(survived)), itertools.count()
        litter(folder, source)

        def dying(self, name, turns=turns, survived=survived, **options):
            if next(turns) == survived:
                raise KeyboardInterrupt
            return writing(self, name, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "writing", dying)
            try:
                remove(folder, source.id)
                break
            except KeyboardInterrupt:
                assert {finding.fault for finding in verify(Dataset.open(folder))} <= {"unfinished"}
        remove(folder, source.id)
        assert not files_holding(folder, *marks) and not list(verify(Dataset.open(folder)))
    assert survived > 6


def test_an_unknown_source_or_a_folder_removes_nothing(made, copy):
    for named in ("nothing", "", "..", "https://user:secret@example.org/a.mp4", str(made.inputs)):
        with pytest.raises(UsageError, match="has no source") as refusal:
            remove(copy, named)
        assert "secret" not in str(refusal.value)
    assert not Dataset.open(copy).info.removed
