from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from handmill.hand.model import MANO_LICENCE
from handmill.sharing.card import card, write_card
from handmill.storage.dataset import Dataset, Info, ModelInfo
from handmill.storage.ledger import Batch, SourceRecord

INFO = Info(model=ModelInfo(name="open hand", sha256="0" * 64, licence="Apache-2.0"))


def card_of(titles, info=INFO):
    sources = [
        SourceRecord(id=f"s{n}", uri="a.mp4", kind="video", title=title, kept=1, split="train")
        for n, title in enumerate(titles)
    ]
    return card(info, [Batch(number=0, sources=sources)], has_images=True).decode()


def structure(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [(token.type, [child.type for child in token.children or ()]) for token in tokens]


def test_the_card_has_counts_sources_licences_and_settings_but_no_path(made):
    text = (made.folder / "README.md").read_text()
    assert f"{sum(source.kept for source in made.dataset.ledger)} hands from 4 sources" in text
    for fact in (
        made.link,
        "sister.mkv",
        "Creative Commons Attribution",
        "Apache-2.0",
        "`max_per_video` | 500",
        "fps 5",
    ):
        assert fact in text
    assert "private-folder" not in text and "<script" not in text and "Non-commercial" not in text


@given(st.text("<>[]()!*_`|\\&#~-:/\n\r ab;", max_size=40))
def test_a_title_stays_text(title):
    assert structure(card_of([f"a{title}"])) == structure(card_of(["plain"]))


def test_mano_makes_it_non_commercial():
    assert "Non-commercial use only" in card_of(
        [], Info(model=ModelInfo(name="MANO", sha256="1", licence=MANO_LICENCE))
    )


def test_the_card_of_ten_thousand_sources_is_bounded():
    text = card_of(["x" * 1000] * 10_000)
    assert len(text) < 60_000 and "of 10,000" in text


def test_a_card_that_the_user_edited_or_wrote_is_left_alone(copy):
    readme = copy / "README.md"
    for own in (readme.read_text().replace("# 3D hand meshes", "# Mine"), readme.read_text() + "More.", ""):
        readme.write_text(own)
        write_card(Dataset.open(copy))
        assert readme.read_text() == own
