"""Numbers as people write them in English, each read exactly or named as unread."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

MAX_DIGITS = 30


def _numbered(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {word: start + step * at for at, word in enumerate(words.split())}


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(words.split() if isinstance(words, str) else words)})"


_UNITS = _numbered("zero one two three four five six seven eight nine ten eleven twelve", 0)
_UNITS |= _numbered("thirteen fourteen fifteen sixteen seventeen eighteen nineteen", 13)
_TENS = _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10) | {"fourty": 40, "ninty": 90}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
_SCALES |= {"billion": 10**9, "trillion": 10**12}
_SUFFIXES = {"k": 10**3, "m": 10**6, "mm": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9, "tn": 10**12}
_ORDINALS = _numbered("third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth", 3)
_ORDINALS |= {f"{word}th": n for word, n in (_UNITS | _SCALES).items() if n > 12}
_ORDINALS |= {f"{word[:-1]}ieth": n for word, n in _TENS.items()}
_PARTS = _ORDINALS | {"half": 2, "halve": 2, "quarter": 4}
_MULTIPLES = {stem + end: n for stem, n in _numbered("doubl tripl quadrupl", 2).items() for end in ("e", "ed", "es")}
_MULTIPLES |= {"twice": 2, "thrice": 3}

_VULGAR, _GAP, _MONEY, _THIN = "[¼-¾⅐-⅞]", r"[\s‐‑-]+", "[$€£¥₹]", "\u00a0\u2009\u202f"
_DIGIT, _SCALE, _ORDINAL = _any(list(_UNITS)[1:10]), rf"{_any(_SCALES)}\b", _any(_ORDINALS)
_BELOW_100 = rf"(?:{_any(_TENS)}(?:{_GAP}{_DIGIT}\b)?|{_any(_UNITS)})\b"
_CARDINAL = rf"(?>(?:{_BELOW_100}|a(?=\s+{_SCALE})|{_SCALE})(?:{_GAP}{_SCALE}(?:\s+(?:and\s+)?{_BELOW_100})?)*)"
_DIGITS = rf"(?>(?:(?<![\w.])\.)?\d(?:[.,:/⁄^'’．，{_THIN}]?\d|[eE][-+]?\d|[ ]0(?=\d\d\b))*)"
_COUNT, _PART = rf"(?:{_DIGITS}|\b{_CARDINAL})", rf"{_any(_PARTS)}s?\b"
_PERCENT = rf"(?:\s*[%％]|{_GAP}(?:per\s?cent|pct)\b)"
_MEASURE = _any("cup mile inch hour pound ounce liter litre gallon yard acre teaspoon tablespoon full") + r"e?s?\b"
# "Three quarters" are coins and "a third" is a place in line, unless they are of something.
_SHARE = rf"""(?:
    {_any(_UNITS)}(?:-{_PART}|\s+{_ORDINAL}s\b) | one\s+{_ORDINAL}\b(?!{_GAP}(?:grade|floor|place)) | half\b
  | (?:an?|{_any(_UNITS)})\s+(?:half\b|{_PART}(?=\s+(?:of|as)\b)|quarters?(?={_GAP}{_MEASURE})) )"""
_NO_PLURAL = _any("is was as has less across plus minus times")
_AFTER_PRONOUN = _any("is was has had costs? and or for that which with")
_ONE = rf"(?!{_SHARE})one\b(?!-|\s+(?:{_SCALE}|and\s+a\b|point\b|percent\b))"

NO_NUMBER = {
    "each one": rf"\b{_any('each every no any this which the another other first second last next')}{_GAP}{_ONE}",
    "a red one": rf"\b(?:an?|the|this|that)\s+(?:(?!{_BELOW_100})\w+\s+)?{_ONE}(?!\s+(?!{_AFTER_PRONOUN}\b)\w)",
    "one another": r"\bone\s+(?:another|by\s+one)\b",
    "One day,": r"\b(?-i:One)\s+(?:day|morning|afternoon|evening|night),",
    "the second half": r"\b(?:first|second|last)\s+half\b",
}
"""Phrases that hold a number's word and state no quantity, each under an example."""

UNREAD = {
    "B12": rf"\b(?!x\d)[^\W\d_]++-?{_DIGITS}",
    "2020-12-25": r"\d+(?:-\d+){2,}+(?![/⁄])",
    "1990s": r"\d+0['’]?s\b",
    "3h30": r"\d+h\d+",
    "3 pm": rf"{_COUNT}(?:{_GAP}{_BELOW_100})?\s*[ap]\.?m\b",
    "half past 3": rf"(?:\b(?:a\s+)?quarter\s+(?:past|after|to)|(?:\bhalf|{_COUNT})\s+past)\s+{_COUNT}",
    "2nd": rf"{_DIGITS}(?:st|nd|rd|th)s?\b",
    "twenty-first": rf"\b{_any(_TENS)}{_GAP}(?:first|second|{_ORDINAL})s?\b",
    "hundred and first": rf"\b(?:(?:a|{_BELOW_100})\s+)?{_SCALE}\s+and\s+(?:first|second|{_ORDINAL})\b",
    "5²": rf"{_DIGITS}(?:[²³¹⁰-⁹]+|\s*[π‰])",
    "√9": rf"[√∛±]\s*{_DIGITS}",
    "¹⁄₂": r"(?<![^\W\d])[²³¹⁰-⁹₀-₉Ⅰ-ↈ①-⒛][²³¹⁰-⁹⁄₀-₉Ⅰ-ↈ]*",
    "10k": rf"(?<!{_MONEY}){_DIGITS}(?:[ ]?(?:k|bn|mn)|(?-i:[MB]))\b",
    "5m users": rf"(?<!{_MONEY}){_DIGITS}m\s+(?:people|(?!{_NO_PLURAL}\b)\w+s)\b",
    "5 grand": rf"{_COUNT}\s+(?:mil|grand|score|gross)\b",
    "1 200": rf"\d{{1,3}}[ ][1-9]\d\d(?:[ ]\d\d\d)*(?![\d/-]|{_PERCENT})(?:[.,]\d+)?",
    "1.200 €": r"(?<=€)[1-9]\d{0,2}\.\d\d\d\b(?![.,]\d)|[1-9]\d{0,2}\.\d\d\d\s?(?:€|euros?)",
    "two fifty": rf"\b{_BELOW_100}\s+(?!{_DIGIT}\b)(?>{_BELOW_100})(?!-)",
    "twentyfive": rf"\b{_any(_TENS)}{_DIGIT}\b",
    "3 point 5": rf"{_DIGITS}\s+point\s+{_COUNT}|\b{_CARDINAL}\s+point\s+(?!(?:zero|{_DIGIT})\b){_COUNT}",
    "point five": rf"\bpoint\s+{_BELOW_100}",
    "10-20%": rf"(?:\bbetween\s+(?:{_DIGITS}|{_BELOW_100})\s+and\s+|(?:{_DIGITS}|\b{_BELOW_100})"
    rf"(?:[-–]|\s+(?:to|or|–)\s+))(?:{_DIGITS}|{_BELOW_100})(?:{_PERCENT}|{_GAP}{_SCALE}|(?:k|bn)\b)",
    "$5-10m": rf"{_MONEY}{_DIGITS}(?:[-–]{_DIGITS}|[ ]){_any(_SUFFIXES)}\b",
    "3 million 500 thousand": rf"{_DIGITS}\s+(?:{_SCALE}\s+{_COUNT}\s+{_SCALE}|hundred\s+and\s+{_BELOW_100})",
    "a dozen and a half": rf"(?:{_DIGITS}\s+{_SCALE}|\b{_CARDINAL}(?<=dozen|llion)|\ba\s+{_SCALE}"
    rf"|\ban?\s+(?!{_COUNT})\w+)\s+and\s+a\s+half\b(?!{_GAP}(?:of|an?|{_SCALE})\b)",
    "2 thirds": rf"(?!{_SHARE}){_COUNT}{_GAP}(?:{_ORDINAL}s\b|{_PART}(?=\s+of\b)|quarters?(?={_GAP}{_MEASURE}))",
    "a third": rf"\b(?!{_SHARE})(?:an?\s+(?:{_ORDINAL}|quarter)\b|{_DIGIT}\s+quarters?(?=\s+(?:is|are|was|were)\b))",
    "a few hundred": rf"\b(?:a\s+)?(?:few|several|many|couple(?:\s+of)?|baker['’]?s)\s+{_SCALE}|\ba\s+couple\b",
    "hundreds": rf"\b(?:{_any(_SCALES)}s|{_any([*_UNITS, *_TENS, *_SCALES])}fold|halved)\b",
}
"""Phrases with no one exact reading, each under an example. So is any whose digits fail to parse, as 3:30 or 1,20."""

_NUMBER = rf"""
    (?P<sign>(?<![\w)%.-])[-−–](?={_MONEY}?(?:\.?\d|{_VULGAR})){_MONEY}?|\b(?:negative|minus)\s+{_MONEY}?)?
    (?: (?P<digits>{_DIGITS})
        (?: (?:[ {_THIN}-]|\s+and\s+)(?P<mixed>\d+[/⁄]\d+)(?![.,/]?\d)
          | (?:[ {_THIN}-]?|\s+and\s+)(?P<vulgar>{_VULGAR}) )?
      | (?P<alone>{_VULGAR})
      | \b(?P<share>{_SHARE})(?:{_GAP}a(?={_GAP}{_SCALE}))?
      | \b(?P<words>{_CARDINAL})(?:\s+point(?P<decimals>(?:\s+(?:zero|{_DIGIT})\b)+))? )
    (?:{_GAP}and{_GAP}(?P<plus>(?:an?|{_DIGIT}){_GAP}{_PART})(?!{_GAP}grade))?
    (?P<scales>(?:{_GAP}{_any(_SCALES)}s?\b)*)
    (?P<percent>{_PERCENT})?
  | \b(?P<multiple>{_any(_MULTIPLES)})\b"""

_FLAGS = re.IGNORECASE | re.VERBOSE
_NUMERAL = re.compile(f"(?P<none>{_any(NO_NUMBER.values())})|(?P<unread>{_any(UNREAD.values())})|{_NUMBER}", _FLAGS)
_DECIMAL = re.compile(rf"([1-9]\d{{0,2}}([,'’ {_THIN}]\d{{3}})+|\d*)(\.\d+)?")
_SUFFIX = re.compile(rf"{_any(_SUFFIXES)}\b", _FLAGS)
_SIGN_FOLLOWS = re.compile(r"(?:^|[.!?:,(]|\b(?:is|was|are|were|be|been|to|from|of|at|by|and|or|than))\s*$", _FLAGS)
_COLD = re.compile(r"\s*(?:°|degree)", _FLAGS)
_TWO_FOLLOW = re.compile(r"\b(?:(?:sum|product|difference|quotient)\s+of|between|add|multiply)\s+$", _FLAGS)
_CONTEXT = 40
"""So many characters before a numeral are searched for the words that settle its reading."""


@dataclass(frozen=True)
class Numeral:
    """A stretch of text that stands for a number. `value` is None if it has no one exact reading, as `3:30` has not."""

    start: int
    end: int
    value: Fraction | None


def numerals(text: str) -> list[Numeral]:
    """Every numeral, in order. A currency sign stays outside the span, and a percentage is its share: 25% is 1/4.

    These are read: `1,200`, `$3.50`, `-4`, `5km`, `3.5 million`, `3/4`, `2½`, `two-thirds`, `half a dozen` and
    `twice`. `three quarters` is 3, as of coins, unless `of`, `as` or a measure follows. `each one` has no number.

    These are unread: times, dates and ordinals; what has two readings, such as `1,20`, `10k` or `two fifty`; and `B12`,
    `1e5`, `hundreds` or more than 30 digits.
    """
    found, done = list[Numeral](), 0
    while match := _NUMERAL.search(text, done):
        start, done = match.span()
        before = text[max(0, start - _CONTEXT) : start]
        if match["none"]:
            continue
        if match["unread"] or len(match[0]) > 10 * MAX_DIGITS:
            found.append(Numeral(start, done, None))
            continue
        if _TWO_FOLLOW.search(before) and (first := re.match(r"(\S+)\s+and\s", match[0], _FLAGS)):  # Of 2 and 3/4.
            match = _NUMERAL.match(text, start, done := start + len(first[1])) or match
        value = _value(match)
        if match[0].casefold().startswith("minus") and not _SIGN_FOLLOWS.search(before):
            if found and len(text[found[-1].end : start].split()) <= 2 and not _COLD.match(text, done):
                done = start + len("minus")  # It subtracts, as in "12 dollars minus 5".
                continue
            value = value if _COLD.match(text, done) else None
        priced = re.search(f"{_MONEY}$", before + (match["sign"] or ""))
        if value is not None and priced and (suffix := _SUFFIX.match(text, done)):
            value, done = value * _SUFFIXES[suffix[0].casefold()], suffix.end()
        found.append(Numeral(start, done, value))
    return found


def _value(match: re.Match[str]) -> Fraction | None:
    parts = {name: part.casefold() for name, part in match.groupdict().items() if part}
    if "multiple" in parts:
        return Fraction(_MULTIPLES[parts["multiple"]])
    readers = {"digits": _digits, "mixed": _digits, "vulgar": _vulgar, "alone": _vulgar, "share": _share}
    readers |= {"words": _cardinal, "decimals": _decimals, "plus": _share}
    terms = [read(parts[name]) for name, read in readers.items() if name in parts]
    whole, *fractions = known = [term for term in terms if term is not None] or [Fraction()]
    if None in terms or (fractions and (whole.denominator > 1 or sum(fractions) >= 1)):  # As in 1/2-3/4.
        return None
    value = sum(known, Fraction())
    for scale in re.findall(r"\w+", parts.get("scales", "")):
        value *= _SCALES[scale.removesuffix("s")]
    return value / (100 if "percent" in parts else 1) * (-1 if "sign" in parts else 1)


def _digits(text: str) -> Fraction | None:
    above, slash, below = text.translate(str.maketrans("⁄．，", "/.,")).partition("/")
    if len(text) > MAX_DIGITS or not (_DECIMAL.fullmatch(above) and _DECIMAL.fullmatch(below)):
        return None
    numerator, denominator = (Fraction(re.sub(r"[^\d.]", "", part)) for part in (above, below if slash else "1"))
    return numerator / denominator if denominator else None


def _vulgar(character: str) -> Fraction | None:
    return _digits(unicodedata.normalize("NFKC", character))


def _share(text: str) -> Fraction:
    *count, part = re.split(_GAP, text)
    return Fraction(_UNITS.get("".join(count), 1), _PARTS[part.removesuffix("s")])


def _decimals(text: str) -> Fraction:
    return Fraction("0." + "".join(str(_UNITS[word]) for word in text.split()))


def _cardinal(text: str) -> Fraction | None:
    if re.search(rf"({_SCALE})\s+and\s+{_BELOW_100}\s+\1\b", text):  # "Two hundred and three hundred".
        return None
    total = group = 0
    for word in re.split(_GAP, text):
        if word not in _SCALES:
            group += _UNITS.get(word, 0) + _TENS.get(word, 0)
        elif _SCALES[word] < 1000:
            group = (group or 1) * _SCALES[word]
        else:
            total, group = (total + group * _SCALES[word] if group else (total or 1) * _SCALES[word]), 0
    return Fraction(total + group)
