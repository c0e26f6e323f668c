"""From a server's reply to results."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from llmconf.backends.requests import Failure, Generation, Sample, before_stop, shared_length
from llmconf.text.thinking import without_thinking
from llmconf.text.votes import bare_label, opens_with_a_word

if TYPE_CHECKING:
    from llmconf.backends.openai.wire import Choice, Reply, Token

_UNLISTED = -9999.0  # OpenAI's mark for a token outside its top 20: not a log-probability


def thinks(reply: "Reply") -> bool:
    """Tell whether a reply shows that the model reasons before it answers."""
    choice = reply.choices[0]
    details = reply.counts.completion_tokens_details
    message = choice.message
    hidden = message.reasoning or message.reasoning_content or (details and details.reasoning_tokens)
    silent = not message.content and choice.finish_reason == "length"
    return bool(hidden or silent or without_thinking(message.content or "") != (message.content or ""))


def label_logprobs(choice: "Choice", labels: Sequence[str]) -> list[float] | Failure:
    """Read the log-probability of each label from a choice.

    The spellings of a label are summed at the first token that lists any, and an unlisted label gets -inf.
    """
    if failure := _failure_of(choice):
        return failure
    if not any(token.top_logprobs for token in choice.tokens):
        return Failure("no_logprobs")
    found: dict[str, list[float]] = {label: [] for label in labels}
    before = ""
    reached = 0.0  # the log-probability of `before`
    for token in choice.tokens:
        listed = [other for other in token.top_logprobs or () if _known(other)]
        if _known(token) and all(other.token != token.token for other in listed):
            listed.append(token)
        for other in listed:
            if (label := bare_label(before + other.token)) in found:
                found[label].append(reached + (other.logprob or 0.0))
        likeliest = max(listed, key=lambda other: other.logprob or 0.0, default=token)
        if not before and likeliest.token == token.token and opens_with_a_word(choice.message.content or ""):
            return Failure("unreadable")  # the mass on "A" is that of "A good choice is C"
        before += token.token
        reached += token.logprob or 0.0
        opened = bare_label(before)
        half_a_label = opened and any(label != opened and label.startswith(opened) for label in labels)
        if not _known(token) or (any(found.values()) and not half_a_label):
            break
    if not any(found.values()):
        return Failure("unreadable")
    return [_log_of_sum(found[label]) for label in labels]


def generation(choice: "Choice", request: Sample, likelihoods: bool, all_counted: bool) -> Generation | Failure:
    """Read a draw from a choice.

    `all_counted` says that the reply has a log-probability for as many tokens as the server charged for.
    """
    if failure := _failure_of(choice):
        return failure
    written = choice.message.content or ""
    answer = without_thinking(written)
    text = before_stop(answer, request.stop)
    truncated = choice.finish_reason == "length" and text == answer
    if truncated and not text:
        return Failure("truncated")
    # The probabilities of fields only order them, so those serve too that a server reports after the temperature.
    wanted = likelihoods or bool(request.schema)
    # llama.cpp leaves out the tokens that end inside a character, which only a count shows.
    complete = answer == written and (text.isascii() or all_counted)
    scored = _tokens_of(text, choice.tokens) if wanted and complete else None
    if scored is None:
        return Generation(text, truncated=truncated)
    logprob = math.fsum(token.logprob or 0.0 for token in scored)
    by_token = _by_token(text, scored) if request.schema else None
    return Generation(text, logprob, len(scored), truncated, token_logprobs=by_token)


def _by_token(text: str, tokens: Sequence["Token"]) -> list[list[float]] | None:
    """Return where each token ends in the text, with its log-probability, or None if they do not spell it exactly."""
    start = "".join(token.token for token in tokens).find(text)
    if start < 0:
        return None
    ends = accumulate(len(token.token) for token in tokens)
    return [[end - start, token.logprob or 0.0] for end, token in zip(ends, tokens, strict=True)]


def echoed(reply: "Reply", continuations: int) -> list[float] | Failure:
    """Read the log-probability of each continuation from echoed prompts.

    The first choice echoes the context alone, and each other one is scored from where it differs.
    """
    echoes = []
    for choice in sorted(reply.choices, key=lambda choice: choice.index):
        if not (choice.logprobs and choice.logprobs.tokens and choice.logprobs.token_logprobs):
            return _failure_of(choice) or Failure("no_logprobs")
        echoes.append((choice.logprobs.tokens[:-1], choice.logprobs.token_logprobs[:-1]))  # less the one it wrote
    if len(echoes) != continuations + 1 or not echoes[0][0]:
        return Failure("no_logprobs")
    totals = []
    for tokens, logprobs in echoes[1:]:
        scored = logprobs[shared_length(echoes[0][0], tokens) :]
        if not all(value is not None and value > _UNLISTED for value in scored):
            return Failure("no_logprobs")
        totals.append(math.fsum(filter(None, scored)))
    return totals


def cut_by_ollama(reply: "Reply", prompt: str) -> bool:
    """Tell whether Ollama shortened the prompt, by dropping messages or cutting it to the context's size."""
    read = reply.counts.prompt_tokens
    if reply.system_fingerprint != "fp_ollama" or not read:
        return False
    return read < len(prompt.split()) or (read >= 2048 and read % 1024 == 0)


def _failure_of(choice: "Choice") -> Failure | None:
    if choice.finish_reason == "content_filter":
        return Failure("filtered")
    return Failure("refusal") if choice.message.refusal or choice.finish_reason == "refusal" else None


def _tokens_of(text: str, tokens: Sequence["Token"]) -> Sequence["Token"] | None:
    """Return the tokens that spell the text, or None if the list does not spell it or has gaps."""
    spelt = ""
    count = 0
    while count < len(tokens) and len(spelt) < len(text):
        spelt += tokens[count].token
        count += 1
    if not text.isascii():  # pieces of a character have no text of their own
        count = max((at + 1 for at, token in enumerate(tokens) if token.token), default=0)
    whole = count > 0 and (not text.isascii() or spelt.strip().startswith(text.strip()))
    return tokens[:count] if (whole or not text) and tokens and all(map(_known, tokens[:count])) else None


def _known(token: "Token") -> bool:
    return token.logprob is not None and token.logprob > _UNLISTED


def _log_of_sum(logs: Sequence[float]) -> float:
    top = max(logs, default=-math.inf)
    return top + math.log(math.fsum(math.exp(value - top) for value in logs)) if logs else top
