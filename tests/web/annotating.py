"""A small project, and what the annotation page shows."""

import numpy as np
from playwright.sync_api import expect

from handmill.annotation.project import Project
from handmill.hand.affine import inverse, moved
from tests.annotation.scene import marks_at, new_project, render

CONFIRMED, INFERRED = 1, 3


def started(folder, **settings):
    """Five frames, of which one is confirmed. Returns their true joints."""
    truth = render(folder / "depth")[:5]
    for frame in range(5, 12):
        (folder / f"depth/depth_{frame}.png").unlink()
    with Project(new_project(folder / "project", folder / "depth", **settings)) as project:
        project.save_marks(CONFIRMED, marks_at(truth[CONFIRMED]))
    return truth


def expect_open(page, frame):
    expect(page.locator("#frame")).to_have_text(f"Frame {frame}")
    expect(page.locator("#stage.busy")).to_have_count(0)


def says(page, text):
    expect(page.locator("#state")).to_contain_text(text)


def joint(page, number):
    return page.locator(f'circle[data-joint="{number}"]')


def on_screen(page, selector, point):
    script = "(node, [x, y]) => new DOMPoint(x, y).matrixTransform(node.getScreenCTM()).toJSON()"
    place = page.locator(selector).evaluate(script, list(map(float, point)))
    return place["x"], place["y"]


def shown_pixels(page, crop):
    """The joints on show, in the frame's pixels."""
    script = "(nodes) => nodes.map((node) => [+node.getAttribute('cx'), +node.getAttribute('cy')])"
    return moved(
        np.array(page.locator("circle[data-joint]").evaluate_all(script)), inverse(crop.from_frame[:2])
    )
