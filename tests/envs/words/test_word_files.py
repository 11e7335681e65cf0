import json
from fractions import Fraction
from random import Random

import pytest

from tensegra import InputError
from tensegra.envs.words import Question, WordsConfig, WordsEnv, read_questions
from tensegra.envs.words.augmentation import Augmenter
from tensegra.envs.words.families import families, selected
from tensegra.problems import DerivationEnv, Problem
from tensegra.rollout import Episodes, Split

TEXT = "Ada had 1,200 pens. She sold twelve, for $3.50 each. How much did she earn?"
RELEASE = (
    "Question,Numbers,Equation,Answer,group_nums,Body,Ques\n"
    '"Ada had number0 pens . She sold number1 , for $ number2 each . How much did she earn ?",'
    '1200.0 12.0 3.5,* number1 number2,42.0,"[1, 2]",Ada had,How much\n'
)
FORMS = {
    "release.csv": RELEASE,
    "excel.CSV": f'\ufeffMy problems\r\n\r\nQuestion;ANSWER;Equation\r\n"{TEXT}";$42.00;12 × 3.5\r\n;;\r\n',
    "parts.csv": RELEASE.replace(",Ada had,", ",Not its start,"),
    "placeholders.jsonl": json.dumps(
        {
            "body": "Ada had number0 pens. She sold number1, for $number2 each.",
            "question": "How much did she earn?",
            "numbers": [1200, 12, 3.5],
            "answer": 42,
            "equation": "* number1 number2",
        }
    ),
    "plain.jsonl": json.dumps({"question": TEXT, "answer": 42, "equation": "x = 12 * 3.5"}),
    "list.json": json.dumps([{"question": TEXT, "answer": "42", "equation": "* 12 3.5"}], indent=2),
    "apart.jsonl": "\n"
    + json.dumps({"Body": TEXT[:-23], "Question": TEXT[-22:], "Answer": "42 dollars", "Equation": "( 12 * 3.5 )"}),
}


def read(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    return read_questions(tmp_path / name)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_problem(tmp_path, name):
    (question,) = read(tmp_path, name, FORMS[name])
    assert question.words == Question.of(TEXT).words
    assert (question.answer, question.equation) == (42, ("mul", 12, Fraction(7, 2)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "holds no questions"),
        ("a.jsonl", '\n{"question": "1 and 2"', "line 2: expected one object a line"),
        ("a.jsonl", "[[]]", "item 1: .* got a list"),
        ("a.jsonl", '{"question": "1 and 2"}', "line 1: there is no answer; it has question"),
        ("a.jsonl", '{"question": "How many?", "answer": 1}', "line 1: the question has no number"),
        ("a.jsonl", '{"question": "1 and 2", "answer": "3 or 4"}', "the answer must be one number"),
        ("a.jsonl", '{"question": "1 and 2", "answer": true}', "the answer must be one number"),
        ("a.jsonl", '{"question": "1 and 2", "answer": 1, "equation": "1 ** 2"}', "the equation must be of"),
        ("a.jsonl", '{"question": "1 and 2", "answer": 1, "equation": "+ 1"}', "the equation must be of"),
        ("a.jsonl", '{"question": "1 and 2", "answer": 3, "equation": "1,5 * 2"}', "the equation must be of"),
        ("a.jsonl", '{"question": "1 and 2", "answer": 1, "equation": "sqrt(1)"}', "the equation must be of"),
        ("a.csv", RELEASE.replace("42.0", "42-"), "the answer must be one number"),
        ("a.csv", RELEASE.replace("42.0", "#DIV/0!"), "the answer must be one number"),
        ("a.csv", RELEASE.replace(" 3.5,", ","), "line 2: number2 has no value"),
    ],
)
def test_a_mistake_is_placed(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_an_equation_may_be_typeset(tmp_path):
    (question,) = read(tmp_path, "a.csv", 'question,answer,equation\n1 and 2,１．５,"(€1,200 – 3) ÷ 2"')
    assert (question.answer, question.equation) == (Fraction(3, 2), ("div", ("sub", 1200, 3), 2))


def test_an_unread_numeral_is_named_with_its_line(tmp_path):
    with pytest.warns(UserWarning, match=r"'3:30' \(.*line 1\)"):
        read(tmp_path, "a.jsonl", '{"question": "At 3:30, 1 and 2", "answer": 3}')


def test_an_equation_that_is_not_used_may_be_anything(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "1 and 2", "answer": 1, "equation": "1 ** 2"}')
    with pytest.raises(InputError, match=r"env\.equations=false"):
        WordsEnv(WordsConfig(test=str(tmp_path / "a.jsonl"))).examples(Split.HELD_OUT)
    assert len(WordsEnv(WordsConfig(test=str(tmp_path / "a.jsonl"), equations=False)).examples(Split.HELD_OUT)) == 1


def test_a_users_problem_with_the_same_examples_is_shown_alike(files):
    env, episodes = WordsEnv(WordsConfig(str(files / "train.jsonl"), str(files / "test.jsonl"))), Episodes.range(12)
    own = DerivationEnv(Problem(env.functions, env.examples(Split.TRAIN), env.examples(Split.HELD_OUT)))
    one, other = (played.observe(played.reset(episodes)) for played in (env, own))
    assert (env.spec, one.text.tolist()) == (own.spec, other.text.tolist())
    assert all(vars(one)[name].equal(vars(other)[name]) for name in ("features", "edge_features", "spans"))


def test_the_quick_executor_agrees_with_the_guarded_one():
    env, random = WordsEnv(), Random(0)
    pairs = [tuple(Fraction(random.randint(-3, 3), random.randint(1, 4)) for _ in "ab") for _ in range(50)]
    quick, guarded = env.execute(pairs), DerivationEnv.execute(env, pairs)
    assert [[x if type(x) is Fraction else None for x in row] for row in quick] == [
        [x if type(x) is Fraction else None for x in row] for row in guarded
    ]


def test_near_duplicates_stay_on_one_side():
    random, words = Random(0), [f"w{letter}{other}" for letter in "abcdefghij" for other in "abcdefghij"]
    stories = [" ".join(random.choices(words, k=15)) for _ in range(40)]
    questions = [
        Question.of(f"{name} {n} {story}") for story in stories for n, name in enumerate(("ada", "ben", "cyd"))
    ]
    assert families(questions) == [[n, n + 1, n + 2] for n in range(0, 120, 3)]
    chosen = selected(questions, 0.2)
    assert len(chosen) == 24
    assert len({at // 3 for at in chosen}) == 8


def test_a_given_can_be_asked_for():
    story = "Ada had 9 pens. Ada sold 4 pens. How many pens does Ada have left?"
    question = Question.of(story, answer=Fraction(5), equation=("sub", Fraction(9), Fraction(4)))
    augmenter, random = Augmenter([question], lambda one: {4}), Random(0)
    varied = {one.written()[0]: one for one in (augmenter.vary(question, random) for _ in range(20))}
    reversal = varied["Ada had 9 pens. Ada sold some pens. Ada has 5 pens left. How many pens did ada sell?"]
    assert (reversal.answer, reversal.equation) == (4, ("sub", 9, 5))


def test_variants_are_true_to_their_answers_and_stay_out_of_the_other_splits(files):
    def examples(split, **options):
        env = WordsEnv(WordsConfig(str(files / "train.jsonl"), **options))
        return env, env.words.examples(split)

    def value(part, nodes):
        if not isinstance(part, tuple):
            return nodes[part]
        return next(one for one in env.functions if one.name == part[0]).call(
            *(value(side, nodes) for side in part[1:])
        )

    env, varied = examples(Split.TRAIN, augment=2)
    assert len(varied) > 2.5 * len(examples(Split.TRAIN, augment=0)[1])
    assert all(
        value(one.derivation, one.values) == one.answers[0] and env.derivations.known(one)
        for one in varied
        if one.derivation
    )
    assert [one.text for one in examples(Split.TRAIN, augment=2, equations=False)[1]] == [one.text for one in varied]
    assert len(examples(Split.SELECTION, augment=2)[1]) == len(examples(Split.SELECTION, augment=0)[1])
