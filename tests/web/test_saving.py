"""The dataset browser with two tabs, a server that dies, runs, and other stores and models."""

import random
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from pyarrow import fs

from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.reviews import read_reviews
from tests.web.datasets import add, bent, detections, samples
from tests.web.test_library import filter_again
from tests.web.viewing import agrees_with_the_shards, counts, is_saved, shows, tile


@pytest.fixture
def server(page, view, out):
    page.goto((server := view(out)).address)
    shows(page, "wave-000010-0")
    return server


def verdicts(out):
    return {
        name: each
        for review in read_reviews(Folder.at(out)).values()
        for name, each in review.verdicts.items()
    }


def warns(page, text):
    expect(page.locator(".unsaved")).to_contain_text(re.compile(f"Not saved: {text}"))


@contextmanager
def not_polling(page):
    """As in the second before a page hears of a change."""
    is_saved(page)
    page.route("**/api/status", lambda route: route.abort())
    expect(page.locator("#status .bad")).to_be_visible()
    yield
    page.unroute("**/api/status")


def test_a_second_tab_cannot_accept_what_the_first_rejected(page, server, new_tab, out):
    (second := new_tab()).goto(server.address)
    agrees_with_the_shards(second, out)
    with not_polling(second):
        page.keyboard.press("r")
        is_saved(page)
        second.keyboard.press("Shift+Enter")
        warns(second, "the acceptance of 35 hands. wave-000010-0 has changed")
    expect(tile(second, "wave-000010-0")).to_have_attribute("data-verdict", "reject")
    assert verdicts(out) == {"wave-000010-0": "reject"}
    agrees_with_the_shards(second, out)
    second.keyboard.press("Shift+Enter")
    expect(page.locator(".tile[data-verdict=accept]")).to_have_count(34)
    assert verdicts(out)["wave-000010-0"] == "reject"

    second.keyboard.press("p")
    shows(second, "wave-000010-0")
    second.keyboard.press("a")
    expect(tile(page, "wave-000010-0")).to_have_attribute("data-verdict", "accept")
    page.keyboard.press("z")
    warns(page, "undoing the rejection of wave-000010-0")
    expect(tile(page, "wave-000010-0")).to_have_attribute("data-verdict", "accept")
    assert verdicts(out)["wave-000010-0"] == "accept"


def test_a_refused_correction_is_kept_over_the_other_tabs(page, server, new_tab, out):
    (second := new_tab()).goto(server.address)
    for each, keys in ((page, ["f"]), (second, ["Tab", "Shift+ArrowDown"])):
        shows(each, "wave-000010-0")
        for key in ("e", *keys):
            each.keyboard.press(key)
    page.keyboard.press("Enter")
    expect(page.locator("#corrector")).to_be_hidden()
    second.keyboard.press("Enter")
    warns(second, "the correction of wave-000010-0")
    expect(second.locator("#side")).to_have_text("Make it a right hand")
    second.keyboard.press("Enter")
    expect(second.locator("#corrector")).to_be_hidden()
    edit = read_reviews(Folder.at(out))["wave"].edit_of("wave-000010-0")
    assert edit.flipped and list(edit.pins) == [0]

    for key in ("e", "f"):
        second.keyboard.press(key)
    is_saved(page)
    page.keyboard.press("r")
    expect(tile(second, "wave-000010-0")).to_have_attribute("data-verdict", "reject")
    second.keyboard.press("Enter")
    warns(second, "the correction of wave-000010-0, and 1 more")
    assert verdicts(out)["wave-000010-0"] == "reject"


def test_work_outlasts_a_killed_server_and_a_reload_and_no_hand_is_skipped(page, view, out):
    (server := view(out)).stop()
    port = server.address.rpartition(":")[2]
    with subprocess.Popen(
        [sys.executable, "-m", "handmill", "view", out, "--port", port], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            page.goto(f"{server.address}/#review=none")
            agrees_with_the_shards(page, out)
            page.keyboard.press("Shift+Enter")
            expect(page.locator(".toast")).to_contain_text("Accepted 35 hands")
            shows(page, "wave-000045-0")
        finally:
            process.kill()
    expect(tile(page, "wave-000047-0")).to_be_visible()
    for key, then in (("r", 46), ("r", 47), ("z", 46)):
        page.keyboard.press(key)
        shows(page, f"wave-0000{then}-0")
    warns(page, "the rejection of wave-000045-0, and 2 more. The server does not answer")
    expect(tile(page, "wave-000045-0")).to_contain_text("not saved")
    server.start()
    agrees_with_the_shards(page, out)
    assert verdicts(out) == {f"wave-0000{frame}-0": "accept" for frame in range(10, 45)} | {
        "wave-000045-0": "reject"
    }
    page.keyboard.press("n")
    shows(page, "mirror-000007-0")  # the 36th after wave-000045-0

    page.route("**/api/verdicts", lambda route: route.abort())
    page.keyboard.press("r")
    warns(page, "the rejection of mirror-000007-0")
    page.reload()
    warns(page, "the rejection of mirror-000007-0")
    page.unroute("**/api/verdicts")
    is_saved(page)
    assert "mirror-000007-0" not in samples(out)


def test_a_change_waits_for_its_answer_a_full_disk_and_its_own_dataset(page, server, out, tmp_path):
    (out / "reviews").write_text("a file in the folder's place")
    page.keyboard.press("r")
    warns(page, "the rejection of wave-000010-0")
    server.start(
        other := shutil.copytree(
            out, tmp_path / "other", ignore=shutil.ignore_patterns("reviews", "claims", "tmp")
        )
    )
    warns(page, ".*This address now serves the dataset .*other")
    assert verdicts(other) == {}
    server.stop()
    (out / "reviews").unlink()
    server.start(out)
    is_saved(page)

    page.route("**/api/verdicts", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("r")
    is_saved(page)
    expect(page.locator(".unsaved")).to_be_hidden()
    assert verdicts(out) == dict.fromkeys(["wave-000010-0", "wave-000011-0"], "reject")

    server.stop()
    page.keyboard.press("z")
    warns(page, "undoing the rejection of wave-000011-0")
    page.get_by_role("button", name="Discard").click()
    expect(tile(page, "wave-000011-0")).to_have_attribute("data-verdict", "reject")


def test_the_page_follows_a_run_with_another_threshold(page, server, out):
    page.click("[data-outcome=all]")
    shows(page, "wave-000000-0")
    expect(page.locator("#facts")).to_contain_text("Dropped: low confidence")
    with Dataset.edit(out) as dataset:
        filter_again(dataset, min_confidence=0.4)
    expect(page.locator("#facts")).to_contain_text("Kept")
    expect(page.locator("[type=number][aria-label=min_confidence]")).to_have_value("0.4")
    expect(page.locator("[data-outcome=kept]")).to_have_text("Kept103")
    agrees_with_the_shards(page, out)


@pytest.mark.parametrize("kind", ["mano", "s3"])
def test_after_random_keys_the_page_shows_what_the_shards_hold(page, view, tmp_path, request, kind):
    """The server stops and starts on the way. Undoing everything then gives the first shards again."""
    source = detections(
        "bent", range(0, 48, 4), confidence=lambda at: 0.4 + at / 80, hands=lambda _, joints: [bent(joints)]
    )
    out = add(tmp_path / "set", source, model=request.getfixturevalue("stand_in") if kind == "mano" else None)
    if kind == "s3":
        local, out = out, f"{request.getfixturevalue('bucket')}/set"
        folder = Folder.at(out)
        fs.copy_files(str(local), folder.root, destination_filesystem=folder.filesystem, use_threads=False)
    before, choose, server = samples(out), random.Random(kind), view(out)
    page.goto(f"{server.address}/#outcome=all")
    counts(page, 12)
    agrees_with_the_shards(page, out)

    def press(count, keys):
        for key in choose.choices(keys, k=count):
            page.keyboard.press(key)

    for keys in [["f"]] if kind == "s3" else [["f"], ["Tab", "Shift+ArrowLeft"]]:
        press(6, ["r", "r", "u", "z", "y", "ArrowLeft", "ArrowRight"])
        server.stop()
        press(4, ["r", "u", "z", "ArrowRight"])
        server.start()
        is_saved(page)
        for key in ("e", *keys, "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#corrector")).to_be_hidden()
        page.keyboard.press("a")
        agrees_with_the_shards(page, out)
    assert samples(out) != before
    press(25, ["z"])
    agrees_with_the_shards(page, out)
    expect(page.locator(".unsaved")).to_be_hidden()
    assert samples(out) == before
