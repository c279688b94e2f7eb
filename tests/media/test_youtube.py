"""yt-dlp's own YouTube extractor, on answers in YouTube's shape. No request leaves the process."""

import io
import json

import pytest
from yt_dlp import YoutubeDL
from yt_dlp.networking import Response
from yt_dlp.networking.exceptions import HTTPError

from handmill.errors import BotCheckError, NotYetError, PermanentError, RateLimitError, SourceError
from handmill.media import download as module
from handmill.media.download import DownloadOptions, download, expand
from handmill.media.sources import link_source

ID, CHANNEL = "abcdefghijA", "UC" + "a" * 22
LICENCE = "Creative Commons Attribution license (reuse allowed)"


def nested(path, value):
    """`a.0.b` gives {"a": [{"b": value}]}."""
    for step in reversed(path.split(".")):
        value = [value] if step == "0" else {step: value}
    return value


def stream(itag, width, height, codec, query=""):
    return {
        "itag": itag,
        "url": f"https://media.invalid/videoplayback?itag={itag}{query}",
        "mimeType": f'video/mp4; codecs="{codec}"',
        "width": width,
        "height": height,
        "bitrate": width * height,
    }


def playable(*streams):
    return {
        "playabilityStatus": {"status": "OK"},
        "videoDetails": {"videoId": ID, "title": "Hands", "lengthSeconds": "60", "channelId": CHANNEL},
        "streamingData": {"adaptiveFormats": list(streams)},
    }


WATCH_PAGE = nested(
    "contents.twoColumnWatchNextResults.results.results.contents.0.videoSecondaryInfoRenderer"
    ".metadataRowContainer.metadataRowContainerRenderer.rows.0.metadataRowRenderer",
    {"title": {"simpleText": "License"}, "contents": [{"simpleText": LICENCE}]},
)
SMALL = stream(135, 854, 480, "avc1.4d401f")


@pytest.fixture
def answers(monkeypatch):
    """By a part of the address: JSON, bytes or an HTTP status. A stream's content is its address."""
    answers = {"v1/player": playable(SMALL), "v1/": WATCH_PAGE, "": b"<html>"}

    def urlopen(_, request):
        url = getattr(request, "url", request)
        answer = (
            url.encode() if "videoplayback" in url else next(a for part, a in answers.items() if part in url)
        )
        if isinstance(answer, int):
            raise HTTPError(Response(io.BytesIO(), url, {}, answer))
        return Response(
            io.BytesIO(answer if isinstance(answer, bytes) else json.dumps(answer).encode()), url, {}
        )

    monkeypatch.setattr(YoutubeDL, "urlopen", urlopen)
    monkeypatch.setitem(module._YT_DLP, "cachedir", False)
    return answers


@pytest.fixture
def fetch(answers, tmp_path):
    return lambda **options: download(link_source(ID), tmp_path, DownloadOptions(**options))


def test_a_video_comes_with_its_channel_and_licence(fetch):
    video = fetch(creative_commons_only=True)
    assert (video.title, video.uploader, video.licence) == ("Hands", f"youtube:{CHANNEL}", LICENCE)


@pytest.mark.parametrize(
    ("others", "itag"),
    [
        ([stream(399, 1920, 1080, "av01.0.08M.08", "&xtags=sr%3D1")], 135),
        ([stream(399, 1080, 1920, "av01.0.08M.08"), stream(137, 1080, 1920, "avc1.640028")], 137),
        ([stream(401, 3840, 2160, "av01.0.12M.08"), stream(399, 1920, 1080, "av01.0.08M.08")], 399),
    ],
    ids=["upscaled", "portrait", "4K"],
)
def test_the_choice_of_stream(fetch, answers, others, itag):
    answers["v1/player"] = playable(SMALL, *others)
    assert f"itag={itag}" in fetch().path.read_text()


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("Sign in to confirm you\u2019re not a bot", BotCheckError),
        ("This content isn\u2019t available.", RateLimitError),
        ("Premieres in 3 hours", NotYetError),
        ("This live event has ended.", NotYetError),
        ("This live stream recording is not available.", PermanentError),
        ("This video requires payment to watch.", PermanentError),
        ("Private video", PermanentError),
        ("The following content is not available on this app.", SourceError),
    ],
)
def test_only_a_fault_of_the_video_is_permanent(fetch, answers, reason, kind):
    answers["v1/player"] = playable() | {"playabilityStatus": {"status": "UNPLAYABLE", "reason": reason}}
    with pytest.raises(SourceError) as caught:
        fetch()
    assert caught.type is kind


def test_a_blocked_address_is_no_fault_of_the_video(fetch, answers):
    answers["v1/player"] = playable(SMALL) | {"videoDetails": {"videoId": "anotherOneA"}}
    with pytest.raises(BotCheckError):
        fetch()


def test_a_rate_limit_of_which_yt_dlp_only_warns_is_noticed(fetch, answers):
    answers |= {"v1/": 429, "": 429}
    with pytest.raises(RateLimitError):  # the licence is on the page that was refused
        fetch(creative_commons_only=True)
    answers["v1/player"] = 429
    with pytest.raises(RateLimitError):
        fetch()


@pytest.mark.parametrize("path", ["clip/UgkxAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", "@someone/live"])
def test_a_clip_or_a_live_page_gives_its_video(answers, path):
    loop = (
        "engagementPanels.0.engagementPanelSectionListRenderer.content.clipSectionRenderer.contents.0"
        ".clipAttributionRenderer.onScrubExit.commandExecutorCommand.commands.0.openPopupAction.popup"
        ".notificationActionRenderer.actionButton.buttonRenderer.command.commandExecutorCommand.commands.0"
        ".loopCommand"
    )
    page = nested("currentVideoEndpoint.watchEndpoint.videoId", ID) | WATCH_PAGE
    page |= nested(loop, {"startTimeMs": "0", "endTimeMs": "5000"})
    answers[""] = f"<script>var ytInitialData = {json.dumps(page)};</script>".encode()
    assert expand(link_source(f"youtube.com/{path}"), DownloadOptions()) == [link_source(ID)]


def test_a_playlist_is_never_cut_short(answers):
    videos = [nested("playlistVideoRenderer.videoId", f"video{number:05d}A") for number in range(3)]
    more = nested("continuationItemRenderer.continuationEndpoint.continuationCommand.token", "next")

    def listed(items):
        content = "sectionListRenderer.contents.0.itemSectionRenderer.contents.0.playlistVideoListRenderer"
        tab = {"selected": True, "content": nested(f"{content}.contents", items)}
        page = nested("contents.twoColumnBrowseResultsRenderer.tabs.0.tabRenderer", tab)
        answers[""] = f"<script>var ytInitialData = {json.dumps(page)};</script>".encode()
        return expand(link_source("PL" + "a" * 32), DownloadOptions())

    answers["v1/"] = {"responseContext": {}}
    assert [source.id for source in listed(videos)] == ["video00000A", "video00001A", "video00002A"]
    with pytest.raises(SourceError, match="Incomplete data"):
        listed([*videos, more])
