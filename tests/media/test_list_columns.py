import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.errors import UsageError
from handmill.media.sources import plan
from handmill.media.spans import frames_within

A = "https://youtu.be/dQw4w9WgXcQ"


def planned(tmp_path, text, name="list.csv"):
    (tmp_path / name).write_text(text)
    return plan([name], tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        f"url,start,end\n{A},62.5,3723.5",
        f"url;Start (s);End (s)\n{A};62,5;3723,5",
        f"VIDEO_ID\tSTART_REALIGNED\tEND_REALIGNED\n{A[-11:]}\t1:02.5\t1:02:03.5",
        f'url,start_timestamp,stop_timestamp\n{A},"00:01:02,500",01:02:03.50',
        f"url,start,end,start_time,end_time\n{A},1875,111705,62.5,3723.5",
        f"url,from,to\n{A},6.25e+01,3.7235E3",
        f"url,start_ms,end_ms\n{A},62500,3723500",
        f"url,start,duration\n{A},62.5,3661",
    ],
)
def test_times_in_their_usual_forms(tmp_path, text):
    assert planned(tmp_path, text).sources[0].times == ((62.5, 3723.5),)


def test_json_and_excel_lists_have_times_too(tmp_path):
    assert planned(tmp_path, f'[{{"url": "{A}", "start": 90, "end": null}}]', "l.json").sources[0].times == (
        (90, None),
    )
    book = openpyxl.Workbook()
    for row in (["url", "start", "end"], [A, datetime.time(1, 30), datetime.time(0, 2, 5)]):
        book.active.append(row)
    book.active["B2"].number_format = "h:mm"  # what Excel makes of a typed 1:30
    book.save(tmp_path / "l.xlsx")
    assert plan(["l.xlsx"], tmp_path).sources[0].times == ((90, 125),)


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("start;end", "5;2", "the end (2 s) must come after the start (5 s)"),
        ("start;end", "soon;2", "'soon' is no time"),
        ("start;end", "1:75;", "'1:75' is no time"),
        ("start;end", "1,234;", "may be in thousands"),
        ("focal length;note", "26;", "looks like millimetres"),
        ("focal_px;fov", "900;60", "not both"),
        ("hand_length_mm;note", "18;", "hand_length_mm"),
    ],
)
def test_a_bad_cell_costs_only_its_row(tmp_path, header, cells, cause):
    result = planned(tmp_path, f"url;{header}\n{A};{cells}\n{A[:-1]}A;;")
    assert len(result.sources) == 1 and "line 2" in result.problems[0] and cause in result.problems[0]


def test_a_source_has_one_focal_length(tmp_path):
    assert planned(tmp_path, f"url,FOV (deg)\n{A},70\n{A},").sources[0].measures["fov_deg"] == 70
    with pytest.raises(UsageError, match="two focal_px"):
        planned(tmp_path, f"url,focal_px\n{A},700\n{A},800")


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(1, 9)), min_size=1, max_size=5))
def test_parts_give_each_of_their_frames_once(parts):
    spans = [(start / 10, (start + length) / 10) for start, length in parts]
    stretches = frames_within(spans, np.arange(40) * 0.1, np.arange(40))
    wanted = {n for start, length in parts for n in range(start, min(start + length, 40))}
    assert np.concatenate(stretches).tolist() == sorted(wanted)
    assert len(stretches) == sum(n - 1 not in wanted for n in wanted)
