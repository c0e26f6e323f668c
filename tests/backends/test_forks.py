"""Real forks, as gunicorn --preload and multiprocessing make them."""

import multiprocessing
import threading
from contextlib import contextmanager
from functools import cached_property

import httpx2
import openai
import pytest

import llmconf
from llmconf.backends.cache import CallCache
from llmconf.core.thresholds import Thresholds
from llmconf.online.steps import Place
from tests.servers.fake import FakeServer, completion, prompt_of, said

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


def in_children(work, count=1):
    """What `work(number)` returns in each of so many forked processes. One that hangs fails the test."""
    results = FORK.Queue()
    children = [FORK.Process(target=lambda at=at: results.put((at, work(at))), daemon=True) for at in range(count)]
    try:
        for child in children:
            child.start()
        return [result for _, result in sorted(results.get(timeout=60) for _ in children)]
    finally:
        for child in children:
            child.kill()


@contextmanager
def held_by_another_thread(lock, at_most=None):
    taken, done = threading.Event(), threading.Event()

    def hold():
        with lock:
            taken.set()
            done.wait(at_most)

    thread = threading.Thread(target=hold)
    thread.start()
    taken.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Parrot(FakeServer):
    """Repeats each prompt, and counts the connections that it accepts."""

    connections = 0

    def __init__(self):
        super().__init__(lambda body: completion(said(prompt_of(body))))

    def process_request(self, request, address):
        self.connections += 1
        super().process_request(request, address)


class Wrapping(httpx2.BaseTransport):
    def __init__(self):
        self.inner = httpx2.HTTPTransport()

    def handle_request(self, request):
        request.headers["x-wrapped"] = "yes"
        return self.inner.handle_request(request)


def replies(model, prompts):
    return [draws[0].text for draws in model.sample(prompts)]


def rows_of(worker):
    return [f"worker {worker} row {row}" for row in range(10)]


def users_client(server, **options):
    return openai.OpenAI(base_url=server.url, api_key="none", **options)


@pytest.mark.parametrize("client", ["ours", "the user's", "with a transport"])
def test_each_worker_has_its_own_connections_and_replies(client):
    with Parrot() as server:
        options = {"concurrency": 1, "retries": 0, "timeout": 60}
        if client == "ours":
            model = llmconf.backend("openai:parrot", base_url=server.url, **options)
        else:
            transport = {"http_client": httpx2.Client(transport=Wrapping())} if client == "with a transport" else {}
            model = llmconf.backend((users_client(server, **transport), "parrot"), **options)
        assert replies(model, ["before"]) == ["before"]
        assert in_children(lambda worker: replies(model, rows_of(worker)), 3) == list(map(rows_of, range(3)))
        assert replies(model, ["after"]) == ["after"]
        assert server.connections == 4
        assert all("x-wrapped" in headers for headers in server.headers) == (client == "with a transport")


def test_a_client_that_only_the_parent_has_used_lends_no_connection():
    with Parrot() as server:
        client = users_client(server)
        client.chat.completions.create(model="parrot", messages=[{"role": "user", "content": "hello"}])

        def work(worker):
            return replies(llmconf.backend((client, "parrot"), concurrency=1, retries=0, timeout=60), rows_of(worker))

        assert in_children(work, 2) == list(map(rows_of, range(2)))
        assert server.connections == 3


@pytest.mark.parametrize("during", ["the probe", "a call"])
def test_a_fork_while_another_thread_waits_for_the_server(during):
    arrived, release = threading.Event(), threading.Event()

    class Stalling(Parrot):
        def finish_request(self, request, address):
            if not arrived.is_set():
                arrived.set()
                release.wait()
            super().finish_request(request, address)

    with Stalling() as server:
        model = llmconf.backend("openai:parrot", base_url=server.url, concurrency=1, cache=True)
        if during == "a call":  # another backend fills the cache with the probe's findings
            arrived.set()
            replies(llmconf.backend("openai:parrot", base_url=server.url, cache=True), ["first"])
            arrived.clear()
        thread = threading.Thread(target=replies, args=(model, ["parent"]))
        thread.start()
        arrived.wait()
        try:
            assert in_children(lambda _: replies(model, ["child"])) == [["child"]]
        finally:
            release.set()
            thread.join()


def test_a_fork_waits_for_a_transaction_and_the_child_can_write(tmp_path):
    cache = CallCache(tmp_path / "calls.sqlite")

    @contextmanager
    def writing():
        with cache._database.transaction() as database:
            database.execute("INSERT INTO calls (key, model, result) VALUES (?, 'model', '1')", (b"parent",))
            yield

    def work(_):
        cache.put({b"child": 2}, "model")
        return cache.get([b"parent", b"child"])

    with held_by_another_thread(writing(), at_most=0.2):
        assert in_children(work) == [{b"parent": 1, b"child": 2}]
    assert cache.entries() == {"model": 2}


def test_a_child_does_not_see_an_online_state_that_is_half_changed(tmp_path):
    state = llmconf.OnlineFile.create(tmp_path / "state.json", llmconf.Online())

    @contextmanager
    def changing():
        with state._state_to_change() as changing:
            changing.issue(Place("", None, None, "", 1), 1.0)
            yield

    with held_by_another_thread(changing()):
        assert in_children(lambda _: state.status()["pending"]) == [0]


@pytest.mark.skipif(not hasattr(cached_property(len), "lock"), reason="only Python 3.11 has this lock")
def test_a_cached_property_that_another_thread_is_computing():
    with held_by_another_thread(Thresholds.table.lock):
        rule = in_children(lambda _: llmconf.core.calibrate_regressor([0] * 9, range(9)).threshold)
    assert rule == [8]
