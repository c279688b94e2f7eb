"""The dataset browser, used in Chromium as a person would use it."""

import re

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from handmill.storage.reviews import Review, read_reviews
from tests.web.browser import covered_controls, drag
from tests.web.datasets import HOSTILE, INDEX_TIP, add, clip, detections, samples
from tests.web.viewing import counts, is_saved, shows


@pytest.fixture
def library(page, view, out):
    page.goto((server := view(out)).address)
    shows(page, "wave-000010-0")
    return server.subject


def pixels(page, selector):
    return page.locator(selector).first.evaluate("canvas => canvas.toDataURL()")


def test_browsing_by_keys_reaches_every_hand_once(page, library):
    counts(page, 93)
    page.keyboard.press("ArrowRight")
    shows(page, "wave-000011-0")
    seen = []
    for number in (1, 2, 3):
        expect(page.locator("#position")).to_have_text(f"{number} / 3")
        expect(page.locator("#gallery .tile:not([data-id])")).to_have_count(0)
        seen += page.locator("#gallery .tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")
        page.keyboard.press("n")
    assert len(seen) == len(set(seen)) == 93
    page.keyboard.press("End")
    shows(page, "bent-000009-0")
    page.keyboard.press("?")
    expect(page.locator("#help")).to_contain_text("Play the track")


def test_filters_combine_and_outlast_a_reload(page, library):
    page.click("[data-side=left]")
    counts(page, 20)
    page.click("[data-split=train]")
    expect(page.locator("#gallery")).to_have_text("No hands match.")
    page.click("#clear")
    page.click("[data-outcome=low_confidence]")
    counts(page, 10)
    expect(page.locator(".tile .note").first).to_have_text("Low confidence")
    page.click("[data-outcome=all]")
    page.click("[data-source=wave]")
    counts(page, 73)
    drag(page, page.locator("[data-score=mean_confidence] svg"), -150, 0)
    expect(page.locator("#count")).to_have_text(re.compile(r"3[01] hands"))
    expect(page.locator("#preview")).to_contain_text("Confidence: up to 0.7")
    page.reload()
    expect(page.locator("#count")).to_have_text(re.compile(r"3[01] hands"))
    page.click("#clear")
    page.keyboard.press("/")
    page.keyboard.type("BEN")
    counts(page, 10)


def test_a_threshold_is_previewed_applied_and_undone(page, library, out):
    field = page.locator("[type=number][aria-label=min_confidence]")
    field.fill("0.6")
    field.press("Enter")
    counts(page, 83)
    expect(page.locator("#preview")).to_contain_text("--min-confidence 0.6")
    page.get_by_text("10 lost").click()
    counts(page, 10)
    page.locator("[type=range][aria-label=min_confidence]").press("Home")
    expect(page.locator("#preview")).to_contain_text("10 gained")
    assert len(samples(out)) == 93
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#preview")).not_to_contain_text("Preview")
    counts(page, 103)
    assert len(samples(out)) == 103
    page.keyboard.press("z")
    counts(page, 93)
    assert len(samples(out)) == 93


def test_overlays_switch_and_the_mesh_turns(page, library):
    pictures = [pixels(page, "#picture")]
    for key in "mkm":
        page.keyboard.press(key)
        pictures.append(pixels(page, "#picture"))
    assert len(set(pictures)) == 4
    front = pixels(page, ".turntable")
    drag(page, page.locator("#turntable"), 80, 30)
    assert pixels(page, ".turntable") != front
    page.locator("#turntable").dblclick()
    assert pixels(page, ".turntable") == front


def test_a_track_plays_in_time(page, library):
    page.keyboard.press(" ")
    expect(page.locator("#clock")).to_have_text(re.compile(r"0:0[1-4]"))
    page.keyboard.press(" ")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#timeline").click(position={"x": 1, "y": 10})
    shows(page, "wave-000000-0")
    page.keyboard.press(".")
    shows(page, "wave-000001-0")
    expect(page.locator("#facts")).to_contain_text("Dropped: low confidence")


def test_verdicts_by_key_reach_the_shards(page, library, out):
    page.click("[data-review=none]")
    expect(page.locator("[data-review=none]")).to_have_attribute("aria-pressed", "true")
    for key, then in (("r", 11), ("a", 12), ("r", 13), ("z", 12)):
        page.keyboard.press(key)
        shows(page, f"wave-0000{then}-0")
    expect(page.locator(".tile").first).to_have_attribute("data-verdict", "reject")
    page.click("[data-outcome=low_confidence]")
    shows(page, "wave-000000-0")
    page.keyboard.press("a")
    page.click("[data-outcome=kept]")
    page.click("[data-source=bent]")
    shows(page, "bent-000000-0")
    page.keyboard.press(" ")
    shows(page, re.compile("bent-00000[1-9]-0"))
    page.keyboard.press(" ")
    page.keyboard.press("Shift+R")
    expect(page.locator("[data-outcome=kept]")).to_have_text("Kept0")
    expect(page.locator("#status")).to_have_text("Shards are up to date")
    wave = {"wave-000010-0": "reject", "wave-000011-0": "accept", "wave-000000-0": "accept"}
    assert read_reviews(library.index.dataset.folder)["wave"].verdicts == wave
    kept = samples(out)
    assert len(kept) == 83
    assert kept.keys() & wave.keys() == {"wave-000011-0", "wave-000000-0"}


def test_a_double_click_judges_one_hand(page, library, out):
    page.dblclick("#reject")
    shows(page, "wave-000011-0")
    is_saved(page)
    assert read_reviews(library.index.dataset.folder)["wave"].verdicts == {"wave-000010-0": "reject"}
    page.click("[data-review=reject]")
    counts(page, 1)
    page.click("[data-review=reject]")
    counts(page, 92)


def test_a_reload_keeps_the_page_and_the_hand(page, library):
    page.click("[data-review=none]")
    for key, then in (("r", 11), ("n", 45), ("ArrowRight", 46), (".", 47)):
        page.keyboard.press(key)
        shows(page, f"wave-0000{then}-0")
    page.reload()
    shows(page, "wave-000047-0")
    expect(page.locator("#position")).to_have_text("2 / 3")
    expect(page.locator(".tile[aria-selected=true]")).to_have_attribute("data-id", "wave-000046-0")


def test_no_control_is_cut_off_at_1024_px(page, library):
    page.set_viewport_size({"width": 1024, "height": 640})
    page.click("[data-side=right]")
    page.locator("[type=range][aria-label=min_confidence]").press("Home")
    expect(page.locator("#preview")).to_contain_text("Apply")
    assert covered_controls(page, "header, main, footer, #verdicts") == []


def test_a_dragged_joint_is_refitted_spread_and_saved(page, library, out):
    page.click("[data-source=bent]")
    page.click(".tile[data-id=bent-000004-0]")
    shows(page, "bent-000004-0")
    page.keyboard.press("e")
    expect(page.locator("#neighbours .tile")).to_have_count(10)
    before, wrong = pixels(page, "#refitted"), samples(out)["bent-000004-0"]
    right = clip().joints_2d[4, INDEX_TIP]
    zoom = page.locator(".joint-editor").evaluate("node => node.getScreenCTM().a") * wrong["crop"][0][0]
    step = (right - wrong["joints_2d"][INDEX_TIP]) * zoom
    drag(page, page.locator(f"[data-joint='{INDEX_TIP}']"), *step.tolist())
    expect(page.locator("#spread-title")).to_contain_text("neighbours changed too")
    assert pixels(page, "#refitted") != before
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("Accepted · corrected")
    expect(page.locator("#gallery [data-id=bent-000005-0]")).to_have_attribute("data-origin", "propagated")
    library.catch_up()
    saved = samples(out)["bent-000004-0"]
    assert saved["origin"] == "corrected"
    assert np.linalg.norm(saved["joints_2d"][INDEX_TIP] - right) < 2


def test_corrections_add_up_start_over_and_are_undone_in_the_page(page, library, out):
    def correct(frame, *keys):
        page.click(f"#gallery [data-id=bent-00000{frame}-0]")
        shows(page, f"bent-00000{frame}-0")
        page.keyboard.press("e")
        for key in keys:
            page.click("#unpin") if key == "Start over" else page.keyboard.press(key)
        page.keyboard.press("Enter")
        expect(page.locator("#corrector")).to_be_hidden()

    def sides():
        is_saved(page)
        return "".join("RL"[row["is_left"]] for name, row in sorted(samples(out).items()) if name < "c")

    page.click("[data-source=bent]")
    shows(page, "bent-000000-0")
    page.keyboard.press("r")
    correct(2, "f")
    correct(4, "Tab", "Shift+ArrowDown")
    correct(7, "Start over")
    expect(page.locator("#facts")).to_contain_text("ignores its neighbours")
    assert sides() == "LLLLLLRLL"
    for frame in (7, 4, 2):
        page.keyboard.press("z")
        shows(page, f"bent-00000{frame}-0")
    assert sides() == "R" * 9
    assert read_reviews(library.index.dataset.folder)["bent"] == Review(verdicts={"bent-000000-0": "reject"})


def test_titles_stay_text(page, library):
    page.click("[data-source=mirror]")
    shows(page, "mirror-000000-0")
    expect(page.locator("#facts strong")).to_have_text(HOSTILE)
    expect(page.locator("[data-source=mirror] bdi")).to_have_text(HOSTILE)
    expect(page.locator("img[src=x]")).to_have_count(0)
    assert page.title() == "hands · handmill"


def test_an_empty_dataset_shows_as_empty(page, view, tmp_path):
    page.goto(view(add(tmp_path / "empty", detections("cars", []))).address)
    expect(page.locator("#gallery")).to_have_text("No hands match.")
    for key in ("a", "e", " ", "n", "End", "Shift+R"):
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_labels_without_pictures_show_their_meshes(page, view, tmp_path):
    def without_images(table):
        field = table.schema.field("image")
        return table.set_column(table.column_names.index("image"), field, pa.nulls(len(table), field.type))

    page.goto(view(add(tmp_path / "labels", detections("wave", range(3)), change=without_images)).address)
    shows(page, "wave-000000-0")
    expect(page.locator("#correct")).to_be_disabled()
    mesh = pixels(page, "#picture")
    page.keyboard.press("m")
    assert len(pixels(page, "#picture")) < len(mesh)
