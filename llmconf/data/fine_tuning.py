"""Rows whose `messages` end with the assistant's turn. That turn is the label, so no prompt may show it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from llmconf.data.cells import is_missing, text
from llmconf.data.conversations import Turn, message_list, read_turn
from llmconf.errors import InputError, warn

_SURELY_QUOTED = 20  # a question of so many characters is in an earlier turn by no chance


class SpokenLabel(str):
    """A label that the assistant gave as text, and so without calling a tool."""


def take_labels(rows: Sequence[dict[str, object]], places: Sequence[str], field: str) -> None:
    """Take the label out of each row's messages, except in score records, which stay as they were scored."""
    first_conflict = None
    for row, place in zip(rows, places, strict=True):
        if "messages" in row and "format_version" not in row:
            with suppress(InputError):  # the task reports messages that cannot be read
                label = _take_label(row, field)
                stated = row.get(field)
                differs = label and isinstance(stated, str) and stated.strip().lower() not in str(label).lower()
                if differs and is_missing(row.get("question")):
                    first_conflict = first_conflict or place
    if first_conflict:
        warn(
            f"{first_conflict}: its messages end with the assistant's turn, which is taken for the label and kept out "
            f"of the prompt, and its {field} says something else. To ask about that turn, give the rows a question."
        )


def _take_label(row: dict[str, object], field: str) -> str | list[str] | None:
    """Move the closing assistant turns out of `messages`, and into `field` if that is empty. Returns their label.

    Messages that go before a `question` of the row's own are its history, and stay whole.
    """
    messages = message_list(row["messages"])
    asked = text(row.get("question"))
    end = len(messages)
    while end and read_turn(messages[end - 1]).role == "assistant":
        end -= 1
    if end in (0, len(messages)):
        return None
    label = _label(list(map(read_turn, messages[end:])), field)
    stated = row.get(field)
    is_answered = isinstance(stated, str | int) and text(stated) == label
    if asked and not _asks(read_turn(messages[end - 1]), asked, is_answered):
        return None
    row["messages"] = messages[: end - 1] if asked else messages[:end]
    if is_missing(row.get(field)):
        row[field] = label
    return label


def drop_picked_turns(row: dict[str, object], positions: Mapping[str, int]) -> None:
    """Where `--column` picks the question or the label out of `messages`, the history ends before that turn."""
    messages = message_list(row["messages"])
    picked = {field: at % len(messages) for field, at in positions.items() if -len(messages) <= at < len(messages)}
    labels = [at for field, at in picked.items() if field != "question" and _is_assistant(messages, at)]
    if "question" in picked:
        at = picked["question"]
        # Its reply stays for `take_labels`, unless another column says where the label is.
        row["messages"] = messages[: at + 2] if not labels and _is_assistant(messages, at + 1) else messages[:at]
    elif labels:
        end = min(labels)
        asked = text(row.get("question"))
        repeats_question = end and asked and _asks(read_turn(messages[end - 1]), asked)
        row["messages"] = messages[: end - 1] if repeats_question else messages[:end]


def _is_assistant(messages: Sequence[object], position: int) -> bool:
    return position < len(messages) and read_turn(messages[position]).role == "assistant"


def _asks(turn: Turn, question: str, is_answered: bool = False) -> bool:
    """Whether a turn puts the question. `is_answered` says that the reply to the turn is the row's own label.

    A short question could be in any turn by chance, so it must otherwise fill a line, perhaps after a title like "Q:".
    """
    if turn.role != "user" or question not in turn.text:
        return False
    if is_answered or len(question) >= _SURELY_QUOTED:
        return True
    return bool(re.search(rf"^(?:[^:\n]{{1,20}}: *)?{re.escape(question)} *$", turn.text, re.MULTILINE))


def _label(turns: Sequence[Turn], field: str) -> str | list[str]:
    """The names of the tools that were called, or else what was said last."""
    calls = [call for turn in turns for call in turn.calls if isinstance(call, Mapping)]
    if field == "answer" and (names := list(dict.fromkeys(text(call.get("name")) for call in calls))):
        return names if len(names) > 1 else names[0]
    return SpokenLabel(next((turn.text for turn in reversed(turns) if turn.text), ""))
