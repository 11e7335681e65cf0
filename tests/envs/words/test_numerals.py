from fractions import Fraction
from importlib import import_module
from random import Random

import pytest

from tensegra import InputError
from tensegra.envs.words import Question, numerals
from tensegra.envs.words.questions import show

phrases = import_module("tensegra.envs.words.numerals")  # The package exports a function of that name.

READ = {
    "1,200": "1200",
    "$3.50": "7/2",
    "€1,234,567.25": "1234567.25",
    "25%": "1/4",
    "12.5 per cent": "1/8",
    "3/4": "3/4",
    "1 1/2": "3/2",
    "2½": "5/2",
    "⅔": "2/3",
    ".5": "1/2",
    "-4": "-4",
    "−$2.50": "-5/2",
    "negative six": "-6",
    "5km": "5",
    "Twelve": "12",
    "sixty-seven": "67",
    "one hundred and five": "105",
    "two million three hundred thousand": "2300000",
    "nineteen hundred": "1900",
    "a thousand": "1000",
    "3.5 million": "3500000",
    "3 dozen": "36",
    "half a dozen": "6",
    "two and a half": "5/2",
    "two-thirds": "2/3",
    "one point two five": "5/4",
    "twice": "2",
    "fifty percent": "1/2",
    "$5m": "5000000",
    "-£2.5bn": "-2500000000",
    "$40K": "40000",
    "minus 5": "-5",
    "–5": "-5",
    "-½": "-1/2",
    "2 and 3/4": "11/4",
    "1-1/2": "3/2",
    "two-and-a-half": "5/2",
    "two and three quarters": "11/4",
    "one third": "1/3",
    "five sixteenths": "5/16",
    "half-a-dozen": "6",
    "one and a half dozen": "18",
    "2 dozens": "24",
    "5 lakh": "500000",
    "1 000 000": "1000000",
    "1\u202f200": "1200",
    "fourty two": "42",
    "5 pct": "1/20",
}
UNREAD = ["3:30", "1,20", "1.2.3", "12/25/2020", "1/0", "2nd", "10k", "B12", "1e5", "5²", "hundreds", "9" * 40]
UNREAD += ["1.200,50", "1,20,000", "1 200 000", "1/2-3/4", "5 to 10 million", "two or three hundred", "COVID-19", "Ⅻ"]
UNREAD += ["9am", "quarter to 4", "nineteen ninety", "3/4ths", "an hour and a half", "3 hundred and five", "tenfold"]
UNREAD += ["two hundred and three hundred", "two dozen and three dozen", "5M", "a baker's dozen", *phrases.UNREAD]


def values(text):
    return [numeral.value for numeral in numerals(text)]


@pytest.mark.parametrize(("written", "value"), READ.items())
def test_a_number_is_read_exactly(written, value):
    assert values(f"It came to {written}, they said.") == values(f"{written}.") == [Fraction(value)]


@pytest.mark.parametrize("written", UNREAD)
def test_what_has_no_one_reading_is_named(written):
    question = Question.of(f"After {written} there were 7 left.")
    assert (question.unread, question.quantities) == ((written,), [7])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pages 5-10", [5, 10]),
        ("two and three", [2, 3]),
        ("4, 5 and 6", [4, 5, 6]),
        ("three quarters and a dime", [3]),
        ("three quarters of 8", [Fraction(3, 4), 8]),
        ("someone often weighs a third box", [None]),
        ("It was 3.Then 4 came", [3, 4]),
        ("10 minus 5, and 12 dollars minus two", [10, 5, 12, 2]),
        ("from 3 to minus 5", [3, -5]),
        ("it showed minus 5 degrees, then showed minus 7", [-5, None]),
        ("the sum of 2 and 3/4", [2, Fraction(3, 4)]),
        ("5 million to 10 million, or 10% to 20%", [5 * 10**6, 10**7, Fraction(1, 10), Fraction(1, 5)]),
        ("two twenty-dollar bills and 3 5-cent coins", [2, 20, 3, 5]),
        ("a 3x4 rug and a rope of 3m", [3, 4, 3]),
        ("Two thirds are red, and three quarters were blue", [Fraction(2, 3), None]),
        ("a quarter cup for three fifth graders", [Fraction(1, 4), 3]),
        ("one thousand and two hundred, or two hundred and five thousand three hundred", [1200, 205300]),
        ("each one-dollar bill of the one hundred", [1, 100]),
        ("One day has 24 hours, and he slept one.", [1, 24, 1]),
        *((f"{phrase} costs 3", [3]) for phrase in ("Every one", "no-one", "the other one", *phrases.NO_NUMBER)),
    ],
)
def test_the_words_around_a_numeral_settle_its_reading(text, expected):
    assert values(text) == expected


def test_what_is_shown_is_read_back():
    random = Random(0)
    for _ in range(300):
        value = Fraction(random.randint(-(10**7), 10**7), random.choice([1, 3, 4, 7, 100, 125]))
        assert values(f"is {show(value)}.") == [value]


def test_a_corpus_and_a_person_give_the_same_text():
    typed, tokenised = "Mrs. Lee’s son didn't pay $3.50. Why?", "mrs. lee 's son did n't pay $ 3.5 . why ?"
    assert Question.of(typed).written() == Question.of(tokenised).written()
    assert Question.of("Zoe\u0308 has 2").words == ("zoë", "has", 2)
    text, spans = Question.of(typed).written()
    assert [text[start:end] for start, end in spans][-4:] == ["3.5", ".", "Why", "?"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("How many are left?", "has no number"),
        ("What is it at 3:30?", r"no number that can be read \(unread: 3:30\)"),
        ("1 and " * 33, "33 numbers are over the limit"),
        ("7 " + "x" * 10_000, "characters are over the limit"),
    ],
)
def test_a_question_that_cannot_be_played_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Question.of(text)
