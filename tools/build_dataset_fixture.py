"""Build the tiny dataset, and its labels-only copy, that every later version of handmill must open.

    python tools/build_dataset_fixture.py

Run it once for each format version. A fixture that has been released is never built again.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from handmill.collection.commit import commit, write_hands
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.extract import extract_video
from handmill.collection.fit import fit_detections
from handmill.collection.job import Job, detector_of
from handmill.collection.pool import discard_parts
from handmill.detection.catalogue import read_description
from handmill.detection.registry import describe
from handmill.hand.synthetic import demo_clip
from handmill.media.encoding import write_video
from handmill.media.probing import probe
from handmill.media.sources import Source
from handmill.settings import Curating, Detecting, Fitting, Settings
from handmill.sharing.card import write_card
from handmill.sharing.export import export
from handmill.storage.dataset import FORMAT_VERSION, Dataset
from handmill.storage.ledger import Batch
from handmill.storage.tables import stream_tables

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / f"v{FORMAT_VERSION}"
SOURCE = Source("synthetic-demo", "synthetic-demo.mp4", "video")
# Four hands are found and three kept, so that the fixture has a rejected one.
SETTINGS = Settings.load(fps=0.8, max_per_video=3)


def collect(dataset: Dataset, video: Path) -> None:
    """What the collect flow does, with the source under a name that is no path of this machine."""
    dataset.update(settings=SETTINGS.only(Detecting) | SETTINGS.only(Fitting) | SETTINGS.only(Curating))
    detector = describe(detector_of(SETTINGS)).model_dump(mode="json") | {"name": SETTINGS.detector}
    job = Job(dataset.folder.uri, dataset.claim, SETTINGS, detector)
    extraction = extract_video(job, job.record(SOURCE, title=SOURCE.uri), probe(video))
    batch = Batch(number=0, sources=extraction.sources, detector=detector, fitted_with=SETTINGS.solver)
    detections = (table for name in extraction.files for table in stream_tables(dataset.folder, name))
    hands = fit_detections(detections, dataset.model, SETTINGS.solver, read_description(detector))
    batch.sha256[batch.hands] = write_hands(dataset.folder, batch, hands)
    commit(dataset, batch)
    discard_parts(dataset.folder, extraction.files)
    write_contact_sheet(dataset)
    write_card(dataset)


def main() -> None:
    for name in ("dataset", "labels"):
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
    with TemporaryDirectory() as scratch, Dataset.create_or_edit(FIXTURES / "dataset") as dataset:
        clip = demo_clip(dataset.model)
        write_video(video := Path(scratch, SOURCE.uri), clip.frames, clip.fps)
        collect(dataset, video)
    export(FIXTURES / "dataset", "labels", FIXTURES / "labels")
    print(f"Wrote {sum(source.kept for source in dataset.ledger)} samples to {FIXTURES}")


if __name__ == "__main__":
    main()
