"""Real servers on loopback, in a thread or in a process, and the calibrations that they serve."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx2
import numpy as np

from llmconf import Escalation
from llmconf.server import Access, create_app, run
from tests.support import rated

TOKEN = "a-token-for-the-tests"
MARKUP = "<img src=x onerror=document.title='run'><script>document.title='run'</script> {{ 1 + 1 }} \U0001f4b3"


@cache
def gate(alpha=0.15):
    return Escalation().calibrate(rated(np.random.default_rng(0), 600), alpha)


def until(condition, seconds=60):
    """Wait for something that another thread or process does, and return it."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return found


def client_of(url):
    return httpx2.Client(base_url=url, trust_env=False, verify=False, timeout=60)


@contextmanager
def running(app):
    """Yield a client of the application, which runs in a thread."""
    thread = threading.Thread(target=run, args=[app])
    thread.start()
    try:
        until(lambda: hasattr(app.state, "server") and app.state.server.started)
        port = app.state.server.servers[0].sockets[0].getsockname()[1]
        with client_of(f"http://127.0.0.1:{port}") as client:
            yield client
    finally:
        app.state.server.should_exit = True
        thread.join()


def serving(calibrated, folder, **settings):
    calibrated.save(folder / "served.json")
    return running(create_app(folder / "served.json", **{"access": Access(port=0)} | settings))


@contextmanager
def command(arguments, folder, **environment):
    """Yield the process of an llmconf command that listens, and a client of it."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | environment
    words = [sys.executable, "-m", "llmconf", *arguments.split(), "--port", "0"]
    with subprocess.Popen(words, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\S+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with client_of(address[0]) as client:
                yield process, client
        finally:
            process.kill()
