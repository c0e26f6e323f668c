"""The guarantee of a gate or a cascade, in words."""

import math
from typing import TYPE_CHECKING

from llmconf.core.partitions import few
from llmconf.core.statements import Subject, percent, statement
from llmconf.tasks.choice.layout import only_as_laid_out
from llmconf.tasks.escalation.tiers.rating import tolerance_sentences

if TYPE_CHECKING:
    from llmconf.tasks.escalation.calibrated import CalibratedEscalation


def guarantee_of(gate: "CalibratedEscalation", subject: Subject) -> str:
    """Say what is bounded for that subject, what that rests on, and which rows are answered."""
    claim = _claim(gate, subject)
    if not gate.certified:
        return (
            "This gate escalates every row. Taken as a random sample, the labelled rows do not show with "
            f"{percent(1 - gate.rule.delta)} confidence that {claim}."
        )
    scope = ", within each group" if gate.provenance.group_by else ""
    sentences = [statement(claim, subject, gate.rule.delta, gate.n, scope)]
    if gate.from_the_top:
        sentences.append(
            f"The {gate.certifying_labels:,} most confident of them were labelled, and the promise holds whatever the "
            "labels of the others would be."
        )
    sentences += what_is_wrong(gate)
    if gate.rule.tries > 1:
        sentences.append(f"The promise covers calibrating up to {gate.rule.tries} times in all, as you add labels.")
    if gate.bound == "final":
        sentences.append(f"Of the automatic answers alone, more than {percent(gate.alpha)} can be wrong.")
    elif not gate.details.guards:
        sentences.append(f"In a part of the traffic, such as one topic, more than {percent(gate.alpha)} can be wrong.")
    sentences.append(_what_is_answered(gate.threshold, gate.expected_automation))
    if gate.details.layout:
        sentences.append(only_as_laid_out(gate.details.layout))
    return " ".join(sentences)


def what_is_wrong(gate: "CalibratedEscalation") -> list[str]:
    """Give the sentences that say what counts as a wrong answer, where that is not the usual."""
    sentences = tolerance_sentences(gate.tiers[0])
    if model := gate.details.labelled_by:
        sentences.append(f"The labels came from {model}, so its own mistakes count as right answers.")
    return sentences


def _claim(gate: "CalibratedEscalation", subject: Subject) -> str:
    model = gate.details.labelled_by
    if gate.bound == "final":
        finals = f"at least {percent(1 - gate.alpha)} of all answers to {subject.new}, automatic or escalated,"
        if model:
            return f"{finals} equal those of {model}, provided that it answers the escalated ones"
        return f"{finals} are right, provided that every escalated one is answered correctly"
    answers = "tool calls that the guard lets proceed for" if gate.details.guards else "automatic answers to"
    misses = f"differ from those of {model}" if model else "are wrong"
    return f"at most {percent(gate.alpha)} of the {answers} {subject.new} {misses}"


def _what_is_answered(threshold: float | dict[str, float] | list[float], share: float) -> str:
    expects = f"The gate expects to answer {share:.0%} of the rows"
    if isinstance(threshold, list):
        tiers = [f"{value:.4g} at tier {tier}" for tier, value in enumerate(threshold) if value < math.inf]
        return f"{expects}: those with a confidence of at least {', or '.join(tiers)}."
    if threshold == -math.inf:
        return f"{expects}, since no confidence is too low."
    if not isinstance(threshold, dict):
        return f"{expects}: those with {_confidence_above(threshold)}."
    answered = [
        f"{_confidence_above(value)} in group {name!r}" for name, value in threshold.items() if value < math.inf
    ]
    shut = [repr(name) for name, value in threshold.items() if value == math.inf]
    escalated = f" It escalates all of group {few(shut)}, whose labels do not support the promise." if shut else ""
    return f"{expects}: those with {few(answered)}.{escalated}"


def _confidence_above(threshold: float) -> str:
    return "any confidence" if threshold == -math.inf else f"a confidence above {threshold:.4g}"
