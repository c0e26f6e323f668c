"""Write tool_routing.jsonl and its tools from model-written patterns.

python eval_sets/make_tool_routing.py
"""

import json
import random
from pathlib import Path
from typing import Any

ROWS = 900
FILLERS = {
    "item": ["kettle", "desk lamp", "rain jacket", "backpack", "phone case", "frying pan", "yoga mat", "keyboard"],
    "order": [f"order {number}" for number in range(4100, 4900, 37)],
    "day": ["on Monday", "on Friday", "yesterday", "last week", "two days ago", "this morning"],
    "place": ["12 Mill Road", "my office", "4 Harbour Street", "the flat next door", "27 Station Lane"],
}
OPENINGS = ["", "", "", "Hi. ", "Hello, a quick one. ", "Sorry to bother you. ", "Good morning. "]
CLOSINGS = ["", "", "", " Thanks.", " Please help.", " It is a bit urgent."]
# For each tool: its description, and messages that call for it.
TOOLS = {
    "track_order": (
        "Find where a parcel is and when it will arrive.",
        "Where is {order}?|When will my {item} arrive?|Has {order} shipped yet?|Can you track my {item}?|"
        "I ordered a {item} {day} and it still is not here.|What is the delivery date for {order}?|"
        "The courier did not come {day}. Where is the parcel now?|Is my {item} on its way to {place}?",
    ),
    "cancel_order": (
        "Cancel an order that has not been delivered.",
        "Please cancel {order}.|I no longer want the {item}, so do not send it.|Stop {order} before it ships.|"
        "I ordered a {item} by mistake {day}. Can you call it off?|Cancel the {item} that I bought {day}.|"
        "{order} is taking too long. I want to cancel.|Scrap {order}, I found one elsewhere.",
    ),
    "refund_order": (
        "Return a delivered item and refund the money.",
        "I want a refund for {order}.|The {item} arrived broken. I want my money back.|How do I return the {item}?|"
        "The {item} that came {day} is the wrong size, so I am sending it back.|Refund the {item}, please.|"
        "I got {order} {day} and it does not work. Please reimburse me.|Can I get a return label for my {item}?",
    ),
    "change_address": (
        "Change where an order is delivered.",
        "Please send {order} to {place} instead.|I have moved. My new address is {place}.|"
        "Change the delivery address for my {item}.|Can the {item} go to {place}?|"
        "I typed the wrong street on {order}.|Redirect my parcel to {place}.|Update my address to {place}.",
    ),
    "search_products": (
        "Search the shop for products, prices and stock.",
        "Do you sell a {item}?|How much is the cheapest {item}?|Is the blue {item} in stock?|Find me a {item}.|"
        "I am looking for a {item} as a gift.|Which {item} do you recommend?|Show me the {item} I saw {day}.",
    ),
    "reset_password": (
        "Help a customer who cannot sign in.",
        "I forgot my password {day}.|I cannot log in to see {order}.|My account was locked {day}.|"
        "Send me a link to reset my password.|The site rejects my login, so I cannot buy the {item}.|"
        "I need a new password.|I have not been able to sign in since I tried {day}.",
    ),
    "send_invoice": (
        "Send the invoice or receipt for an order.",
        "Can I have the invoice for {order}?|I need a receipt for the {item}.|Email me the bill for {order}.|"
        "My accountant needs proof of purchase for the {item}.|The receipt from {order} never reached me.|"
        "Send a VAT invoice to {place}.|Where can I download the invoice for the {item} I bought {day}?",
    ),
}
NO_TOOL = (
    "The {item} came {day} and I love it.|That is all for today, goodbye.|Thank you for sorting out {order}.|"
    "Are you a robot?|Never mind, I found the {item} myself.|Have a nice weekend.|You were very helpful {day}."
)


def tools() -> list[dict[str, Any]]:
    parameters = {"type": "object", "properties": {"details": {"type": "string"}}}
    return [
        {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
        for name, (description, _) in TOOLS.items()
    ]


def messages() -> list[dict[str, str]]:
    patterns = {name: texts.split("|") for name, (_, texts) in TOOLS.items()} | {"no_tool": NO_TOOL.split("|")}
    draws, answers = random.Random(0), dict[str, str]()
    while len(answers) < ROWS:
        tool = draws.choice(list(patterns))
        text = draws.choice(patterns[tool]).format(**{name: draws.choice(values) for name, values in FILLERS.items()})
        around = ("", "") if tool == "no_tool" else (draws.choice(OPENINGS), draws.choice(CLOSINGS))
        answers[(text[0].upper() + text[1:]).join(around)] = tool
    # Shuffled, because the late rows lack the patterns that have few variants.
    pairs = enumerate(draws.sample(list(answers.items()), ROWS), 1)
    return [{"id": f"tr-{number:03}", "question": text, "answer": tool} for number, (text, tool) in pairs]


if __name__ == "__main__":
    lines = "".join(json.dumps(row) + "\n" for row in messages())
    Path(__file__).with_name("tool_routing.jsonl").write_text(lines, encoding="utf-8")
    Path(__file__).with_name("tool_routing.tools.json").write_text(
        json.dumps(tools(), indent=1) + "\n", encoding="utf-8"
    )
