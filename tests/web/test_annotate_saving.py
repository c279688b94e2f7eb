"""The annotation page on a solved project: truthful states, two tabs, and a server that dies."""

import random
import re
import shutil
import threading

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from handmill.annotation.depth.crop import CROP_PX
from handmill.annotation.outcome import Outcome
from handmill.annotation.project import Project
from handmill.annotation.proposals import Proposals
from handmill.annotation.terms.marks import Marks
from handmill.hand.affine import moved
from handmill.hand.camera import project as to_pixels
from handmill.media.encoding import write_video
from tests.annotation.scene import K
from tests.web.annotating import (
    CONFIRMED,
    INFERRED,
    expect_open,
    joint,
    on_screen,
    says,
    shown_pixels,
    started,
)
from tests.web.browser import covered_controls, drag
from tests.web.datasets import samples


@pytest.fixture
def server(solved, tmp_path, edit):
    return edit(shutil.copytree(solved[0], tmp_path / "copy") / "project")


def visit(page, server, frame):
    page.goto(f"{server.address}/#{frame}")
    expect_open(page, frame)
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def warns(page, text):
    expect(page.locator(".unsaved")).to_contain_text(re.compile(f"Not saved: {text}"))


def shows_the_shards(page, project, frame, out):
    (row,) = (row for row in samples(out).values() if row["frame_index"] == frame)
    np.testing.assert_allclose(shown_pixels(page, project.crop(frame)), row["keypoints"], atol=0.05)


def test_only_what_the_dataset_holds_reads_solved(page, server, solved):
    project = server.subject
    says(visit(page, server, INFERRED), "Solved, uncertainty")
    shows_the_shards(page, project, INFERRED, project.folder / "dataset")
    expect(page.locator("#solving")).to_have_text("The dataset is up to date.")
    for width in (1280, 1024):
        page.set_viewport_size({"width": width, "height": 640})
        assert covered_controls(page, "header, main") == []

    before = project.crop(INFERRED)
    press(page, "l")
    page.mouse.click(*on_screen(page, "#scene", to_pixels(solved[1][INFERRED, :1], K)[0]))
    for change in (None, "f"):
        press(page, *filter(None, [change]))
        says(page, "A guess")
        expect(page.locator("#solving")).to_contain_text("lacks your latest changes")
        expect_open(page, INFERRED)
        press(page, "z")
        says(page, "Solved, uncertainty")
        expect_open(page, INFERRED)
    assert np.array_equal(project.crop(INFERRED).codes, before.codes)
    assert not project.is_located_by_person(INFERRED)

    with Project(project.folder) as other:
        solution = other.solution()
        solution.outcomes[INFERRED] = Outcome.UNEXPLAINED
        other.save_solution(solution)
    says(page, "Left out of the dataset")
    press(page, ".")
    says(page, "Not in the dataset")
    expect(page.locator("#solving")).to_contain_text("interrupted")


def test_an_impossible_edit_ends_the_confirmation_until_it_is_undone(page, server):
    before = server.subject.marks()
    drag(visit(page, server, CONFIRMED), joint(page, 4), 150, -150)
    expect(page.locator(".toast")).to_contain_text("no longer confirmed")
    assert not server.subject.marks()[CONFIRMED].confirmed
    press(page, "z")
    expect(page.locator("#note")).to_have_text("It is in the dataset.")
    assert server.subject.marks() == before


def test_a_drag_outlasts_the_server_and_never_reaches_another_project(page, server, tmp_path):
    own, other = server.location, shutil.copytree(server.location, tmp_path / "copy/other")
    visit(page, server, INFERRED)
    server.stop()
    drag(page, joint(page, 8), 0, 12)
    says(page, "Not saved")
    press(page, "Enter")
    expect(page.locator(".toast")).to_contain_text("not confirmed")
    server.start(other)
    warns(page, "the marks of frame 3. This address now serves the project .*other")
    assert INFERRED not in server.subject.marks()
    project = server.start(own).subject
    says(page, "Draft, saved")
    pixel = project.marks()[INFERRED].joints[8].pixel
    np.testing.assert_allclose(shown_pixels(page, project.crop(INFERRED))[8], pixel, atol=0.01)
    with page.expect_response(lambda answer: answer.request.post_data == '{"frame":4}'):
        press(page, ".")
    page.goto(server.start().address)
    expect_open(page, 4)


def test_an_old_tab_cannot_overwrite_confirmed_marks(page, server, new_tab):
    old = visit(new_tab(), server, INFERRED)
    old.route("**/api/status", lambda route: route.abort())
    press(visit(page, server, INFERRED), "Enter")
    expect(page.locator("#totals")).to_contain_text("2 of 5")
    confirmed = server.subject.marks()
    drag(old, joint(old, 8), 0, 12)
    warns(old, "the marks of frame 3. Frame 3 has changed")
    old.unroute("**/api/status")
    says(old, "Confirmed")
    assert server.subject.marks() == confirmed


def test_a_solve_that_is_stopped_or_interrupted_leaves_the_page_working(page, server, monkeypatch):
    def endless(_, progress):
        while not threading.Event().wait(0.02):
            progress("Tracking", 0.5)

    monkeypatch.setattr("handmill.web.annotate.solve", endless)
    visit(page, server, INFERRED)
    for end, text in ((page.locator("#stop").click, "stopped"), (server.stop, "does not answer")):
        press(page, "s")
        expect(page.locator("#solving")).to_contain_text("Tracking… 50%")
        end()
        expect(page.locator("#solving")).to_contain_text(text)
    server.start()
    expect(page.locator("#solving")).to_contain_text("The solve was interrupted")
    expect(page.locator("#solve")).to_be_enabled()


def test_a_proposal_is_shown_over_its_colour_frame_and_only_needs_confirming(page, edit, tmp_path):
    pixels, colour = to_pixels(started(tmp_path), K), np.zeros((5, 240, 320, 3), np.uint8)
    pixels[INFERRED, 17:] += [[0, 0], [1, 1], [2, 2], [3, 3]]  # which the depth alone would not give
    cv2.circle(colour[INFERRED], tip := pixels[INFERRED, 8].round().astype(int), 3, (255,) * 3, cv2.FILLED)
    write_video(tmp_path / "colour.mp4", colour, 30)
    Proposals(np.dstack([pixels, np.ones((5, 21))])).save(tmp_path / "project")
    with Project(tmp_path / "project") as project:
        project.update(color="../colour.mp4")
    project = (server := edit(tmp_path / "project")).subject
    says(visit(page, server, INFERRED), "Proposed by the detector")
    jpeg = page.request.get(server.address + page.locator(".joint-editor image").get_attribute("href")).body()
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    spot = (np.argwhere(picture > 128).mean(axis=0)[::-1] + 0.5) * CROP_PX / len(picture) - 0.5
    np.testing.assert_allclose(spot, moved(tip[None], project.crop(INFERRED).from_frame[:2])[0], atol=0.3)
    press(page, "1", "ArrowUp")
    says(page, "Draft, saved")
    press(page, "Enter")
    expect(page.locator("#totals")).to_contain_text("2 of 5")
    np.testing.assert_allclose(project.marks()[INFERRED].pixels, pixels[INFERRED], atol=2)


def test_after_random_keys_the_page_shows_what_is_stored_and_written(page, edit, tmp_path, bucket, stand_in):
    """With a model in MANO's layout, and the dataset on S3. The server stops and starts on the way."""
    started(tmp_path, model=stand_in)
    server, choose = edit(tmp_path / "project", out := f"{bucket}/set"), random.Random(0)
    before, keys = server.subject.marks(), ["Tab", "ArrowUp", "ArrowLeft", "v", "Backspace", "z", "z", "y"]
    press(visit(page, server, 2), "Tab")
    for step in (server.stop, server.start, server.stop, server.start):
        press(page, *choose.choices(keys, k=6), "ArrowDown")
        step()
    says(page, "Draft, saved")
    project = server.subject
    shown = shown_pixels(page, project.crop(2))
    placed = {at: mark.pixel for at, mark in enumerate(project.marks()[2].joints) if mark.pixel}
    np.testing.assert_allclose(shown[list(placed)], list(placed.values()), atol=0.01)
    expect(page.locator("circle.pinned")).to_have_count(len(placed))
    press(page, *"z" * 28)
    says(page, "A guess")
    assert project.marks() == before | {2: Marks()}
    expect(page.locator(".unsaved")).to_be_hidden()
    press(page, "s")
    says(page, "Solved, uncertainty")
    shows_the_shards(page, project, 2, out)
