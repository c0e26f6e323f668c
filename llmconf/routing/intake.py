"""A router's side of the queue's file: new items, the draws for audits, and the ids that were routed."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llmconf.data.tables import Row
from llmconf.routing.audits import episode_of
from llmconf.storage.documents import digest, to_json

_IDS_PER_QUERY = 500


class StoredRequest(NamedTuple):
    """What a retry needs: the hash of the input, the queue's item, the decision as logged, the prediction's own values
    where the router has `overridden` them, and a handler's `reply` once there is one."""

    body: str
    item: int | None
    decision: Row
    overridden: Row
    reply: Row | None


class Intake:
    """One transaction of a queue. `drawn` tells, at random, whether a row is audited."""

    def __init__(self, database: sqlite3.Connection, drawn: Callable[[], bool]) -> None:
        self._database = database
        self._drawn = drawn

    def requests(self, ids: Sequence[str], to_write: bool = False) -> dict[str, StoredRequest]:
        """Look ids up. With `to_write`, no other process can add one of them until this transaction ends."""
        if to_write:
            self._database.execute("BEGIN IMMEDIATE")
        query = "SELECT id, body, item, decision, overridden, reply FROM requests WHERE id IN ({})"
        names = list(map(to_json, ids))
        found = {}
        for start in range(0, len(names), _IDS_PER_QUERY):
            part = names[start : start + _IDS_PER_QUERY]
            for name, body, item, *texts in self._database.execute(query.format(",".join("?" * len(part))), part):
                found[json.loads(name)] = StoredRequest(body, item, *map(json.loads, texts))
        return found

    def remember(self, name: str, request: StoredRequest) -> None:
        """Keep a request under its id, unless the id has one. Ids are kept as JSON, which can hold any text."""
        body, item, decision, overridden, reply = request
        self._database.execute(
            "INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, ?, ?)",
            (to_json(name), body, item, to_json(decision), to_json(overridden), to_json(reply) if reply else "null"),
        )

    def note_reply(self, name: str, reply: Row) -> None:
        self._database.execute("UPDATE requests SET reply = ? WHERE id = ?", (to_json(reply), to_json(name)))

    def offer(self, row: Row, decision: Row, for_reviewers: Callable[[], Row]) -> int | None:
        """Add an item for an escalation, or for an automatic answer that is drawn for audit, and return its number.

        `for_reviewers` gives the item's `truth_field`, `options` and any `variables`.
        """
        episode = episode_of(row)
        audit = self._first_draw(episode) if episode else self._drawn()
        if not (audit or decision["escalate"]):
            return None
        without_ticket = {name: value for name, value in decision.items() if name != "ticket"}
        case: Row = {"input": row, "decision": without_ticket, **for_reviewers()}
        if audit and episode:
            case["whole_episode"] = True
        query = "INSERT INTO items (added, audit, case_) VALUES (?, ?, ?)"
        return self._database.execute(query, (time.time(), audit, to_json(case))).lastrowid

    def _first_draw(self, episode: str) -> bool:
        """Store a draw unless the episode has one, and return the one that counts.

        A stored draw, unlike a hash of the name, also holds where workers have different audit shares.
        """
        name_hash = digest(episode)
        self._database.execute("INSERT OR IGNORE INTO episodes VALUES (?, ?)", (name_hash, self._drawn()))
        query = "SELECT audit FROM episodes WHERE name_hash = ?"
        return bool(self._database.execute(query, (name_hash,)).fetchone()[0])
