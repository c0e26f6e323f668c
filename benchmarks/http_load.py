"""What the benchmarks of the server share: starting one, a client that costs little, and a gate to serve."""

import asyncio
import json
import random
import re
import subprocess
import sys

import llmconf

LABELS = [f"intent_{number}" for number in range(77)]


def recorded(rng, name):
    """A row of an own model's traffic. About a fifth of them are escalated."""
    question = f"My card has not arrived yet, and I ordered it {rng.randrange(2, 30)} days ago. Request {name}."
    return {"id": name, "question": question, "prediction": rng.choice(LABELS), "confidence": rng.betavariate(5, 1)}


def recorded_gate():
    rng = random.Random(0)
    rows = [recorded(rng, name) for name in range(2000)]
    return llmconf.Escalation().calibrate([row | {"correct": rng.random() < row["confidence"]} for row in rows], 0.13)


def start(*arguments, folder):
    """Start Python with these arguments, and return the process and the port that it says it listens on."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stderr=subprocess.PIPE, text=True)
    said = ""
    for line in process.stderr:
        said += line
        if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
            return process, int(address[1])
    sys.exit(f"The server did not start:\n{said}")


def serve(arguments, folder):
    return start("-m", "llmconf", "serve", *arguments.split(), "--port", "0", folder=folder)


def stop(process):
    process.terminate()
    process.communicate()


class Client:
    """One open connection. A full HTTP client would cost more than the server that is measured."""

    def __init__(self, port):
        self.port = port
        self._streams = None

    async def post(self, path, row):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self._streams
        body = json.dumps(row).encode()
        head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        writer.write(head.encode() + b"\r\n\r\n" + body)
        reply_head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply_head)[1]))
        return int(reply_head.split()[1]), json.loads(reply)

    def close(self):
        if self._streams:
            self._streams[1].close()
        self._streams = None
