"""The rate of `llmconf serve`: against a bare FastAPI route, and on local models against `predict_many`.

python benchmarks/serving.py [recorded] [lists] [embedder] [language_model]
"""

import asyncio
import csv
import os
import random
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import MODEL, best_times, public, report, timed
from http_load import Client, recorded, recorded_gate, serve, start, stop

import llmconf

BARE = """
import fastapi, uvicorn
app = fastapi.FastAPI()

@app.post("/v1/route")
async def route(row: dict):
    return {"id": row["id"], "escalate": row["confidence"] < 0.7, "answer": row["prediction"]}

uvicorn.run(app, port=0, access_log=False)
"""
KEEPING = "--queue queue.db --log log.jsonl"


def send_all(port, rows, clients):
    """Each client sends its next row as soon as it has the reply to its last."""
    waiting = iter(rows)

    async def one_client():
        client = Client(port)
        for row in waiting:
            status, reply = await client.post("/v1/route", row)
            assert status == 200 and reply.get("reason") != "timeout", reply
        client.close()

    async def all_clients():
        await asyncio.gather(*(one_client() for _ in range(clients)))

    asyncio.run(all_clients())


def seconds_to_sync(folder):
    """What the disk takes to make a write durable. Each escalation waits for that before it is acknowledged."""
    with (folder / "probe").open("wb", buffering=0) as file:
        return statistics.median(timed(lambda: (file.write(bytes(8192)), os.fsync(file)))[0] for _ in range(50))


def on_recorded_confidences(folder, rounds=4):
    recorded_gate().save(folder / "gate.json")
    rng, table = random.Random(1), []
    servers = [start("-c", BARE, folder=folder), serve(f"gate.json {KEEPING}", folder)]
    try:
        for clients, count in ((64, 3000), (16, 1500), (1, 300)):
            parts = [[recorded(rng, f"{rng.getrandbits(64):x}") for _ in range(count)] for _ in range(2 * rounds)]
            runs = [lambda port=port, parts=parts, n=clients: send_all(port, parts.pop(), n) for _, port in servers]
            bare, served = best_times(runs, rounds)
            table.append([str(clients), f"{count / bare:,.0f}", f"{count / served:,.0f}", f"{bare / served:.0%}"])
    finally:
        for process, _ in servers:
            stop(process)
    report(
        "Recorded confidences with log and queue, requests/s", ["clients", "bare FastAPI", "llmconf", "ratio"], table
    )
    print(f"This disk takes {1000 * seconds_to_sync(folder):.1f} ms to sync.")


def on_lists(folder):
    gate = recorded_gate()
    gate.save(folder / "gate.json")
    rng, table = random.Random(1), []
    process, port = serve("gate.json", folder)

    async def post(rows):
        client = Client(port)
        status, reply = await client.post("/v1/predict", rows)
        assert status == 200 and len(reply) == len(rows), reply
        client.close()

    try:
        for count in (1, 1000, 10_000):
            rows = [recorded(rng, name) for name in range(count)]
            runs = [partial(gate.predict_many, rows), lambda rows=rows: asyncio.run(post(rows))]
            table.append([f"{count:,}", *(f"{1000 * each:.1f}" for each in best_times(runs, rounds=3))])
    finally:
        stop(process)
    report("A list of recorded confidences, ms", ["rows", "predict_many", "/v1/predict, with the client's JSON"], table)


def on_a_model(title, calibrated, rows, folder, rounds):
    calibrated.save(folder / "model.json")
    process, port = serve(f"model.json {KEEPING} --no-cache --deadline 60", folder)
    try:
        together, served = best_times([lambda: calibrated.predict_many(rows), lambda: send_all(port, rows, 16)], rounds)
    finally:
        stop(process)
    figures = [f"{len(rows) / together:,.1f}", f"{len(rows) / served:,.1f}", f"{together / served:.0%}"]
    report(f"{title}, {len(rows):,} rows, rows/s", ["predict_many", "16 clients", "ratio"], [figures])


def on_an_embedder(folder):
    with public("banking77/test.csv").open(encoding="utf-8", newline="") as file:
        rows = [{"question": row["text"], "answer": row["intent"]} for row in csv.DictReader(file)]
    model = "embed:sentence-transformers/all-MiniLM-L6-v2"
    task = llmconf.MultipleChoice(model, choices=sorted({row["answer"] for row in rows}), cache=False)
    live = [{"question": row["question"]} for row in rows[400:1040]]
    on_a_model("MiniLM on Banking77", llmconf.Escalation(task).calibrate(rows[:400], 0.2), live, folder, rounds=3)


def on_a_language_model(folder):
    rows = [{name: row[name] for name in ("question", "choices", "answer")} for row in llmconf.read_rows("world_facts")]
    task = llmconf.MultipleChoice(f"hf:{MODEL}", readouts=["letter"], cache=False)
    live = [{"question": row["question"], "choices": row["choices"]} for row in rows[20:84]]
    on_a_model("SmolLM2-135M on world_facts", task.calibrate(rows[:20], 0.2, tune=False), live, folder, rounds=2)


PARTS = {
    "recorded": on_recorded_confidences,
    "lists": on_lists,
    "embedder": on_an_embedder,
    "language_model": on_a_language_model,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary:
            PARTS[name](Path(temporary))
