"""JSON and Excel lists, groups and splits, and the names that may be published."""

import json

import openpyxl
import pytest

from handmill.errors import UsageError
from handmill.media.sources import plan
from tests.media.clips import write

A, B, C = "dQw4w9WgXcQ", "-wtIMTCHWuI", "_OBlgSz8sSM"
WATCH = "https://www.youtube.com/watch?v="
EXTRAS = {"channel_url": "https://www.youtube.com/@a", "thumbnail": "https://a.example/a.jpg"}


def listed(path):
    result = plan([str(path)])
    assert not result.problems
    return [(source.id, source.group, source.split) for source in result.sources]


def dumped(video_id):
    """As `yt-dlp -j` describes a video."""
    stream = {"url": f"https://media.example/videoplayback?id={video_id}"}
    return EXTRAS | stream | {"id": video_id, "webpage_url": WATCH + video_id, "formats": [stream]}


def flat(video_id):
    return {"ie_key": "Youtube", "url": WATCH + video_id, "thumbnails": [{"url": EXTRAS["thumbnail"]}]}


def playlist(*entries):
    return {"_type": "playlist", "webpage_url": EXTRAS["channel_url"], "entries": entries}


@pytest.mark.parametrize(
    "values",
    [
        [EXTRAS | {"url": f"{WATCH}{A}&t=5"}, EXTRAS | {"url": WATCH + B, "tags": ["handshaking"]}],
        [[WATCH + A, B]],
        [{"info": {"version": 1}, "videos": [{"video_id": A}, {"video_id": B}]}],
        [{"database": {A: {"url": WATCH + A}, B: {"url": WATCH + B}}}],
        [{"waving": [WATCH + A], "pointing": [WATCH + B]}],
        [{"href": WATCH + A, "data": {"fps": 30}}, {"href": WATCH + B, "clips": [{"start": 1}]}],
        [{"info": {"url": "https://a.example/about"}, "waving": [A, B]}],
        [dumped(A), dumped(B)],
        [playlist(dumped(A), None, dumped(B))],
        [playlist(playlist(flat(A)), playlist(flat(B)))],
    ],
)
@pytest.mark.parametrize(("name", "indent"), [("a.jsonl", None), ("a.json", 2), ("a.txt", None)])
def test_json(tmp_path, values, name, indent):
    text = "\n".join(json.dumps(value, indent=indent) for value in values).replace("&", r"\u0026")
    assert listed(write(tmp_path / name, text)) == [(A, None, None), (B, None, None)]


def test_json_gives_groups_and_splits_at_any_level(tmp_path):
    value = {"train": [{"signer_id": 1, "clips": [A, B]}], "dev": [{"url": C, "signer_id": 2.0}]}
    assert listed(write(tmp_path / "a.json", json.dumps(value))) == [
        (A, "1", "train"),
        (B, "1", "train"),
        (C, "2", "val"),
    ]


def test_bad_json_is_reported(tmp_path):
    result = plan([str(write(tmp_path / "a.jsonl", f'{{"url": "{A}"}}\n{{"title": "Two", "tags": ["a"]}}'))])
    assert "record 2: the row has no link" in result.problems[0]
    with pytest.raises(UsageError, match="line 2 is not valid JSON"):
        plan([str(write(tmp_path / "a.jsonl", f'{{"url": "{A}"}}\n{{"url": "http'))])


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these videos"])
    sheet, hidden = book.create_sheet(), book.create_sheet()
    for row in (["Video", "Signer"], [WATCH + A, 7], [], ["A talk", 7.0], [f'=HYPERLINK("{WATCH}{C}","x")']):
        sheet.append(row)
    sheet["A4"].hyperlink = WATCH + B
    hidden.append([WATCH + "0" * 11])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert listed(tmp_path / "a.xlsx") == [(A, "7", None), (B, "7", None), (C, None, None)]


@pytest.mark.parametrize("header", ["url,group,split", "Link,Signer ID,Split", "x,subject_name,partition"])
def test_groups_and_splits(tmp_path, header):
    table = f"{header}\n{A},Zoë,\n{B},Zoë,Validation\n{C},,TEST\n{A}\n"
    assert listed(write(tmp_path / "a.csv", table)) == [
        (A, "Zoë", "val"),
        (B, "Zoë", "val"),
        (C, None, "test"),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f"{A},1,holdout", "line 2 has the split 'holdout'"),
        (f"{A},1,train\n{B},1,test", "the group '1' is listed in two splits"),
        (f"{A},,train\n{A},,test", "is listed in two splits"),
        (f"{A},1,\n{A},2,", "is listed in two groups"),
    ],
)
def test_contradictions_are_refused(tmp_path, rows, cause):
    with pytest.raises(UsageError, match=cause):
        plan([str(write(tmp_path / "a.csv", f"url,person,split\n{rows}"))])


def test_a_line_in_another_encoding_names_it(tmp_path):
    write(tmp_path / "café.mp4")
    result = plan([str(write(tmp_path / "a.txt", f"{A}\ncafé.mp4\n“{WATCH}{B}”".encode("cp1252")))])
    assert len(result.sources) == 1 and ["save it as UTF-8" in each for each in result.problems] == [True] * 2


def test_a_name_holds_only_the_path_below_the_input(tmp_path):
    video = write(tmp_path / "me" / "clips" / "sub" / "a.mp4")
    lists = [write(tmp_path / f"{n}.txt", str(path)) for n, path in enumerate([video, video.parents[1]])]
    inputs = [video, video.parents[1], *lists, "https://me:SECRET@a.example/a.mp4"]
    names = ["a.mp4", "sub/a.mp4", "a.mp4", "sub/a.mp4", "https://a.example/a.mp4"]
    assert [plan([str(each)]).sources[0].name for each in inputs] == names


def test_a_directorys_photos_share_a_group_however_they_are_named(tmp_path):
    paths = [write(tmp_path / name) for name in ("a/me/1.jpg", "a/me/2.jpg", "a/me/3.mp4", "b/me/1.jpg")]
    (tmp_path / ".link").symlink_to(tmp_path / "a")
    one, two, video, other = [source.folder_group for source in plan([str(tmp_path)]).sources]
    assert one == two != other and video is None and "me" not in one
    assert [plan([str(each)]).sources[0].folder_group for each in (paths[1], tmp_path / ".link")] == [one] * 2
