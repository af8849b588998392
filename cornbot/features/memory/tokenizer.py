"""Split text into the terms that the index compares. It needs no language setting.

Case and accents are dropped. A word is stemmed according to its script, which for Latin letters
means as English. Other inflections are found when searching, by `is_variant`. Scripts that have
no spaces are indexed as single characters and pairs of characters.
"""

import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import cache, lru_cache

VARIANT_PREFIX = 4
"""Two forms of a word have at least this many first letters in common."""
PASSAGE_CHARS = 1200
# Prefixes for the terms of speakers and dates. No word starts with them, so these terms never match
# the text of a message.
SPEAKER_MARK, DATE_MARK = "§", "¤"
CORRECTION = "¬"
"""A marker term, added to each passage that may correct an earlier one."""

_LONGEST_WORD = 60
_CORRECTING_WORDS = """actually correction instead mistake wrong meant longer anymore changed moved
    not turns update cancelled canceled isn wasn doesn nicht sondern statt pas plutôt sino non
    invece niet nie не нет вместо"""
# The breve stays on the Cyrillic short i, because the Russian stemmer needs that letter.
_ACCENTS = re.compile("(?<!и)\u0306|[\u0300-\u0305\u0307-\u036f\u0591-\u05bd\u064b-\u065f]")
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff"
)
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
# Indic vowel signs are not \w, yet they belong to their word. Emoji count as words.
_WORD = re.compile(
    f"[{_UNSPACED}]+|[\u2600-\u27bf\U0001f300-\U0001faff]"
    f"|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
)
_ASCII_WORD = re.compile("[a-z0-9]+")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_LANGUAGE_OF_SCRIPT = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}
# People report things in the past tense ("I bought") but ask with the base form ("did I buy"). The
# stemmer does not connect irregular forms, so they are listed here.
_IRREGULAR_FORMS = """
    become became; begin began begun; break broke broken; bring brought; build built; buy bought;
    catch caught; choose chose chosen; come came; draw drew drawn; drink drank; drive drove driven;
    eat ate eaten; fall fell fallen; feed fed; feel felt; fight fought; find found; fly flew flown;
    forget forgot forgotten; get got gotten; give gave given; go went gone; grow grew grown;
    hear heard; hold held; keep kept; know knew known; lead led; leave left; lend lent; lose lost;
    make made; mean meant; meet met; pay paid; ride rode ridden; run ran; say said; see saw seen;
    sell sold; send sent; shoot shot; sing sang sung; sit sat; sleep slept; speak spoke spoken;
    spend spent; stand stood; steal stole stolen; swim swam; take took taken; teach taught;
    tell told; think thought; throw threw thrown; wake woke; wear wore worn; win won;
    write wrote written; child children; man men; woman women; foot feet; tooth teeth
"""
_BASE_FORMS = {
    form: line.split()[0] for line in _IRREGULAR_FORMS.split(";") for form in line.split()[1:]
}


def words(text: str) -> list[str]:
    """Split text into words without case or accents. A run of unspaced script is one word."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _WORD.findall(unicodedata.normalize("NFC", bare).translate(_PLAIN_LETTERS))


def is_unspaced(word: str) -> bool:
    return not word.isascii() and _UNSPACED_START.match(word) is not None


def pairs(word: str) -> list[str]:
    return [word[start : start + 2] for start in range(len(word) - 1)]


@lru_cache(maxsize=8192)
def stem(word: str) -> str:
    import Stemmer

    word = _BASE_FORMS.get(word, word)[:_LONGEST_WORD]
    language = _LANGUAGE_OF_SCRIPT.get(unicodedata.name(word[0], "").partition(" ")[0])
    # A stemmer is cheap to make, and must not be shared between threads.
    return (Stemmer.Stemmer(language, 0).stemWord(word) or word) if language else word


def text_terms(text: str) -> list[str]:
    found = words(text)
    if text.isascii():
        return list(map(stem, found))
    terms: list[str] = []
    for word in found:
        terms += [*word, *pairs(word)] if is_unspaced(word) else [stem(word)]
    return terms


@cache
def _correcting_words() -> frozenset[str]:
    return frozenset(words(_CORRECTING_WORDS))


def may_correct(text: str) -> bool:
    return not _correcting_words().isdisjoint(words(text))


def speaker_terms(speaker: str) -> list[str]:
    return [SPEAKER_MARK + stem(word) for word in words(speaker)[:4]]


def day_term(day: date) -> str:
    return f"{DATE_MARK}{day.year:04}{day.month:02}{day.day:02}"


def month_term(year: int, month: int) -> str:
    return f"{DATE_MARK}{year:04}{month:02}"


def date_terms(at: float) -> list[str]:
    if not at:
        return []
    day = datetime.fromtimestamp(at, UTC).date()
    return [day_term(day), month_term(day.year, day.month)]


def is_variant(term: str, other: str) -> bool:
    """Whether two terms differ only in a short ending, as "hund" and "hunden" do."""
    shorter, longer = sorted((term, other), key=len)
    shared = max(VARIANT_PREFIX, len(longer) - 3, len(shorter) - 2)
    return term != other and len(shorter) >= shared and term[:shared] == other[:shared]


def split_passages(text: str) -> Iterator[str]:
    """Split a long text into passages without losing a character, at line ends where possible."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARS
        if end < len(text):
            gaps = ("\n", ". ", "。", " ")
            cuts = (text.rfind(gap, start + PASSAGE_CHARS // 2, end) for gap in gaps)
            end = next((cut + 1 for cut in cuts if cut > 0), end)
        yield text[start:end]
        start = end
