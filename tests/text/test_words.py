"""The shortcuts for plain texts give what the whole pattern gives."""

from hypothesis import given, settings
from hypothesis import strategies as st

from llmconf.text import overlap

PIECES = [*"xb105 .,-/'\"()[]?!:;&=+%$_#", " ", "cat", "000"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_plain_texts_are_split_as_any_other(text):
    plain = overlap._INSIDE_A_WORD.sub("", " ".join(text.split()))
    assert overlap.words(text) == tuple(overlap._WORD.findall(plain) or text.split())
