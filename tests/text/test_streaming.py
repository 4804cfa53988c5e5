import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from genai_serving.text.detokenizer import Detokenizer
from genai_serving.text.stops import StopStrings


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def tokenizer(request, smol, safetensors):
    folder = smol if request.param == "byte-level" else safetensors("phi3-4k")
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def streamed(tokenizer, tokens):
    detokenizer = Detokenizer(tokenizer)
    return "".join(map(detokenizer.push, tokens)) + detokenizer.flush()


@given(
    text=st.lists(st.sampled_from(["the", " time", " ", "\n", "é", "🙂", "👩‍🔬", "時間", ".", " '"])).map(
        "".join
    )
)
@example(text="Every town kept its own time")
def test_pieces_join_to_the_text(tokenizer, text):
    assert streamed(tokenizer, tokenizer.encode(text, add_special_tokens=False).ids) == text


def test_a_character_that_is_cut_short_is_left_out(tokenizer):
    assert streamed(tokenizer, tokenizer.encode("time🦩", add_special_tokens=False).ids[:-1]) == "time"


@given(pieces=st.lists(st.text("abE", max_size=4)), stops=st.lists(st.text("abE", min_size=1, max_size=4)))
@example(pieces=["aE", "ab", "b"], stops=["Eab"])
def test_any_split_stops_at_the_same_place(pieces, stops):
    text = "".join(pieces)
    ends = [end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))]
    longest = max((len(stop) for stop in stops if ends and text[: ends[0]].endswith(stop)), default=0)

    scanner = StopStrings(tuple(stops))
    sent = "".join(scanner.push(piece) for piece in pieces if not scanner.found) + scanner.flush()
    assert (sent, bool(scanner.found)) == ((text[: ends[0] - longest], True) if ends else (text, False))
