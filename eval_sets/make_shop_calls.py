"""Write shop_calls.jsonl and its tools from model-written patterns.

python eval_sets/make_shop_calls.py
"""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

ROWS = 300
SHARE_WITH_A_SECOND_NUMBER = 0.15
ADDRESSES = ["12 Mill Road", "4 Harbour Street", "27 Station Lane", "9 Orchard Close", "150 Bridge Street"]
ARGUMENTS = {
    "order": {"type": "integer", "description": "The number of the order."},
    "amount": {"type": "number", "description": "In euros."},
    "address": {"type": "string", "description": "The house number and the street."},
}
# A number that is no argument, before or after the request.
DISTRACTIONS = ["Order {other} was fine. {request}", "{request} My customer number is {other}."]


class Tool(NamedTuple):
    description: str
    arguments: list[str]
    requests: list[str]


TOOLS = {
    "track_order": Tool(
        "Find where a parcel is.",
        ["order"],
        ["Where is order {order}?", "Has order {order} shipped yet?", "Please track order {order}."],
    ),
    "cancel_order": Tool(
        "Cancel an order.",
        ["order"],
        ["Please cancel order {order}.", "I no longer want order {order}, so cancel it.", "Cancel {order}, please."],
    ),
    "refund_order": Tool(
        "Pay back all or part of an order.",
        ["order", "amount"],
        ["Please refund €{amount} of order {order}.", "Order {order} came damaged. I want a refund of €{amount}."],
    ),
    "change_address": Tool(
        "Change where an order is delivered.",
        ["order", "address"],
        ["Please send order {order} to {address}.", "I have moved, so send {order} to {address}."],
    ),
}


def tools() -> list[dict[str, Any]]:
    described = []
    for name, tool in TOOLS.items():
        properties = {argument: ARGUMENTS[argument] for argument in tool.arguments}
        parameters = {"type": "object", "properties": properties, "required": tool.arguments}
        function = {"name": name, "description": tool.description, "parameters": parameters}
        described.append({"type": "function", "function": function})
    return described


def row(number: int, draws: random.Random) -> dict[str, Any]:
    name = draws.choice(list(TOOLS))
    tool = TOOLS[name]
    order, other = draws.sample(range(1000, 10_000), 2)
    values = {"order": order, "amount": draws.randrange(5, 200), "address": draws.choice(ADDRESSES)}
    request = draws.choice(tool.requests).format(**values)
    if draws.random() < SHARE_WITH_A_SECOND_NUMBER:
        request = draws.choice(DISTRACTIONS).format(request=request, other=other)
    call = {"name": name, "arguments": {argument: values[argument] for argument in tool.arguments}}
    return {"id": f"call-{number:03}", "question": request, "answer": call}


if __name__ == "__main__":
    draws = random.Random(0)
    lines = "".join(json.dumps(row(number, draws), ensure_ascii=False) + "\n" for number in range(1, ROWS + 1))
    Path(__file__).with_name("shop_calls.jsonl").write_text(lines, encoding="utf-8")
    Path(__file__).with_name("shop_calls.tools.json").write_text(json.dumps(tools(), indent=1) + "\n", encoding="utf-8")
