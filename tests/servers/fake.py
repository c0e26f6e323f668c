"""A loopback server for faults and for the habits of hosted APIs. Its model adds numbers, as `Adder` does.

python -m tests.servers.fake LATENCY_SECONDS    prints its URL and serves until it is killed
"""

import json
import math
import random
import re
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import adding

CUT, HANG, DRIP = "cut", "hang", "drip"


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **details):
    return Raw({"error": {"message": message, "code": None, "param": None, **details}}, status, headers or {})


def prompt_of(body):
    if "prompt" in body:
        return body["prompt"][0]
    content = body.get("messages", body.get("input"))[-1]["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def token(text, probability, others=()):
    listed = [{"token": other, "logprob": math.log(p) if p else -9999.0} for other, p in others]
    return {"token": text, "logprob": math.log(probability), "top_logprobs": listed}


def completion(*choices, model="adder-2027", **more):
    numbered = [{"index": index, "finish_reason": "stop", **choice} for index, choice in enumerate(choices)]
    return {"model": model, "choices": numbered, "usage": {"prompt_tokens": 50, "completion_tokens": 1}, **more}


def said(content, tokens=None, **message):
    return {"message": {"content": content, **message}, "logprobs": {"content": tokens} if tokens else None}


def beliefs(prompt):
    options = dict(re.findall(r"^([A-Z]+)\. (.*)$", prompt, re.MULTILINE)) or {word: word for word in "pqrstuvwxyz"}
    return dict(zip(options, adding(prompt, list(options.values()), skill=2.0).tolist(), strict=True))


def answer(body):
    """What a server with every feature of the chat API replies."""
    chances, choices = beliefs(prompt_of(body)), []
    for draw in range(body.get("n", 1)):
        (label,) = random.Random(body.get("seed", 0) + draw).choices(list(chances), list(chances.values()))
        top = sorted(chances.items(), key=lambda item: -item[1])[: body.get("top_logprobs", 0)]
        content = json.dumps(chances) if "JSON" in prompt_of(body) else label
        choices.append(said(content, [token(label, chances[label], top)] if body.get("logprobs") else None))
    return completion(*choices)


def echo(body):
    """Words are tokens, and each has a log-probability of -2 a character."""
    split = [[*re.findall(r"\s*\S+", text), " more"] for text in body["prompt"]]
    logprobs = [{"tokens": words, "token_logprobs": [None, *(-2.0 * len(w) for w in words[1:])]} for words in split]
    return completion(*({"logprobs": each} for each in logprobs))


class FakeServer(ThreadingHTTPServer):
    """`behaviour` takes a request's body, and gives a reply, a `Raw`, CUT, HANG, DRIP, or None for the usual.

    With a barrier as its `gate`, no request is answered until so many are there at once. With an event, none is
    answered until that is set. `hold` takes a request's body, and returns when the reply may go.
    """

    request_queue_size = 256
    gate = hold = None
    decides = None  # a function that answers the decisions endpoint

    def __init__(self, behaviour=None, latency=0.0, echoes=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behaviour, self.latency, self.echoes = behaviour, latency, echoes
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.headers, self.times, self.paths = [], [], [], []
        self.active = self.most_active = 0
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError | json.JSONDecodeError):  # a client that left is no error
            super().handle_error(request, address)

    @property
    def questions(self):
        """The requests about users' rows, without the probe's."""
        return [body for body in self.bodies if "plus 7" in prompt_of(body)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, arrived = self.server, time.monotonic()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.bodies.append(body)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.paths.append(self.path)
            server.times.append(arrived)
            server.active += 1
            server.most_active = max(server.most_active, server.active)
            if "messages" in body:
                reply = (server.behaviour and server.behaviour(body)) or answer(body)
            elif "questions" in body:
                reply = server.decides(body) if server.decides else error(404)
            else:
                reply = echo(body) if server.echoes else error(404)
        if server.gate:
            server.gate.wait()
        if server.hold:
            server.hold(body)
        if reply == DRIP:
            self._drip()
        time.sleep(1.0 if reply == HANG else max(0, arrived + server.latency - time.monotonic()))
        with server.lock:
            server.active -= 1
        if reply in (CUT, HANG, DRIP):
            self.close_connection = True
            return
        raw = reply if isinstance(reply, Raw) else Raw(reply)
        content = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {"content-type": "application/json", "content-length": len(content), **raw.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _drip(self):
        """Send a space now and then, until the client hangs up."""
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            for _ in range(500):
                self.wfile.write(b" ")
                time.sleep(0.02)

    def log_message(self, *arguments):
        pass


def failing(share, seed=0):
    """A behaviour that fails this share of the requests, in every transient way."""
    draws = random.Random(seed)
    faults = [error(429, headers={"retry-after-ms": "20"}), error(500), error(503), HANG, CUT, Raw('{"choi')]
    return lambda body: draws.choice(faults) if draws.random() < share else None


if __name__ == "__main__":
    alone = FakeServer(latency=float(sys.argv[1]))
    print(alone.url, flush=True)
    alone.serve_forever()
