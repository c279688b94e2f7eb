import numpy as np
import pyarrow.dataset
import pytest
from playwright.sync_api import expect

from handmill.hand.affine import moved
from handmill.hand.camera import project as to_pixels
from handmill.storage.schema import to_numpy
from tests.annotation.scene import K, error_mm, new_project, render
from tests.web.annotating import expect_open, joint, on_screen
from tests.web.browser import drag


@pytest.fixture
def truth(tmp_path):
    return render(tmp_path / "depth")


@pytest.fixture
def project(tmp_path, truth, page, edit):
    """A new project, open in the page."""
    server = edit(new_project(tmp_path / "project", tmp_path / "depth", share=0.2))
    page.goto(server.address)
    expect_open(page, server.subject.info.references[0])
    return server.subject


def test_a_sequence_is_annotated_from_start_to_finish(page, project, truth):
    for count, frame in enumerate(project.info.references, 1):
        expect_open(page, frame)
        wanted = moved(to_pixels(truth[frame], K), project.crop(frame).from_frame[:2])
        for tip in (4, 8):
            now = [joint(page, tip).get_attribute(name) for name in ("cx", "cy")]
            shift = np.subtract(*(on_screen(page, ".joint-editor", each) for each in (wanted[tip], now)))
            with page.expect_response("**/marks"):
                drag(page, joint(page, tip), *shift)
            expect(page.locator("#state")).to_have_text("Draft, saved")
        page.keyboard.press("Enter")
        expect(page.locator("#totals")).to_contain_text(f"{count} of 12 frames confirmed")
        np.testing.assert_allclose(
            project.marks()[frame].joints[8].pixel, to_pixels(truth[frame], K)[8], atol=0.5
        )
    page.keyboard.press("s")
    expect(page.locator("#solving")).to_contain_text("12 of 12 frames are labelled, from 2 annotated")
    samples = pyarrow.dataset.dataset(project.folder / "dataset/samples").to_table()
    assert error_mm(1000 * to_numpy(samples, "joints_3d"), truth) < 4
    expect(page.locator(".toast")).to_contain_text("Wrote")
    page.keyboard.press("n")
    expect(page.locator("#state")).to_contain_text("Solved, uncertainty")


def test_keys_undo_contradictions_and_resume(page, project):
    frame = project.info.references[0]
    for key in ("2", "2", "v", "d", "d"):
        page.keyboard.press(key)
    row = page.locator(".joint", has_text="index second joint")
    expect(row).to_contain_text("hiddenfarther")
    with page.expect_response(lambda answer: '"nearer"' in (answer.request.post_data or "") and answer.ok):
        page.keyboard.press("z")
    expect(row).to_contain_text("hiddennearer")
    expect_open(page, frame)

    drag(page, joint(page, 4), 150, -150)
    expect(page.locator("#problems")).to_contain_text("The thumb tip is marked off the hand")
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_contain_text("Mend the red joints")

    page.goto(page.url.partition("#")[0])
    expect_open(page, frame)
    expect(page.locator("#state")).to_have_text("Draft, saved")
    expect(row).to_contain_text("hiddennearer")
    assert not project.marks()[frame].confirmed


def test_the_hand_is_dismissed_and_found_again_by_a_click(page, project, truth):
    frame = project.info.references[0]
    page.keyboard.press("l")
    page.keyboard.press("x")
    expect(page.locator("#state")).to_have_text("No hand")
    expect_open(page, frame)
    page.mouse.click(*on_screen(page, "#scene", to_pixels(truth[frame, 9:10], K)[0]))
    expect(page.locator("#state")).to_have_text("A guess")
    assert np.linalg.norm(project.crop(frame).centre - truth[frame, 9]) < 30
