"""What the dataset browser shows."""

from playwright.sync_api import expect

from tests.web.datasets import samples


def shows(page, sample_id):
    expect(page.locator("#inspector")).to_have_attribute("data-id", sample_id)


def counts(page, number):
    expect(page.locator("#count")).to_have_text(f"{number} hand{'s' * (number != 1)}")


def is_saved(page):
    expect(page.locator("#status")).to_have_text("Shards are up to date")


def tile(page, sample_id):
    return page.locator(f"#gallery [data-id={sample_id}]")


def agrees_with_the_shards(page, out):
    """A tile is in the shards, with its origin, just if it is neither rejected nor gives a cause."""
    script = """(tiles) => tiles
        .filter((tile) => tile.dataset.verdict !== "reject" && !tile.querySelector(".note"))
        .map((tile) => [tile.dataset.id, tile.dataset.origin])"""
    is_saved(page)
    expect(page.locator("#gallery .tile:not([data-id])")).to_have_count(0)
    tiles = page.locator("#gallery .tile")
    ids = tiles.evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")
    assert ids
    assert dict(tiles.evaluate_all(script)) == {
        name: row["origin"] for name, row in samples(out).items() if name in ids
    }
