import os
from unittest.mock import Mock

import pytest

from handmill.collection.backoff import Refusals, with_retries
from handmill.collection.choices import Choices
from handmill.collection.run import describe_detector
from handmill.collection.worklist import Worklist
from handmill.errors import PermanentError, RateLimitError, RefusedError, SourceError
from handmill.hand.model import load_model
from handmill.media.sources import Source, link_source
from handmill.settings import Settings
from handmill.storage.dataset import Dataset, Info, ModelInfo
from handmill.storage.ledger import SourceRecord

LINKS = [link_source(f"https://a.example/{number}.mp4") for number in range(12)]


@pytest.mark.parametrize(
    ("error", "first_refused"), [(RateLimitError(), 2), (RefusedError("", "drm"), 4), (SourceError(), 9)]
)
def test_a_site_that_fails_every_link_is_left_alone(error, first_refused):
    refusals = Refusals([])
    assert [refusals.note(link, error) for link in LINKS].index(True) == first_refused
    assert refusals.of(LINKS[0]) is error and not refusals.of(link_source("https://b.example/a.mp4"))


@pytest.mark.parametrize("answer", [None, PermanentError()])
def test_any_answer_about_a_video_shows_that_the_site_works(answer):
    refusals = Refusals([])
    errors = [*[SourceError()] * 6, answer, *[SourceError()] * 5]
    assert not any(map(refusals.note, LINKS, errors))


@pytest.mark.parametrize(
    ("errors", "permanent"),
    [
        ([PermanentError("", "dead")] * 4, [True] * 4),
        ([PermanentError("", "dead")] * 6, [False] * 6),
        ([PermanentError("", cause) for cause in "ababab"], [True] * 6),
        ([RefusedError("", "drm")], [False]),
        ([RefusedError("", "drm"), None], [True]),
    ],
)
def test_a_failure_that_may_be_the_sites_is_not_permanent(errors, permanent):
    refusals, failures = Refusals([]), list(zip(LINKS, errors, strict=False))
    assert not any(refusals.note(*each) for each in failures)
    assert [refusals.is_permanent(link, error) for link, error in failures if error] == permanent


def test_the_wait_that_a_site_asks_for_is_kept():
    (limit := RateLimitError()).retry_after_s = 40
    pace = Mock(pace_s=0)
    assert with_retries(LINKS[0], Mock(side_effect=[limit, "video"]), pace) == "video"
    pace.back_off.assert_called_once_with(40, True)
    limit.retry_after_s = 86_400
    with pytest.raises(RateLimitError):
        with_retries(LINKS[0], Mock(side_effect=[limit, "video"]), pace)


def test_links_that_always_fail_cannot_hold_up_the_rest_in_every_run():
    refusals = Refusals(SourceRecord(id=link.id, uri="", kind="link", state="failed") for link in LINKS)
    assert not any(refusals.note(link, SourceError()) for link in LINKS)


def test_fresh_cookies_or_another_proxy_give_refused_links_another_try(tmp_path):
    def key(kind="link", **settings):
        worklist = Worklist(dataset, Choices(Settings(**settings)), describe_detector, afresh=False)
        return worklist.failure_key(Source("a", "a", kind))

    dataset = Dataset.create(tmp_path / "out", Info(model=ModelInfo.of(load_model())))
    (cookies := tmp_path / "cookies.txt").touch()
    before = key(cookies=cookies)
    assert key() != before == key(cookies=cookies)
    os.utime(cookies, (0, 1))
    assert key(cookies=cookies) != before and key("video", cookies=cookies) == key("video")
    assert key(proxy="http://me:a@one") == key(proxy="http://me:b@one") != key(proxy="http://me:a@two")
