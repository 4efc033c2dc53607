"""What a class name says: whether it is a hand, and which one."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from handrot.formats.sample import DatasetError

_SIDE = r"(?:my|your|own|other|human|left|right|l|r|[\W_])*"
_OPEN_IMAGES_HAND = "/m/0k65p"
_PLAIN_HAND = re.compile(f"{_SIDE}hands?{_SIDE}|(?:my|your)[ _]?(?:left|right)|{_OPEN_IMAGES_HAND}")
_NAMED_SIDE = re.compile(
    "(?:my|your|own|other)?(left|right|l|r)hands?|hands?(left|right|l|r)|(?:my|your)(left|right)"
)
_MENTIONS_HAND = re.compile(r"hands?(?![a-z])")
_NO_HAND = re.compile(r"(?:no|not|non|without)[\W_]*(?:a[\W_])?hands?")
_ONLY_NAMED_AFTER_A_HAND = re.compile(
    rf"^{_NO_HAND.pattern}$|^(?:person|people|face)[\W_]with"
    r"|hand[\W_](?:bag|dryer|gun|rail|saniti[sz]er|towel)"
)
_OF_A_PERSON = re.compile(
    r"(?:human[\W_]?)?(?:persons?|people|humans?|m[ae]n|wom[ae]n|faces?|heads?|body|bodies)"
)
_OPEN_IMAGES_ID = re.compile(r"/[mg]/\w+")

logger = logging.getLogger(__name__)


def hand_classes(
    used: Collection[str], declared: Collection[str], asked: Sequence[str] | None, source: Path
) -> set[str]:
    """Of the classes that labels use and those that the dataset lists, the ones that are hands."""
    names = {*used, *declared}
    listing = ", ".join(sorted(used))
    if asked is not None:
        if not set(used) & set(asked):
            raise DatasetError(f"{source} has no class {', '.join(asked)}; it has: {listing}")
        return set(asked)
    folded = {name: _folded(name) for name in names}
    if plain := named_as_hands(used):
        hands = plain | {name for name in used if _mentions_a_hand(folded[name])}
    elif any(_is_something_else(folded[name]) for name in used):
        raise DatasetError(f"{source}: say with --classes which of these are hands: {listing}")
    elif named_as_hands(declared):
        hands = {name for name in used if _mentions_a_hand(folded[name])}
    else:  # gestures, letters or plain numbers
        hands = {name for name in used if not _NO_HAND.fullmatch(folded[name])}
    if len(used) > 1 or (used and not hands):
        unnamed = not declared and all(name.isdecimal() for name in used)
        logger.log(
            logging.WARNING if unnamed or not hands else logging.INFO,
            "%s: of the classes %s, these count as hands: %s. Choose others with --classes.",
            *(source, listing, ", ".join(sorted(hands)) or "none"),
        )
    return hands


def named_as_hands(names: Collection[str]) -> set[str]:
    return {name for name in names if _PLAIN_HAND.fullmatch(_folded(name))}


@lru_cache(maxsize=256)
def right_by_name(name: str) -> float:
    """Only a name such as "left_hand" gives a side: "point_left" and "R" are gestures."""
    match = _NAMED_SIDE.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    side = match and next(filter(None, match.groups()))
    return float(side[0] == "r") if side else math.nan


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).lower().strip()


def _mentions_a_hand(name: str) -> bool:
    return bool(_MENTIONS_HAND.search(name)) and not _ONLY_NAMED_AFTER_A_HAND.search(name)


def _is_something_else(name: str) -> bool:
    return bool(_OF_A_PERSON.fullmatch(name) or _OPEN_IMAGES_ID.fullmatch(name))
