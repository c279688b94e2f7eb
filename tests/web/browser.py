"""The Chromium on PATH, driven by Playwright, with all its own traffic switched off."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

LAPTOP = {"width": 1440, "height": 810}
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS) as browser,
    ):
        yield browser


def drag(page, locator, dx, dy):
    """Drag from the middle of an element, by screen pixels."""
    box = locator.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + dx, y + dy, steps=3)
    page.mouse.up()


def covered_controls(page, parts):
    """The visible controls within these parts that cannot be clicked at both their ends."""
    script = """(nodes) => nodes.filter((node) => {
        const {left, right, y, height} = node.getBoundingClientRect();
        const isThere = (x) => node.contains(document.elementFromPoint(x, y + height / 2));
        return height && !(isThere(left + 3) && isThere(right - 3));
    }).map((node) => node.outerHTML)"""
    return page.locator(parts).locator("button, select, input[type=number]").evaluate_all(script)
