"""Rows with recorded scores for each task. Each function takes a row's number, and gives the row."""

import numpy as np

RNG = np.random.default_rng(7)
WORDS = ["river", "stone", "copper", "violet", "seven", "harbour", "lantern", "meadow"]
SYLLABLES = ["ka", "lo", "mi", "ren", "tu", "sa", "vor", "ni", "del", "pa", "zu", "ost", "be", "ul", "fi", "gra"]


def name():
    """One of 65,536 made-up names, so that few rows share a text and no cache flatters the figures."""
    return "".join(SYLLABLES[at] for at in RNG.integers(len(SYLLABLES), size=4)).title()


def bare_choice(at):
    probs = RNG.dirichlet(np.full(4, 0.4))
    return {"probs": probs.round(6).tolist(), "answer": int(RNG.multinomial(1, probs).argmax())}


def choice(at):
    options = [f"{word} {at}" for word in WORDS[:4]]
    row = bare_choice(at)
    asked = {"id": f"q{at}", "question": f"Where does thing number {at} go?", "choices": options}
    return asked | row | {"answer": "ABCD"[row["answer"]], "group": WORDS[at % 5]}


def confidence(at):
    sure = RNG.beta(20, 1)
    return {"id": at, "question": f"Question {at}?", "confidence": sure, "correct": bool(RNG.random() < sure)}


def regression(at):
    mean = RNG.normal()
    return {"id": at, "prediction": mean, "y": mean + RNG.normal()}


def sampling(at):
    answers = [f"{name()} {word}" for word in WORDS]
    drawn = np.minimum(RNG.geometric(RNG.uniform(0.3, 0.9), 12), len(answers)) - 1
    return {"samples": [answers[each] for each in drawn], "answer": answers[0]}


def claims(at):
    labels = (RNG.random(8) > 0.15).tolist()
    scores = (RNG.normal(size=(8, 2)) + 2 * np.c_[labels]).round(4).tolist()
    parts = zip(WORDS, labels, scores, strict=True)
    return {
        "claims": [{"text": f"{name()} has a {w}.", "label": ok, "scores": {"a": a, "b": b}} for w, ok, (a, b) in parts]
    }


def extraction(at):
    def invoice():
        items = [{"name": name(), "price": round(RNG.uniform(1, 500), 2)} for _ in range(2)]
        return {"vendor": name(), "number": int(RNG.integers(10**6)), "paid": bool(RNG.random() < 0.5), "items": items}

    truth = invoice()
    slips = RNG.uniform(0, 0.2)
    samples = [truth | {key: value for key, value in invoice().items() if RNG.random() < slips} for _ in range(5)]
    lines = ", ".join(f"{item['name']} at {item['price']}" for item in truth["items"])
    return {
        "context": f"Invoice {truth['number']} from {truth['vendor']}: {lines}.",
        "samples": samples,
        "answer": truth,
    }


def rating(at):
    probs = RNG.dirichlet(np.full(5, 0.4))
    return {
        "response": f"{name()} wrote this.",
        "probs": probs.round(6).tolist(),
        "answer": int(RNG.choice(5, p=probs)) + 1,
    }


def pairwise(at):
    probs = RNG.dirichlet(np.full(3, 0.4))
    verdict = ["A", "B", "tie"][RNG.choice(3, p=probs)]
    return {"response_a": name(), "response_b": name(), "probs": probs.round(6).tolist(), "answer": verdict}
