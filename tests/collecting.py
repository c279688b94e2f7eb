"""Datasets made by the collection's plain functions, without Prefect."""

import itertools
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from handmill.collection import extract
from handmill.collection.batches import run_stages
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.curate import commit, filter_batch
from handmill.collection.downloads import Media
from handmill.collection.job import record_of
from handmill.collection.run import Request, open_run
from handmill.errors import SourceError
from handmill.media.sources import plan
from handmill.settings import Settings
from handmill.sharing.card import write_card
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch


def collect(inputs, out, downloads=None, facts=None, stop_after_detection=False, fetch=None, **settings):
    """What the flow does. `downloads` are the files behind links, by id, and `facts` what their site says."""

    def find_hands(job):
        if job.source.kind == "photo":
            return extract.detect_photos(job)
        media = Media.of_file(job)
        if job.source.kind == "link":
            media = (
                fetch(job)
                if fetch
                else Media(record_of(job.source, **facts or {}), Path(downloads[job.source.id]))
            )
        return extract.detect_video(job, extract.sample_frames(job, media))

    def write(batches):
        for batch in () if stop_after_detection else batches:
            run.write(filter_batch(run.dataset, run_stages(run.workspace, batch)))

    with open_run(Request(plan(map(str, inputs)), str(out), Settings.load(**settings))) as run:
        write(run.outdated_batches())
        while True:
            while run.jobs:
                try:
                    result = find_hands(job := run.jobs.popleft())
                except SourceError as error:
                    result = error
                write(run.add(job, result))
            write(run.drain())
            if not run.jobs:
                break
        summary = run.finish()
        write_contact_sheet(run.dataset)
        write_card(run.dataset)
    return summary


def add_batch(dataset, sources, hands, **facts):
    """Commit a table of fitted hands, or None, in place of any earlier rows of its sources."""
    draft = Draft(Batch(number=dataset.ledger.next_number, sources=sources, **facts))
    if hands:
        draft.write(dataset.folder, "hands", hands.schema, [hands])
    commit(dataset, draft)


@contextmanager
def killed_after(survived, prefixes=("",)):
    """Stop the block once that many files of such names have appeared. The list says whether it was."""
    move, turns, stopped = Folder.move, itertools.count(), []

    def dying(folder, staged, name):
        if name.startswith(prefixes) and not name.startswith("claims") and next(turns) >= survived:
            stopped.append(name)
            raise KeyboardInterrupt
        move(folder, staged, name)

    with mock.patch.object(Folder, "move", dying), suppress(KeyboardInterrupt):
        yield stopped
