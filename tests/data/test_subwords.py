import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nmt.config import SubwordConfig
from nmt.data.subwords import learn_subwords
from tests.helpers import demo_lines

AWKWARD = ["▁", " ", "\t", "\0", "<s>", "<unk>", "<0x41>", "<2de>", "Hund", "\U000f0000", "\ufeff"]
TEXT = st.lists(st.text(st.characters(codec="utf-8")) | st.sampled_from(AWKWARD)).map("".join)


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def codec(request):
    config = SubwordConfig(vocab_size=400, algorithm=request.param, tags=["<2de>", "<bt>"])
    return learn_subwords(demo_lines("train.de")[:500], config)


@given(TEXT)
@example("10⁶ m² … a\u200cb  ﬁ e\u0301 ")
def test_any_text_round_trips(codec, text):
    for (ids,) in (codec.encode([text]), codec.sample([text], 0.3, seed=1)):
        assert codec.decode(ids) == text
        assert not {codec.pad_id, codec.unk_id, codec.start_id, codec.eos_id} & set(ids)


def test_a_tag_is_one_piece(codec):
    (ids,) = codec.encode(["<2de> Der Hund<bt>"])
    assert {"<2de>", "<bt>"} <= {codec.decode([piece]) for piece in ids}


def test_sampling_follows_its_seed(codec):
    lines = demo_lines("test.de")
    first, other, again = (codec.sample(lines, 0.2, seed) for seed in (1, 2, 1))
    assert first == again != other
    assert first != codec.encode(lines)


def test_line_breaks_are_banned_and_letters_are_not(codec):
    (letters,), (breaks,) = codec.encode(["Der Hund ☃"]), codec.encode(["\n\r\x0b\x0c"])
    assert set(breaks[1:]) <= set(codec.banned_ids)
    assert not set(letters) & set(codec.banned_ids)
