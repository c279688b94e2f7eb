"""The server's guards, and the command from start to Ctrl-C."""

import http.client
import json
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from handmill.errors import UsageError
from handmill.web import server
from handmill.web.guard import LARGEST_BODY
from tests.web.datasets import samples

REJECT = {"verdicts": {"wave-000020-0": "reject"}}


def ask(address, path, body=None, **headers):
    """The path goes out as it is written, which other clients would tidy."""
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    headers = {"Content-Type": "application/json"} | {
        name.replace("_", "-"): text for name, text in headers.items()
    }
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def rejection(address):
    (state,) = json.loads(ask(address, "/api/states", {"ids": list(REJECT["verdicts"])}).text)
    return REJECT | {"seen": {state["sample_id"]: state["revision"]}}


@pytest.fixture
def address(view, out):
    return view(out).address


def test_other_sites_can_neither_write_nor_read(address, out):
    foreign = [
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "example.org", "Origin": "http://example.org"},
        {"Host": "localhost.example.org"},
    ]
    for headers in foreign:
        assert ask(address, "/api/verdicts", REJECT, **headers).status == 403
        assert ask(address, "/api/dataset", **headers).status == 403
    assert ask(address, "/api/verdicts", REJECT, Content_Type="text/plain").status == 415
    assert ask(address, "/api/verdicts", REJECT, Content_Length=f"{LARGEST_BODY + 1}").status == 413
    assert not (out / "reviews").exists()
    assert ask(address, "/", Host="localhost:9000").status == 200  # as through an SSH tunnel
    assert "frame-ancestors 'none'" in ask(address, "/").headers["Content-Security-Policy"]


def test_a_page_on_another_port_cannot_write(page, address, out):
    attempts = """([address, body]) => Promise.allSettled([
        fetch(address, {method: "POST", mode: "no-cors", body}),
        fetch(address, {method: "POST", headers: {"Content-Type": "application/json"}, body}),
    ]).then((results) => results.map((result) => result.status))"""
    page.route("http://localhost:*/", lambda route: route.fulfill(body="another site"))
    page.goto(address.replace("127.0.0.1", "localhost"))
    with page.expect_request("**/api/verdicts"):
        assert page.evaluate(attempts, [f"{address}/api/verdicts", json.dumps(REJECT)])[1] == "rejected"
    assert not (out / "reviews").exists()


def test_no_path_or_id_reaches_another_file(address, out):
    for path in (
        "/static/../server.py",
        "/static/%2e%2e/server.py",
        f"/static/{out}/dataset.json",
        "/dataset.json",
    ):
        assert ask(address, path).status == 404
    assert ask(address, "/api/verdicts", {"verdicts": {"../dataset": "reject"}, "seen": {}}).status == 400
    assert not (out / "reviews").exists()


def test_bad_requests_are_named(address):
    requests = [
        ("/api/page", {"query": {"sort": "colour"}}, "query.sort"),
        ("/api/page", {"size": 10**9}, "size"),
        ("/api/hands", {"ids": ["nothing"]}, "no hand nothing"),
        ("/api/verdicts", {"verdicts": {"wave-000020-0": "maybe"}}, "accept"),
        ("/api/verdicts", REJECT, "must name the revisions"),
        ("/api/thresholds", {"thresholds": {"min_confidence": 2}, "seen": {}}, "min_confidence"),
        ("/api/thresholds", {"thresholds": {"model": 2}, "seen": {}}, "model"),
        ("/api/correction", {"id": "wave-000020-0", "edit": {"pins": {"21": [0, 0]}}}, "20"),
        ("/api/correction", {"id": "wave-000020-0", "edit": {"pins": {"3": [0, float("nan")]}}}, "pins"),
    ]
    for path, body, cause in requests:
        response = ask(address, path, body)
        assert response.status == 400
        assert cause in json.loads(response.text)["error"]


def test_a_write_is_refused_if_stale_or_for_another_dataset_but_may_be_repeated(address, out):
    write, identity = rejection(address), ask(address, "/api/status").headers["Handmill-Identity"]
    assert ask(address, "/api/verdicts", write, Handmill_Identity="another").status == 412
    assert not (out / "reviews").exists()
    first = ask(address, "/api/verdicts", write, Handmill_Identity=identity)
    assert json.loads(first.text) == rejection(address)["seen"]
    assert ask(address, "/api/verdicts", write).status == 409
    assert ask(address, "/api/verdicts", write | {"is_retry": True}).text == first.text
    other = {"verdicts": dict.fromkeys(REJECT["verdicts"], "accept"), "is_retry": True}
    assert ask(address, "/api/verdicts", write | other).status == 409


def test_a_taken_port_gives_way_unless_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(server, "DEFAULT_PORT", port)
        with server.running("view.html", []) as address:
            assert urlsplit(address).port != port
            assert ask(address, "/").status == 200
        with pytest.raises(UsageError, match=f"port {port}"), server.running("view.html", [], port):
            pass


def test_the_command_listens_on_loopback_and_settles_on_exit(out, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "handmill", "view", str(out), "--port", "0"]
    with (
        (tmp_path / "imports").open("w") as imports,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=imports, text=True) as process,
    ):
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            assert ask(address, "/api/verdicts", rejection(address)).status == 200
        finally:
            process.send_signal(signal.SIGTERM)
    assert len(kept := samples(out)) == 92
    assert "wave-000020-0" not in kept
    assert not re.search(r"\| +(torch|prefect)$", (tmp_path / "imports").read_text(), re.MULTILINE)
