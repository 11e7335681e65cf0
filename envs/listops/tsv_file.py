"""Files in the form of the official ListOps TSV, a label and an expression a line, and the official test set itself."""

import re
import warnings
from pathlib import Path
from typing import NamedTuple

import pooch

from tensegra import InputError
from tensegra.documents import read_text

from .language import DIGITS, Tokens, value

OFFICIAL_URL = (
    "https://raw.githubusercontent.com/nyu-mll/spinn/0e24a35c7be00e9f67814b0c846c3095cfe7632b"
    "/python/spinn/data/listops/test_d20s.tsv"
)
OFFICIAL_HASH = "sha256:71335416e6896e8dd8dc69281c8ed9b37316382d05d3705d660461564e843840"
MAX_BYTES, MAX_TOKENS = 64 * 2**20, 20_000

_SEPARATOR = re.compile(r"[\t,;|]")
_TOKEN = re.compile(r"\[\s*[A-Z]*|]|[^\s()\[\]]+")  # Round brackets give the parse away, and are passed over.
_LIST = re.compile(r"\[\s*[A-Z]+\s+[\d(\[]")
_COMMENT = re.compile(r"#(\s|[^\[]*$)")  # But not a spreadsheet's #N/A in place of a label.
_LABEL = re.compile(r"(\d)(\.0*)?(E[-+]?0+)?", re.ASCII)
_LABEL_NAMES = {"LABEL", "LABELS", "TARGET", "ANSWER", "VALUE", "RESULT", "OUTPUT", "Y"}


class Row(NamedTuple):
    origin: str
    tokens: Tokens
    label: int


def fetch_official() -> Path:
    """The official test set, downloaded into the user's cache on the first call, and checked against its hash."""
    try:
        return Path(pooch.retrieve(OFFICIAL_URL, OFFICIAL_HASH, "listops_test.tsv", pooch.os_cache("tensegra")))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot fetch {OFFICIAL_URL}: {' '.join(str(error).split()):.300}; download it, and give env.test=FILE"
        ) from None


def read(path: Path) -> list[Row]:
    """Every row. Titles, a header, comments and empty rows are passed over, and the columns may be in either order."""
    rows: list[Row] = []
    header: list[str] = []
    disputed: list[str] = []
    for number, line in enumerate(read_text(path, MAX_BYTES).upper().split("\n"), 1):
        cells = [cell.strip() for cell in _SEPARATOR.split(re.sub("[\"']", "", line))]
        if not any(cells) or _COMMENT.match(line) or cells == header:
            continue
        if not rows and not _LIST.search(line) and not any(map(_LABEL.fullmatch, cells)):
            header = cells
            continue
        origin = f"{path}, line {number}"
        try:
            rows.append(row := Row(origin, *_parsed(cells, header)))
            if (found := value(row.tokens)) != row.label:
                disputed.append(f"{origin}: the label is {row.label}, but the expression comes to {found}")
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None
    if not rows:
        raise InputError(f"{path} has no rows; expected a label, a tab and an expression, such as [MAX 2 9 ]")
    if disputed:
        warnings.warn(f"{disputed[0]}; rows like it ({len(disputed):,}) are scored against their labels", stacklevel=2)
    return rows


def _parsed(cells: list[str], header: list[str]) -> tuple[Tokens, int]:
    named = [cell for name, cell in zip(header, cells, strict=False) if name in _LABEL_NAMES]
    filled = [cell for cell in cells if cell]
    if len(filled) == 1 and filled[0][0] + filled[0][-1] not in ("[]", "()"):  # The tab has become spaces.
        filled = filled[0].rsplit(maxsplit=1) if filled[0][0] in "([" else filled[0].split(maxsplit=1)
    # An expression can be a single digit.
    text = next((cell for cell in filled if "[" in cell), filled[-1])
    filled.remove(text)
    if len(filled) > 1 and len(named) != 1:
        raise ValueError(f"expected a label and an expression, got {len(filled) + 1} cells; name the column `label`")
    label = (named if len(filled) > 1 else filled or [""])[0]
    if not (digit := _LABEL.fullmatch(label)):
        raise ValueError(f"expected a label from {DIGITS[0]} to {DIGITS[-1]} beside the expression, got {label!r:.40}")
    tokens = tuple("".join(token.split()) for token in _TOKEN.findall(text))
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"the expression has {len(tokens):,} tokens, and the limit is {MAX_TOKENS:,}")
    return tokens, int(digit[1])
