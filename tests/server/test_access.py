"""Whose requests the server takes, and how the command starts and stops. Nothing here binds beyond loopback."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmconf import InputError
from llmconf.server import Access
from tests.server.serving import TOKEN, command, gate, serving, until
from tests.support import run, write_lines

ROW = {"confidence": 0.999, "prediction": "refund"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "gate.example", "localhost.example"])
def test_another_address_needs_a_token(host):
    with pytest.raises(InputError, match="LLMCONF_TOKEN"):
        Access(host)
    assert TOKEN not in repr(Access(host, token=TOKEN))


@pytest.mark.parametrize("wrong", [{"token": "short"}, {"token": "é" * 20}, {"allowed_hosts": ["https://a.example"]}])
def test_a_weak_token_or_an_address_for_a_name_is_refused(wrong):
    with pytest.raises(InputError):
        Access(**wrong)


def test_host_origin_and_size(tmp_path):
    access = Access(port=0, allowed_hosts=["gate.example"])
    with serving(gate(), tmp_path, access=access, log=tmp_path / "log.jsonl", max_body=1000) as client:
        own = str(client.base_url).rstrip("/")
        statuses = [
            ({"Host": "localhost:9"}, 200),
            ({"Host": "[::1]:9"}, 200),
            ({"Host": "Gate.example"}, 200),
            ({"Origin": own}, 200),
            ({"Origin": "https://gate.example"}, 200),
            ({"Host": "other.example"}, 400),
            ({"Host": "192.0.2.1"}, 400),
            ({"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"}, 400),
            ({"Origin": "https://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:9"}, 403),
            ({"Origin": "null"}, 403),
        ]
        for headers, status in statuses:
            assert client.post("/v1/route", json=ROW, headers=headers).status_code == status, headers
        too_large = client.post("/v1/route", json=ROW | {"question": "x" * 1000})
        assert too_large.status_code == 413 and "--max-body" in too_large.json()["error"]
        assert client.post("/v1/route", content=iter([b" " * 600] * 2)).status_code == 413
        assert client.get("/static/..%2Faccess.py").status_code == 404
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 5


def test_all_data_needs_the_token(tmp_path):
    with serving(gate(), tmp_path, access=Access(port=0, token=TOKEN)) as client:
        assert [client.get(path).status_code for path in ("/health", "/", "/review", "/static/review.js")] == [200] * 4
        for path in ("/v1/route", "/v1/tickets/1", "/metrics", "/openapi.json", "/overview", "/review/recent"):
            for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": TOKEN}):
                assert client.get(path, headers=headers).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert client.post("/v1/route", json=ROW).json()["answer"] == "refund"
        assert client.get("/openapi.json").json()["security"] == [{"token": []}]


def test_mistakes_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LLMCONF_TOKEN", raising=False)
    gate().save("gate.json")
    write_lines(tmp_path / "rows.jsonl", [{"question": "Why?"}])
    with Access(port=0).listen() as taken:
        port = f"--port {taken.getsockname()[1]}"
        mistakes = {
            "serve missing.json --host 0.0.0.0": (1, "LLMCONF_TOKEN"),
            f"serve missing.json --queue new.db {port}": (1, "missing.json"),
            f"serve gate.json {port}": (1, "--port"),
            f"serve gate.json --audit 0.1 {port}": (2, "--queue"),
            f"serve gate.json --log gate.json {port}": (1, "would be overwritten"),
            f"serve gate.json --max-width 3 {port}": (1, "regression"),
            f"label rows.jsonl -o out.jsonl {port}": (2, "is for --web"),
            f"label rows.jsonl --web --export sheet.csv {port}": (2, "--export"),
        }
        for arguments, (exit_code, words) in mistakes.items():
            assert words in run(arguments, exit_code).stderr
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("arguments", ["serve gate.json", "label rows.jsonl --web -o out.jsonl"])
def test_without_the_extra(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "llmconf.server")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "`serve` extra" in run(arguments, exit_code=1).stderr


PIPELINE = """
import pathlib, time, llmconf

def slowly(row):
    pathlib.Path("begun").touch()
    time.sleep(0.5 * (row["question"] == "live"))
    return llmconf.Reply("yes", confidence=0.9)

model = llmconf.Pipeline(slowly, version="1")
"""


def test_sigterm_answers_the_request_under_way_and_exits_cleanly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_product.py").write_text(PIPELINE)
    write_lines(tmp_path / "rows.jsonl", [{"question": f"Is it {at}?", "answer": "yes"} for at in range(40)])
    run("calibrate escalation rows.jsonl --model py:slow_product:model -o gate.json")
    (tmp_path / "begun").unlink()
    with command("serve gate.json --model py:slow_product:model", tmp_path) as (process, client):
        with ThreadPoolExecutor() as threads:
            reply = threads.submit(client.post, "/v1/route", json={"question": "live"})
            until((tmp_path / "begun").exists)
            process.send_signal(signal.SIGTERM)
        assert reply.result().json()["answer"] == "yes"
        assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()
