"""The lines that the batch APIs of OpenAI and Anthropic return, as rows with recorded replies."""

from collections.abc import Mapping

from llmconf.data.cells import at_path, excerpt
from llmconf.data.conversations import read_turn
from llmconf.errors import InputError

FAILURE = "request_failure"  # the column that says why a row has no reply


def is_from_batch(row: Mapping[str, object]) -> bool:
    if "custom_id" not in row:
        return False
    response, result = row.get("response"), row.get("result")
    if isinstance(response, Mapping):
        return "status_code" in response or "body" in response
    if isinstance(result, Mapping):
        return result.get("type") in ("succeeded", "errored", "canceled", "expired")
    return response is None and isinstance(row.get("error"), Mapping)


def from_batch(line: Mapping[str, object], with_replies: bool) -> dict[str, object]:
    """The line under its `custom_id`, with the replies as `samples`, and the first as `response`.

    Without `with_replies`, the line stays as it is, for paths that lead into it. A failed one always says why.
    """
    row = dict(line)
    if with_replies:
        row = {name: value for name, value in row.items() if name not in ("error", "result")} | {"id": row["custom_id"]}
    if failure := _failure(line):
        return row | {FAILURE: failure, "samples": [""], "response": ""}
    if with_replies:
        replies = _replies(at_path(line, "response.body") or at_path(line, "result.message"))
        row |= {"samples": replies, "response": replies[0]}
    return row


def _failure(line: Mapping[str, object]) -> str | None:
    outcome = at_path(line, "result.type")
    failed = (
        line.get("error")
        or at_path(line, "response.body.error")
        or at_path(line, "response.status_code") not in (None, 200)
        or outcome not in (None, "succeeded")
    )
    return "request_failed" if failed else None


def _replies(body: object) -> list[str]:
    if isinstance(body, Mapping):
        if isinstance(choices := body.get("choices"), list) and choices:
            turns = (
                at_path(each, "message") or {"role": "assistant", "content": at_path(each, "text")} for each in choices
            )
            return [read_turn({"role": "assistant", **turn}).as_message().content for turn in turns]
        if isinstance(output := body.get("output"), list):
            return ["\n".join(filter(None, (read_turn(item).text for item in output)))]
        if "content" in body:
            return [read_turn(body).as_message().content]
    raise InputError(f"this line of a batch holds no reply of a model; found {excerpt(body)}.")
