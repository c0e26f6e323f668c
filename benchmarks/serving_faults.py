"""`llmconf serve` under 64 clients that retry, while it is killed and its disk fills. It needs Linux.

python benchmarks/serving_faults.py [SMALL_DISK]

SMALL_DISK is a folder on a file system of under 1 GB, which is then really filled. Without it, a limit on the size of
the server's files stands in for a full disk.
"""

import asyncio
import json
import os
import random
import resource
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from common import report
from http_load import Client, recorded, recorded_gate, serve, stop

import llmconf

CLIENTS, KILLS, SECONDS_OF_LOAD, SECONDS_FULL = 64, 6, 0.8, 0.6
ARGUMENTS = "gate.json --queue queue.db --log log.jsonl"


class Load:
    """Clients that send each row until it is acknowledged, and now and then an earlier one again."""

    def __init__(self):
        self.port = None
        self.running = True
        self.rows = {}
        self.replies = defaultdict(list)
        self.events = Counter()

    async def one_client(self, number):
        rng, client, earlier = random.Random(number), Client(None), []
        while self.running:
            if earlier and rng.random() < 0.2:
                row = rng.choice(earlier)
            else:
                row = recorded(rng, f"{number}-{len(earlier)}")
                if rng.random() < 0.05:
                    row["confidence"] = None  # the client's own model failed
                earlier.append(self.rows.setdefault(row["id"], row))
            while not await self.acknowledged(client, row):
                await asyncio.sleep(0.05)
        client.close()

    async def acknowledged(self, client, row):
        if self.port is None:
            client.close()
            return False
        client.port = self.port
        try:
            status, reply = await client.post("/v1/route", row)
        except (OSError, asyncio.IncompleteReadError):
            client.close()
            self.events["cut off"] += 1
            return False
        assert status == 200 or (status == 503 and list(reply) == ["error"]), reply
        self.events[status] += 1
        if status == 200:
            self.replies[row["id"]].append(reply)
        return status == 200


@contextmanager
def full_disk(process, folder, really):
    """Leave room for part of a line, so that a write is torn."""
    if not really:
        size = (folder / "log.jsonl").stat().st_size + 100
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        yield
        if process.returncode is None:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        return
    with (folder / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(2**20))
    yield
    (folder / "ballast").unlink()


async def run_with_faults(load, folder, really):
    def kill(process):
        load.port = None
        process.kill()
        process.communicate()

    clients = asyncio.gather(*map(load.one_client, range(CLIENTS)))
    for kills in range(KILLS):
        process, load.port = await asyncio.to_thread(serve, ARGUMENTS, folder)
        try:
            await asyncio.sleep(SECONDS_OF_LOAD)
            with full_disk(process, folder, really):
                await asyncio.sleep(SECONDS_FULL)
                if kills % 3 == 2:
                    kill(process)
            await asyncio.sleep(SECONDS_OF_LOAD * random.random())
        finally:
            if process.returncode is None:
                kill(process)
    process, load.port = await asyncio.to_thread(serve, ARGUMENTS, folder)
    load.running = False
    try:
        await clients
    finally:
        stop(process)


def faults_found(load, gate, folder):
    tickets = defaultdict(list)
    for item in llmconf.ReviewQueue(folder / "queue.db").open_items():
        tickets[item.input["id"]].append(item.id)
    logged = set()
    for line in (folder / "log.jsonl").read_text().splitlines():
        with suppress(ValueError):  # a kill tore it, so its row was never acknowledged
            logged.add(json.loads(line)["id"])
    monitored = llmconf.Monitor(gate, folder / "log.jsonl").status().decisions
    first = {name: replies[0] for name, replies in load.replies.items()}
    escalated = {name: reply for name, reply in first.items() if reply["escalate"]}
    return len(escalated), {
        "escalations lost": sum(reply["ticket"] not in tickets[name] for name, reply in escalated.items()),
        "rows queued twice": sum(len(found) > 1 for found in tickets.values()),
        "rows missing from the log": sum(name not in logged for name in first),
        "rows that the monitor misses or counts twice": abs(monitored - len(first)),
        "retries with another reply": sum(each != first[name] for name in first for each in load.replies[name]),
        "answers that the gate does not give": sum(
            reply["answer"] != gate.predict(**load.rows[name]).answer for name, reply in first.items()
        ),
    }


def main(folder, really):
    gate, load = recorded_gate(), Load()
    gate.save(folder / "gate.json")
    asyncio.run(run_with_faults(load, folder, really))
    escalations, faults = faults_found(load, gate, folder)
    counts = {
        "rows acknowledged": len(load.replies),
        "escalations among them": escalations,
        "acknowledged again": load.events[200] - len(load.replies),
        "requests cut off by a kill": load.events["cut off"],
        "requests refused on a full disk": load.events[503],
    }
    table = [[name, f"{count:,}"] for name, count in (counts | faults).items()]
    report(f"{CLIENTS} clients, {KILLS} kills and {KILLS} full disks", ["", "count"], table)
    assert load.events["cut off"] and load.events[503], "the faults did not strike"
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    disk = sys.argv[1] if sys.argv[1:] else None
    if disk and shutil.disk_usage(disk).total > 2**30:
        sys.exit(f"{disk} is on a disk of more than 1 GB, which this will not fill.")
    with tempfile.TemporaryDirectory(dir=disk) as temporary, tempfile.TemporaryDirectory() as cache:
        os.environ["LLMCONF_CACHE_DIR"] = cache
        main(Path(temporary), really=disk is not None)
