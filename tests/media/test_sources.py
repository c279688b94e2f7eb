import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.errors import UsageError
from handmill.media.links import redact
from handmill.media.sources import Source, content_digest, link_source, plan
from tests.media.clips import write

A, B, C = "dQw4w9WgXcQ", "-wtIMTCHWuI", "_OBlgSz8sSM"
WATCH = "https://www.youtube.com/watch?v="


def ids(*inputs, base=None):
    result = plan(inputs, base)
    assert not result.problems
    return [source.id for source in result.sources]


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "  {}\t",
        "https://www.youtube.com/watch?v={}&t=42s",
        "http://m.youtube.com/watch?feature=share&amp;v={}#t=3",
        "HTTPS://WWW.YOUTUBE.COM/watch?v={}&list=PL0123456789abcdef&index=2",
        "youtube.com/watch?v={}",
        "youtu.be/{}?si=abc",
        "https://youtu.be/{}&t=4",
        "www.youtube.com/shorts/{}/",
        "https://www.youtube-nocookie.com/embed/{}?start=3",
        "https://www.youtube.com/live/{}",
        '"https://youtu.be/{}",',
        "<https://youtu.be/{}>",
        "- [A talk](https://youtu.be/{})",
        "3. youtu.be/{}",
        "{}  # the good one",
        "youtu.be/{} A talk",
        "A talk: https://youtu.be/{}.",
    ],
)
@pytest.mark.parametrize("video_id", [A, B])
def test_every_spelling_of_a_youtube_video(form, video_id):
    assert plan([form.format(video_id)]).sources == [Source(video_id, WATCH + video_id, "link")]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("youtube.com/playlist?list=PL0123456789abcdef&si=x", "playlist?list=PL0123456789abcdef"),
        ("PL0123456789abcdef", "playlist?list=PL0123456789abcdef"),
        ("youtube.com/embed/videoseries?list=PL0123456789abcdef", "playlist?list=PL0123456789abcdef"),
        ("https://m.youtube.com/@someone/videos?si=x", "@someone/videos"),
        ("youtube.com/c/Someone/", "c/Someone"),
        ("youtube.com/Someone/videos", "Someone/videos"),
        ("youtube.com/hashtag/signing", "hashtag/signing"),
        ("youtube.com/@someone/search?query=hands&si=x", "@someone/search?query=hands"),
        (
            "youtube.com/results?search_query=sign+language&sp=EgIwAQ",
            "results?search_query=sign+language&sp=EgIwAQ",
        ),
        ("UC" + "a" * 22, "channel/UC" + "a" * 22),
    ],
)
def test_playlists_and_channels(text, path):
    (source,) = plan([text]).sources
    assert (source.kind, source.uri) == ("playlist", f"https://www.youtube.com/{path}")


def test_other_links():
    links = ["http://a.example/a/v.mp4", "http://a.example/b/v.mp4", "http://a.example/get?key=1"]
    assert len(ids(*links, "http://a.example/get?key=2", "http://A.example/a/v.mp4#t=3")) == 4
    assert ids("http://a.example/my clip.mp4") == ids("http://a.example/my%20clip.mp4")
    assert link_source("vimeo.com/123").uri == "https://vimeo.com/123"
    assert link_source("127.0.0.1:8000/a.mp4").uri == "http://127.0.0.1:8000/a.mp4"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_list_as_people_keep_it(tmp_path, encoding, newline):
    lines = [f"{WATCH}{A} ", "# café", "", f"  {B}", f"youtu.be/{A}", f"{WATCH}{B},{WATCH}{C}"]
    assert ids(str(write(tmp_path / "links.txt", newline.join(lines).encode(encoding)))) == [A, B, C]


@pytest.mark.parametrize(
    "table",
    [
        "url\n{a}\n{b}\n",
        "{a},first\n{b},second\n",
        'title,Link\n"Hands, part 1",{a}\n"two\nlines",{b}\n,\n',
        "sep=;\nTitel;URL;Dauer\nEins, zwei;{a};1,5\nDrei;{b};2,5\n",
        "My videos,\n,\nn\turl\n1\t{a}\n2\t{b}\n",
        "#,url\n1,{a}\n# 2,https://youtu.be/00000000000\n3,{b}\n",
        "url,channel_url,thumbnail\n{a},youtube.com/@a,http://a.example/a.jpg\n{b},youtube.com/@b,x\n",
        f"video_id,url\n{A},{{a}}\n{B},{{b}}\n",
        f"id,label\n{A},handshaking\n{B},WavingHand1\n",
        "url,n\n{a},1\nurl,n\n{b},2\n",
    ],
)
def test_tables(tmp_path, table):
    assert ids(str(write(tmp_path / "links.csv", table.format(a=WATCH + A, b=WATCH + B)))) == [A, B]


def test_two_link_columns_are_not_guessed_between(tmp_path):
    with pytest.raises(UsageError, match="columns 'left' and 'right' both hold links"):
        plan([str(write(tmp_path / "a.csv", f"left,right\n{A},{B}\n"))])


def test_bad_lines_are_reported_and_the_rest_goes_on(tmp_path):
    lines = [A, "youtu.be/short", "", "gone.mp4", "ftp://me:SECRET@a.example/a.mp4", "links.txt", B]
    path = write(tmp_path / "links.txt", "\n".join(lines))
    result = plan([str(path)])
    assert [source.id for source in result.sources] == [A, B]
    causes = {2: "11 letters", 4: "existing file", 5: "only http", 6: "another list"}
    for problem, (number, cause) in zip(result.problems, causes.items(), strict=True):
        assert problem.startswith(f"{path}, line {number}: ") and cause in problem and "SECRET" not in problem


def test_a_missing_file_is_not_mistaken_for_its_first_word(tmp_path):
    write(tmp_path / "clips" / "a.mp4")
    result = plan([f"{A}\nclips 2024/b.mp4\nInterview01 final.mp4\n//\n-----------"], tmp_path)
    assert len(result.sources) == 1 and len(result.problems) == 2


def test_bad_rows_are_reported(tmp_path):
    result = plan([str(write(tmp_path / "a.csv", f'n,id\n1,#NAME?\n"2\n",{A}\n3,\n4,oops\n'))])
    assert [re.search(r"line (\d)", problem)[1] for problem in result.problems] == ["2", "5", "6"]


def test_an_open_quote_hides_no_rows(tmp_path):
    with pytest.raises(UsageError, match="line 2"):
        plan([str(write(tmp_path / "a.csv", f'id,title\n{A},"Hands\n{B},More\n'))])


def test_pasted_text(tmp_path):
    write(tmp_path / "more.txt", C)
    result = plan([f"{A}\r\nnonsense\n\nmore.txt\n"], tmp_path)
    assert [source.id for source in result.sources] == [A, C]
    assert result.problems[0].startswith("input, line 2: 'nonsense'")


def test_paths_in_a_list_start_at_the_list(tmp_path):
    video, photo = write(tmp_path / "clips" / "a #1, b.MOV"), write(tmp_path / "lists" / "b.jpg")
    write(
        tmp_path / "lists" / "all", f'../clips/a #1, b.MOV\n"b.jpg"\n..\\clips\\a #1, b.MOV\n{photo.as_uri()}'
    )
    result = plan(["lists/all"], tmp_path)
    assert [(source.uri, source.kind) for source in result.sources] == [
        (str(video), "video"),
        (str(photo), "photo"),
    ]
    assert not result.problems


def test_folders_are_recursive_and_sorted(tmp_path):
    names = ["a/v.mp4", "a/z.PNG", "b/v.mp4", "c.jpg"]
    for name in [*reversed(names), "._c.jpg", ".cache/d.jpg", "notes.txt"]:
        write(tmp_path / name, name)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [source.uri for source in plan([str(tmp_path)]).sources] == [
        str(tmp_path / name) for name in names
    ]


@pytest.mark.parametrize("missing", ["gone.txt", "missing_dir", "hand_videos", "clips.old/a.mp4", "a" * 5000])
def test_a_missing_input_is_unusable(tmp_path, missing):
    with pytest.raises(UsageError, match="existing file"):
        plan([A, missing], tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "# none", "is empty"),
        ("a.csv", "", "no column"),
        ("a.xlsx", "PK", "damaged"),
        ("a.ods", "PK", "save this document as"),
        ("a.txt", "x", "line 1"),
    ],
)
def test_no_source_at_all_is_unusable(tmp_path, name, content, cause):
    with pytest.raises(UsageError, match=cause):
        plan([str(write(tmp_path / name, content))])


def test_a_file_keeps_its_id_when_moved_but_not_when_changed(tmp_path):
    assert len({ids(str(write(tmp_path / folder / "Señal 1.mp4", b"\0")))[0] for folder in "ab"}) == 1
    assert ids(str(write(tmp_path / "Señal 1.mp4", b"abc"))) == ["senal-1-ba7816bf8f01cfea"]
    large = [bytes(3 << 20), bytes((3 << 20) + 1), bytes((3 << 20) - 1) + b"x"]
    assert len({content_digest(write(tmp_path / "large.mp4", content)) for content in large}) == 3


@given(st.text(max_size=300))
def test_ids_are_safe_file_names(name):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{12,60}", link_source(f"http://a.example/{name}").id)


@given(st.lists(st.sampled_from([*"ab:@?#,\"'[] \n\0\\", "http://", "youtu.be/", A])).map("".join))
def test_no_line_stops_the_good_ones(tmp_path_factory, text):
    lines = "".join(f"x{line}\n" for line in text.split("\n"))
    assert plan([lines + B], tmp_path_factory.mktemp("empty")).sources[-1].id == B


@pytest.mark.parametrize(
    ("link", "public"),
    [
        ("https://me:SECRET@a.example/a.mp4", "https://a.example/a.mp4"),
        ("https://SECRET@a.example/a.mp4", "https://a.example/a.mp4"),
        ("https://me:SE@CRET@a.example:81/a.mp4", "https://a.example:81/a.mp4"),
        ("https://a.example/@me/get?id=7&sig=SECRET", "https://a.example/@me/get?id=7&sig=REDACTED"),
        ("https://a.example/a;jsessionid=SECRET.node1?id=7", "https://a.example/a?id=7"),
        ("https://a.example/a;key=SECRET/b.mp4", "https://a.example/a;key=REDACTED/b.mp4"),
        ("https://a.example/get;token=SECRET", "https://a.example/get"),
        ("https://a.example/(S(SECRET))/a.mp4", "https://a.example/a.mp4"),
        ("https://a.example/a.mp4?SECRET==", "https://a.example/a.mp4?REDACTED"),
        ("https://a.example/a#access_token=SECRET", "https://a.example/a#access_token=REDACTED"),
        ("https://a.example/a?id=7#access_token=SECRET", "https://a.example/a?id=7#access_token=REDACTED"),
    ],
)
def test_credentials_are_kept_for_the_download_only(link, public):
    source = link_source(link)
    assert (source.uri, source.public_uri) == (link, public)
    assert "secret" not in repr(source).lower()
    assert redact(f"Cannot open '{link}': why?") == f"Cannot open '{public}': why?"


@pytest.mark.parametrize(
    "text",
    ["socks5://me:SE/CRET@proxy:1080", "me:SECRET@proxy:3128", "with url: /a.mp4?token=SECRET (Caused"],
)
def test_redact(text):
    assert "CRET" not in redact(text)


@pytest.mark.parametrize(
    ("link", "is_same"),
    [
        ("me:{0}@a.example/get?X-Amz-Date={0}&X-Amz-Signature={0}", True),
        ("a.example/talk.mp4?token={0}&expires={0}", True),
        ("a.example/talk.mp4?sv=1&se={0}&sig={0}", True),
        ("a.example/get;jsessionid={0}?id=7", True),
        ("a.example/get?token={0}", False),
        ("a.example/video.mp4?token={0}", False),
        ("a.example/talk.mp4?take={0}", False),
        ("a.example/talk.mp4?exp={0}", False),
        ("a.example/talk;session={0}", False),
    ],
)
def test_a_renewed_secret_keeps_the_id_unless_it_may_pick_the_video(link, is_same):
    first, second = (link_source(f"https://{link.format(number)}").id for number in (1, 2))
    assert (first == second) == is_same


def test_a_link_without_secrets_has_the_id_of_stored_datasets():
    assert link_source("https://a.example/talk.mp4?id=7").id == "talk-790226aba0c7fbcc"


def test_planning_leaves_yt_dlp_unloaded():
    script = f"import sys, handmill.media.sources as s; s.plan(['{A}']); print(*sys.modules)"
    assert b"yt_dlp" not in subprocess.check_output([sys.executable, "-c", script])
