"""Write invoices.jsonl and its schema from model-written patterns.

python eval_sets/make_invoices.py
"""

import json
import random
from datetime import date, timedelta
from pathlib import Path
from typing import Any

ROWS = 260
PLACES = ["Harbour", "Maple", "Granite", "Riverside", "Summit", "Orchard", "Beacon", "Willow", "Copper", "Meadow"]
TRADES = ["Supplies", "Hardware", "Office", "Trading", "Wholesale", "Goods"]
GOODS = ["desks", "lamps", "cables", "chairs", "folders", "monitors", "kettles", "shelves", "printers", "mugs"]
SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}
# Each way to write a date, and how often it is used.
DATE_FORMS = {"{0:%Y-%m-%d}": 8, "{0.day} {0:%B %Y}": 1, "{0:%B} {0.day}, {0:%Y}": 1}
PATTERNS = [
    "{vendor}\nInvoice {number}\nDate: {date}\nItems: {items}\nTotal: {total}",
    "Invoice {number} from {vendor}, dated {date}, is for {items}. Please pay {total}.",
    "{vendor} thanks you for your order of {items}. Invoice {number} of {date} comes to {total}.",
    "INVOICE {number} | {date} | {vendor}\n{items}\nSubtotal {subtotal}, with shipping {total}",
    "On {date}, {vendor} billed {total} for {items}. The invoice number is {number}.",
    "Reminder from {vendor}: invoice {number}, issued {date} for {items}, is due on {due}. Amount: {total}.",
]
ORDER_PATTERNS = ["\nPurchase order: {}", " Your purchase order is {}."]
SCHEMA = {
    "title": "Invoice",
    "type": "object",
    "properties": {
        "vendor": {"type": "string"},
        "number": {"type": "string"},
        "date": {"type": "string", "format": "date"},
        "items": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"name": {"type": "string"}, "quantity": {"type": "integer"}},
                "required": ["name", "quantity"],
            },
        },
        "total": {"type": "number"},
        "currency": {"enum": list(SIGNS)},
        "order": {"type": ["string", "null"]},
    },
    "required": ["vendor", "number", "date", "items", "total", "currency"],
}


def invoice(draws: random.Random) -> dict[str, Any]:
    goods = draws.sample(GOODS, draws.choice([1, 1, 1, 2]))
    return {
        "vendor": f"{draws.choice(PLACES)} {draws.choice(TRADES)}",
        "number": f"{draws.choice('ABCK')}-{draws.randrange(100, 1000)}",
        "date": (date(2025, 1, 1) + timedelta(days=draws.randrange(600))).isoformat(),
        "items": [{"name": name, "quantity": draws.randrange(2, 13)} for name in goods],
        "total": draws.randrange(2_000, 105_000) / 100,
        "currency": draws.choice(list(SIGNS)),
        "order": f"PO{draws.randrange(10, 100)}" if draws.random() < 0.4 else None,
    }


def document(fields: dict[str, Any], draws: random.Random) -> str:
    (date_form,) = draws.choices(list(DATE_FORMS), list(DATE_FORMS.values()))
    money_form = draws.choice([SIGNS[fields["currency"]] + "{:,.2f}", "{:.2f} " + fields["currency"]])
    issued = date.fromisoformat(fields["date"])
    text = draws.choice(PATTERNS).format(
        vendor=fields["vendor"],
        number=fields["number"],
        date=date_form.format(issued),
        due=date_form.format(issued + timedelta(days=30)),
        items=" and ".join(f"{item['quantity']} {item['name']}" for item in fields["items"]),
        total=money_form.format(fields["total"]),
        subtotal=money_form.format(fields["total"] - draws.choice([5, 10, 15])),
    )
    return text + draws.choice(ORDER_PATTERNS).format(fields["order"]) if fields["order"] else text


def rows() -> list[dict[str, Any]]:
    draws = random.Random(0)
    invoices = [invoice(draws) for _ in range(ROWS)]
    return [
        {"id": f"inv-{number:03}", "context": document(fields, draws), "answer": fields}
        for number, fields in enumerate(invoices, 1)
    ]


if __name__ == "__main__":
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows())
    Path(__file__).with_name("invoices.jsonl").write_text(lines, encoding="utf-8")
    Path(__file__).with_name("invoices.schema.json").write_text(json.dumps(SCHEMA, indent=1) + "\n", encoding="utf-8")
