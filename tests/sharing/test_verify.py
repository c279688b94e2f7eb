import shutil

import pyarrow.compute as pc
import pytest

from handmill import HandDataset, UsageError
from handmill.collection.curate import settle
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.reviews import Review, write_review
from tests.collecting import killed_after
from tests.sharing.building import build, samples_of


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def swap(path):
    shutil.copy(path.with_name("000001.parquet"), path)


def delete(path):
    path.unlink()


def test_a_sound_dataset_passes(made, run):
    assert run("verify", made.folder) == (0, f"Sound: {len(samples_of(made.folder))} samples.\n")


@pytest.mark.parametrize("name", ["samples/000000.parquet", "outcomes/000000.parquet"])
@pytest.mark.parametrize(
    ("harm", "fault"), [(flip_a_bit, "damaged"), (cut, "damaged"), (delete, "missing"), (swap, "foreign")]
)
def test_harm_is_named_and_repaired(made, copy, run, name, harm, fault):
    harm(copy / name)
    status, said = run("verify", copy)
    assert status == 1 and said.startswith(f"{fault}: {name}") and "Faulty files: 1." in said
    assert run("verify", copy, "--repair")[0] == 0
    assert (copy / name).read_bytes() == (made.folder / name).read_bytes()


@pytest.mark.parametrize("name", ["ledger/000001.json", "ledger/000000.json", "faces.npy"])
@pytest.mark.parametrize("harm", [cut, delete])
def test_a_lost_entry_or_lost_faces_are_rebuilt(made, copy, run, name, harm):
    harm(copy / name)
    status, said = run("verify", copy)
    assert status == 1 and name in said
    assert run("verify", copy, "--repair")[0] == 0
    assert (copy / name).read_bytes() == (made.folder / name).read_bytes()


@pytest.mark.parametrize("name", ["ledger/000001.json", "samples/000001.parquet", "hands/000001.parquet"])
@pytest.mark.parametrize("harm", [cut, delete])
def test_damage_stops_every_command_with_one_line_that_leads_to_the_repair(made, copy, run, name, harm):
    harm(copy / name)
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    for command in (
        lambda: build(copy, [made.download]),
        lambda: run("status", copy),
        lambda: HandDataset(copy),
    ):
        with pytest.raises(UsageError, match=f"{name} is .*handmill verify --repair") as refusal:
            command()
        assert "\n" not in str(refusal.value)
    assert {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()} == before


def test_repair_saves_the_samples_of_damaged_hands_and_leaves_files_that_are_not_its_own(made, copy, run):
    flip_a_bit(copy / "hands/000000.parquet")
    shutil.copy(copy / "samples/000001.parquet", copy / "samples/empty.parquet")
    shutil.copy(copy / "samples/000001.parquet", copy / "samples/000007.parquet")
    (copy / "samples/notes.txt").write_text("mine")
    (copy / "samples/.DS_Store").touch()
    status, said = run("verify", copy, "--repair")
    named = [line.split(" (")[0] for line in said.splitlines()[:-1]]
    assert named == [f"foreign: samples/{name}" for name in ("000007.parquet", "empty.parquet", "notes.txt")]
    assert status == 1 and len(list(copy.glob("damaged/*"))) == 1
    assert (copy / "samples/000000.parquet").read_bytes() == (
        made.folder / "samples/000000.parquet"
    ).read_bytes()


def test_no_shard_is_made_from_hands_that_are_damaged(made, copy):
    flip_a_bit(copy / "hands/000001.parquet")
    write_review(Folder.at(copy), "-aB3_dEfGh0", Review(verdicts={rejected(made): "reject"}))
    with Dataset.edit(copy) as dataset, pytest.raises(UsageError, match="verify --repair"):
        settle(dataset)


@pytest.mark.parametrize("survived", range(3))
def test_a_change_that_is_killed_is_no_damage_and_the_next_writer_finishes_it(made, copy, run, survived):
    write_review(Folder.at(copy), "-aB3_dEfGh0", Review(verdicts={rejected(made): "reject"}))
    with Dataset.edit(copy) as dataset, killed_after(survived, ("ledger/", "outcomes/", "samples/")):
        settle(dataset)
    status, said = run("verify", copy)
    assert status == 0 and "unfinished: samples/000001.parquet" in said
    assert "Sound" in run("verify", copy, "--repair")[1]
    assert samples_of(copy).equals(samples_of(made.folder).filter(pc.field("sample_id") != rejected(made)))


def rejected(made):
    return samples_of(made.folder)["sample_id"][-1].as_py()
