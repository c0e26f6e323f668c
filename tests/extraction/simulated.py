"""Documents and tool calls with recorded draws, and a loss that takes no help from the code under test."""

import numpy as np

KEYS = ("total", "tax", "parts")


def documents(rng, n, ties=False):
    """Three draws of a model whose skill varies by document. It changes values, leaves keys out and cuts lists short.

    With `ties`, the draws of a document are all the same.
    """
    hard = rng.random(n) < 0.4
    slips = np.where(hard, rng.beta(1, 2, n), rng.beta(1, 6, n))
    wrong = rng.random((n, 3, len(KEYS))) < slips[:, None, None]
    if ties:
        wrong = (rng.random((n, 1, len(KEYS))) < 0.05).repeat(3, axis=1)
    rows = []
    for total, slipped, is_hard in zip(rng.integers(10**9, size=n).tolist(), wrong.tolist(), hard, strict=True):
        truth = {"total": total, "tax": 7 if total % 2 else None, "parts": ["bolt"]}
        samples = [_with_slips(truth, *each) for each in slipped]
        rows.append({"answer": truth, "samples": samples, "group": "hard" if is_hard else "easy"})
    return rows


def _with_slips(truth, in_total, in_tax, in_parts):
    draw = {"total": truth["total"] + in_total, "parts": [] if in_parts else truth["parts"]}
    return draw if in_tax else draw | {"tax": truth["tax"]}


def vouched_and_wrong(result, truth):
    """List the keys whose value is wrong although no path under them is doubtful."""
    doubted = {path.split(".")[0] for path in result.doubtful}
    return [key for key in KEYS if key not in doubted and result.value.get(key) != truth[key]]


def refund(order, amount=20):
    return {"name": "refund_order", "arguments": {"order": order, "amount": amount}}


def turns(rng, n):
    """An agent's turns, with its proposed call and three further draws. A third of them need no call, and get none."""
    rows = []
    for order, slip in zip(rng.integers(1000, 10**6, size=n).tolist(), rng.beta(0.4, 2, n), strict=True):
        if order % 3 == 0:
            rows.append({"question": f"Thanks for {order}.", "proposed": [], "samples": [[]] * 3, "answer": "no_tool"})
            continue
        proposed, *samples = [refund(order + off) for off in ((rng.random(4) < slip) * rng.integers(1, 3, 4)).tolist()]
        question = f"Refund 20 for order {order}, or was it {order + 1}?"
        rows.append({"question": question, "proposed": proposed, "samples": samples, "answer": refund(order)})
    return rows
