import pytest

from genai_serving.engine.drafts import Drafter

PASSAGE = list(range(100, 140))
ELSEWHERE = [110, 7, 8, 9]


def after(answer):
    drafter = Drafter(PASSAGE + ELSEWHERE)
    for token in answer:
        drafter.append(token)
    return drafter.draft(2, least_chance=0.001)


def test_a_copy_goes_on_with_its_passage():
    assert after(PASSAGE[:8]) == PASSAGE[8:10]


def test_a_lone_match_follows_its_latest_occurrence():
    assert after([1, 110]) == [7, 8]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [([1], [109, 110]), ([1, 2, 110], [111, 112]), ([110], [111, 112])],
    ids=["replaced", "rephrased", "left out"],
)
def test_a_copy_resumes_after_an_edit(edit, expected):
    assert after(PASSAGE[:8] + edit) == expected


def test_a_passage_is_given_up_after_a_while():
    assert after([*PASSAGE[:8], *range(20, 40), 110]) == [7, 8]
