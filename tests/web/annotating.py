"""What the annotation page shows."""

import numpy as np
from playwright.sync_api import expect

from handmill.hand.affine import inverse, moved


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
