"""Whatever a user does, nothing is lost unasked, and the summary agrees with the shards."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from handmill.collection.summary import Summary
from handmill.detection.protocol import Hand
from handmill.errors import DamageError
from handmill.media.encoding import write_video
from handmill.sharing.remove import remove
from handmill.sharing.repair import repair
from handmill.sharing.verify import verify
from handmill.storage.dataset import Dataset
from handmill.web.library import Library
from handmill.web.viewer import Verdicts, Viewer
from tests.collecting import collect, killed_after
from tests.flows.runs import samples
from tests.web.datasets import LENIENT, clip

NAMES = st.sampled_from("abcd")
FILTERS = [{"min_confidence": 0.7}, {"min_confidence": 0}]
PARTS = [{"start": 0.2}, {"end": 0.6}, {"reset": "start,end"}]
MOTION = [{"motion": True}, {"motion": True, "focal_px": 90}, {"motion": False}, {"fov_deg": 70}]
OPTIONS = st.sampled_from([{}, {}, {"fps": 2.5}, {"fps": 5}, *FILTERS, *PARTS, *MOTION])
OWN_FILES = ("tmp/notes.txt", "tmp/" + "0" * 32, "README.md", "thesis.txt")


class Shades:
    """A quick detector for videos of plain shades. Each shade stands for one pose of the rendered hand."""

    def detect(self, path, frames):
        for frame in frames:
            pose = round(float(frame.bgr.mean()) / 3.5)
            yield frame, [Hand(clip().joints_2d[pose] / 10, np.full(21, 0.6 + 0.3 * (pose % 2)), False)]


class Session(RuleBasedStateMachine):
    """`rows` are the samples as the last command left them. A file's version shows in its width."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.inputs, self.out = self.root / "clips", self.root / "out"
        self.files, self.rows, self.verdicts, self.removed, self.salvaged = {}, {}, {}, set(), set()
        self.is_damaged, self.versions = False, 0

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize()
    def begin(self):
        for folder in (self.inputs, self.out / "tmp"):
            folder.mkdir(parents=True)
        for name in OWN_FILES:
            (self.out / name).write_text("mine")
        for name in "ab":
            self.edit(name)
        self.run(["a"], {"detector": f"{__name__}:Shades"} | LENIENT)

    @rule(name=NAMES)
    def edit(self, name):
        first, self.versions = self.versions * 4 % 68, self.versions + 1
        frames = [np.full((48, 64 + 2 * self.versions, 3), 3.5 * (first + n), np.uint8) for n in range(4)]
        write_video(self.inputs / f"{name}.mp4", frames, 5)
        self.files[name] = self.versions

    @rule(name=NAMES, new=NAMES, is_copy=st.booleans())
    def rename(self, name, new, is_copy):
        if name in self.files and name != new:
            (shutil.copy if is_copy else shutil.move)(self.inputs / f"{name}.mp4", self.inputs / f"{new}.mp4")
            self.files[new] = self.files[name] if is_copy else self.files.pop(name)

    @rule(names=st.lists(NAMES, unique=True), options=OPTIONS, survived=st.none() | st.integers(0, 12))
    def collect(self, names, options, survived):
        names = [name for name in names if name in self.files] or list(self.files)
        if survived is not None and not self.is_damaged:
            with killed_after(survived):
                collect([self.inputs / f"{name}.mp4" for name in names], self.out, **options)
        try:
            self.run(names, options, was_killed=survived is not None)
        except DamageError:
            assert self.is_damaged

    def run(self, names, options, was_killed=False):
        summary = collect([self.inputs / f"{name}.mp4" for name in names], self.out, **options)
        assert summary.ok and not self.is_damaged
        before, listed = self.rows, {self.files[name] for name in names}
        self.note(summary)
        ledger = Dataset.open(self.out).ledger
        version = {source.id: (source.width - 64) // 2 for source in ledger if source.is_detected}
        assert len(set(version.values())) == len(version), "no footage is in twice"
        done = {version[source.id] for source in ledger if source.state == "done"}
        assert listed - self.removed <= done
        told = {change.source_id for change in summary.changes}
        for source in {row["source_id"] for name, row in before.items() if self.rows.get(name) != row}:
            record = ledger.get(source)
            is_replaced = record.state == "replaced" and record.uri[0] in names
            is_asked = options in FILTERS or (options and version[source] in listed)
            assert is_asked or is_replaced or source in self.salvaged
            assert was_killed or source in told

    def note(self, summary):
        table = samples(self.out).select(["sample_id", "source_id", "split", "joints_3d"])
        self.rows = {row["sample_id"]: row for row in table.to_pylist()}
        kept = Counter({source.id: source.kept for source, _ in summary.collected.values()})
        assert summary.kept == len(table) == len(self.rows)
        assert Counter(table["source_id"].to_pylist()) == kept
        assert not list(verify(Dataset.open(self.out)))
        shown = {source.id for source, _ in summary.collected.values() if source.state == "done"}
        for name, (source, verdict) in self.verdicts.items():
            assert (name in self.rows) == (verdict == "accept" and source in shown)

    @precondition(lambda self: not self.is_damaged)
    @rule(pick=st.integers(0, 99), verdict=st.sampled_from(["accept", "reject"]))
    def review(self, pick, verdict):
        library = Library(self.out)
        if len(index := library.index):
            [name], source = index.ids_of([row := pick % len(index)]), index.sources[index.source[row]]
            Viewer(library).judge(Verdicts(verdicts={name: verdict}))
            self.verdicts[name] = (source.id, verdict)
            library.catch_up()
            self.settled(lambda other: other == name)

    @precondition(lambda self: not self.is_damaged)
    @rule(pick=st.integers(0, 99))
    def remove(self, pick):
        if sources := [source for source in Dataset.open(self.out).ledger if source.is_detected]:
            remove(self.out, (source := sources[pick % len(sources)]).id)
            self.removed.add((source.width - 64) // 2)
            self.verdicts = {name: each for name, each in self.verdicts.items() if each[0] != source.id}
            self.settled(lambda name: name.startswith(source.id))

    @precondition(lambda self: not self.is_damaged)
    @rule(
        folder=st.sampled_from(["ledger", "samples", "outcomes", "hands"]),
        pick=st.integers(0, 9),
        cut=st.booleans(),
    )
    def damage(self, folder, pick, cut):
        if paths := sorted((self.out / folder).glob("0*")):
            path, self.is_damaged = paths[pick % len(paths)], True
            if folder == "hands":
                batch = Dataset.open(self.out).ledger.batch(int(path.stem))
                self.salvaged.update(batch.source_ids)
                self.verdicts = {
                    n: each for n, each in self.verdicts.items() if n in self.rows or each[1] == "reject"
                }
            path.write_bytes(path.read_bytes()[:50]) if cut else path.unlink()

    @rule()
    def repair(self):
        repair(self.out)
        self.is_damaged = False
        self.settled(lambda _: False)

    def settled(self, may_change):
        before = self.rows
        self.note(Summary.of(Dataset.open(self.out)))
        assert all(
            may_change(name) for name in {*before, *self.rows} if before.get(name) != self.rows.get(name)
        )

    @invariant()
    def the_users_files_stay(self):
        assert all((self.out / name).read_text() == "mine" for name in OWN_FILES)
        assert {path.stem for path in self.inputs.iterdir()} == set(self.files)


TestSession = Session.TestCase
TestSession.settings = settings(
    max_examples=20, stateful_step_count=20, suppress_health_check=list(HealthCheck)
)
