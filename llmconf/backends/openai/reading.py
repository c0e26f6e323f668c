"""From a server's reply to results."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from llmconf.backends.openai.errors import details_of, explanation_in, row_failure_in
from llmconf.backends.requests import Failure, Generation, Sample, before_stop, shared_length
from llmconf.text.thinking import without_thinking
from llmconf.text.votes import bare_label, opens_with_a_word

if TYPE_CHECKING:
    from llmconf.backends.openai.wire import ApiReply, Choice, Token

_UNLISTED = -9999.0  # OpenAI's mark for a token outside its top 20: not a log-probability
_FILTERED = re.compile(r"content_filter|safety|recitation|prohibited|blocklist|spii|sensitive", re.IGNORECASE)
_TOKENS_WITHOUT_TEXT = 4  # such as the end token, or the start of a character
_MOST_CHARACTERS_PER_TOKEN = 6
_ScoredPrompt = tuple[Sequence[str], Sequence[float | None]]  # its tokens, and their log-probabilities


def thinks(reply: "ApiReply") -> bool:
    """Tell whether a reply shows that the model reasons before it answers."""
    choice = reply.choices[0]
    return _shows_thoughts(choice, reply) or (choice.is_cut_short and not choice.message.text)


def spent_on_thoughts(choice: "Choice", reply: "ApiReply") -> bool:
    """Tell whether a choice ended early because the model was thinking, be it in secret."""
    if failure := _failure_of(choice):
        return failure.reason == "truncated"
    written = choice.message.text
    if not choice.is_cut_short:  # a stop string may have ended the thoughts
        return _shows_thoughts(choice, reply) and not without_thinking(written).strip()
    charged = (reply.counts.completion_tokens or 0) / len(reply.choices)
    return _shows_thoughts(choice, reply) or not written or charged > len(written.encode()) + _TOKENS_WITHOUT_TEXT


def _shows_thoughts(choice: "Choice", reply: "ApiReply") -> bool:
    written = choice.message.text
    charged = reply.counts.completion_tokens_details.reasoning_tokens
    return bool(charged or choice.message.has_thoughts or without_thinking(written) != written)


def label_logprobs(choice: "Choice", labels: Sequence[str], after_thoughts: bool) -> list[float] | Failure:
    """Read the log-probability of each label from a choice.

    The spellings of a label are summed at the first token that lists any, and an unlisted label gets -inf.
    """
    if failure := _failure_of(choice):
        return failure
    written = without_thinking(choice.message.text) if after_thoughts else choice.message.text
    tokens = _after_thoughts(choice.tokens) if after_thoughts else choice.tokens
    if not any(token.top_logprobs for token in tokens):
        return Failure("truncated" if choice.is_cut_short and not written else "no_logprobs")
    found: dict[str, list[float]] = {label: [] for label in labels}
    before = ""
    reached = 0.0  # the log-probability of `before`
    for token in tokens:
        listed = [other for other in token.top_logprobs or () if _known(other)]
        if _known(token) and all(other.token != token.token for other in listed):
            listed.append(token)
        for other in listed:
            if (label := bare_label(before + other.token)) in found:
                found[label].append(reached + (other.logprob or 0.0))
        likeliest = max(listed, key=lambda other: other.logprob or 0.0, default=token)
        if not before and likeliest.token == token.token and opens_with_a_word(written):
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


def _after_thoughts(tokens: Sequence["Token"]) -> Sequence["Token"]:
    spelt = "".join(token.token for token in tokens)
    thoughts = len(spelt) - len(without_thinking(spelt))
    if not thoughts:
        return tokens
    ends = accumulate(len(token.token) for token in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if end > thoughts]


def generation(choice: "Choice", request: Sample, likelihoods: bool, all_counted: bool) -> Generation | Failure:
    """Read a draw from a choice.

    `all_counted` says that the reply has a log-probability for as many tokens as the server charged for.
    """
    if failure := _failure_of(choice):
        return failure
    written = choice.message.text
    answer = without_thinking(written)
    text = before_stop(answer, request.stop)
    truncated = choice.is_cut_short and text == answer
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


def echoed(reply: "ApiReply", continuations: int) -> list[float] | Failure:
    """Read the log-probability of each continuation from echoed prompts.

    The first choice echoes the context alone, and each other one is scored from where it differs.
    """
    echoes: list[_ScoredPrompt] = []
    for choice in sorted(reply.choices, key=lambda choice: choice.index):
        if not (choice.logprobs and choice.logprobs.tokens and choice.logprobs.token_logprobs):
            return _failure_of(choice) or Failure("no_logprobs")
        echoes.append((choice.logprobs.tokens[:-1], choice.logprobs.token_logprobs[:-1]))  # less the one it wrote
    return _beyond_the_first(echoes) if len(echoes) == continuations + 1 else Failure("no_logprobs")


def continued(replies: Sequence["ApiReply"]) -> list[float] | Failure:
    """Read the same from vLLM's `prompt_logprobs`, with a reply for the context and one for each continuation."""
    prompts: list[_ScoredPrompt] = []
    for reply in replies:
        own_tokens = [next(iter(listed.items())) for listed in reply.prompt_logprobs or () if listed]
        if not own_tokens:
            return Failure("no_logprobs")
        prompts.append(([token_id for token_id, _ in own_tokens], [token.logprob for _, token in own_tokens]))
    return _beyond_the_first(prompts)


def _beyond_the_first(prompts: Sequence[_ScoredPrompt]) -> list[float] | Failure:
    (context, _), *others = prompts
    totals = []
    for tokens, logprobs in others:
        scored = logprobs[shared_length(context, tokens) :]
        if not context or not all(value is not None and value > _UNLISTED for value in scored):
            return Failure("no_logprobs")
        totals.append(math.fsum(filter(None, scored)))
    return totals


def could_be_cut(read: int, prompt: str) -> bool:
    """Tell whether a count of prompt tokens is suspect. Ollama cuts to its context, or to half of it and a few more."""
    near_a_round_size = read >= 500 and min(read % 512, read % 500) <= _TOKENS_WITHOUT_TEXT
    return near_a_round_size or len(prompt) > _MOST_CHARACTERS_PER_TOKEN * read


def _failure_of(choice: "Choice") -> Failure | None:
    if choice.error and (reason := row_failure_in(explanation_in(details_of(choice.error)))):
        return Failure(reason)
    if _FILTERED.match(choice.finish_reason):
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
