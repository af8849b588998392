"""Turn a question into what is searched for: its meaningful words, and the dates that it names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from cornbot.features.memory import tokenizer

_LONGEST_QUESTION = 2000
_MOST_WORDS = 48
_SHORT_QUESTION = 3
_EARLIER_QUESTION_WEIGHT, _EARLIER_ANSWER_WEIGHT = 0.5, 0.2
_CHARACTER_WEIGHT = 0.35
# People often mention an event some days later, so a date also matches the days after it.
_DAYS_UNTIL_TOLD = 7

# Words that say nothing about a question's subject. Only the list of the question's own language
# is used, since "die" and "hat" do say something in English. In other languages, such words count
# for little because they are frequent.
_FUNCTION_WORDS = {
    "english": """a about again all also am an and any anything are aren as at be been being both
        but by can could d did didn do does doesn doing don for from had has have having he hello
        her here hers hey hi him his how i if in into is isn it its just kind know ll m many me
        mention mentioned more much my no not now of ok okay on or our out please re remember
        remind s said say she should so some something t tell than thank thanks that the their
        them then there these they this those to told too type up us ve very was wasn we were what
        when where which while who whom whose why will with would yes you your""",
    "german": """aber als am an auch auf aus bei bin bist bitte da danke das dass dem den der des
        die du ein eine einem einen einer er es für gegen habe haben hallo hat hatte ich ihr ihre
        im in ist kann mein meine meinen mich mir mit nach nicht noch oder sein seine sich sie
        sind und uns von wann war warum was welche welcher wer wie wir wo zu zum zur""",
    "french": """a ai au aux avec bonjour c ce cette comment d dans de des du elle en est et il j
        je l la le les m ma me merci mes mon n ne nous on ou par pas pour pourquoi qu quand que
        quel quelle qui quoi s sa se ses son sont sur t tu un une vous y""",
    "spanish": """a al como con cual cuando de del donde el ella en es esta estan gracias ha hola
        la las le lo los me mi mis no para por que quien se son su sus te tiene tu un una y yo""",
    "portuguese": """a ao as com como da das de do dos e ela ele em esta eu foi me meu minha na
        nao no o obrigado ola onde os para por qual quando que quem se seu sua tem um uma voce""",
    "italian": """a al che chi ci ciao come con cosa da dei del della di dove e gli grazie ha ho i
        il in io l la le lo mi mio non per perche qual quale quando si sono su tu un una""",
    "dutch": """aan als ben dat de die dit een en er hallo heb heeft het hij hoe ik in is je met
        mijn naar niet of om op te van voor waar wanneer was wat we welke wie ze zijn""",
    "polish": """a ale co czy dla do gdzie i ja jak jaka jaki jakie jest kiedy kto ma mam mi mnie
        moj moja moje na nie o od po sie są ta ten to w z za ze""",
    "russian": """а бы был была было в вы где да для же за и из или к как какая какие какой когда
        кто ли меня мне мои мой моя мы на не нет но о он она они от по почему привет с спасибо
        так то ты у что это я""",
    "chinese and japanese": """的 了 是 我 你 他 她 它 们 吗 呢 在 有 不 这 那 什 么 哪 谁 何 私
        什么 我的 你的 我们 哪里 怎么 です ます すか した まし でし どこ いつ なん""",
}
_STOP_WORDS = {name: frozenset(tokenizer.words(text)) for name, text in _FUNCTION_WORDS.items()}
_REFERS_BACK = re.compile(
    r"^\W*(?:and|but|so|also|what about|how about)\b"
    r"|\b(?:he|she|they|it|him|her|his|them|their|its|that|those|there)\b",
    re.IGNORECASE,
)
_MONTH_NAMES = """january february march april may june july august september october november
    december"""
_MONTHS = _MONTH_NAMES.split()
_DATE = re.compile(
    rf"\b(?:(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?(?P<month>{'|'.join(_MONTHS)})\b"
    r"(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?P<year>[12]\d{3})\b)?"
)
_ISO_DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")
_DAYS_AGO = {
    "today": range(1),
    "yesterday": range(1, 2),
    "this week": range(7),
    "last week": range(1, 14),
}


@dataclass(frozen=True, slots=True)
class Word:
    term: str
    weight: float = 1.0


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    """The text that is embedded for the search by meaning."""
    words: Sequence[Word]
    dates: Sequence[str] = ()
    """The terms of the days and months that the question names."""
    is_english: bool = False
    """English words are stemmed already, so a similar spelling is probably a different word."""


def parse_search(text: str, today: date) -> Query:
    """Parse an explicit search. If it has only stop words, like "The Who", those are kept."""
    query = parse_question(text, today)
    if query.words or query.dates:
        return query
    return Query(text, [Word(term) for term in dict.fromkeys(tokenizer.text_terms(text))])


def parse_question(
    text: str, today: date, earlier_question: str = "", earlier_answer: str = ""
) -> Query:
    """Parse a chat message. A short follow-up also gets the words of the previous turn."""
    text = _both_ends(text)
    language = _language(text)
    weights = _weights(text, language)
    embedded = text
    is_short = sum(weights.values()) <= _SHORT_QUESTION
    may_refer_back = language != "english" or len(weights) < 2 or _REFERS_BACK.search(text)
    if earlier_question and is_short and may_refer_back and (weights or "?" in text):
        embedded = f"{_both_ends(earlier_question)}\n{text}"
        for earlier, share in (
            (_both_ends(earlier_question), _EARLIER_QUESTION_WEIGHT),
            (earlier_answer[:200], _EARLIER_ANSWER_WEIGHT),
        ):
            for term, weight in _weights(earlier, _language(earlier)).items():
                weights.setdefault(term, weight * share)
    found = [Word(term, weight) for term, weight in weights.items()]
    return Query(embedded, found[:_MOST_WORDS], _dates(text.lower(), today), language == "english")


def _both_ends(text: str) -> str:
    """Keep only both ends of a long message, since people ask before or after what they paste."""
    half = _LONGEST_QUESTION // 2
    return text if len(text) <= _LONGEST_QUESTION else f"{text[-half:]}\n{text[:half]}"


def _language(text: str) -> str | None:
    found = set(tokenizer.words(text))
    best = max(_STOP_WORDS, key=lambda name: len(found & _STOP_WORDS[name]))
    return best if found & _STOP_WORDS[best] else None


def _weights(text: str, language: str | None) -> dict[str, float]:
    weights: dict[str, float] = {}
    ignored = _STOP_WORDS["chinese and japanese"].union(_STOP_WORDS.get(language or "", ()))
    for word in tokenizer.words(text):
        if word in ignored:
            continue
        if not tokenizer.is_unspaced(word) or len(word) == 1:
            weights[tokenizer.stem(word)] = 1.0
            continue
        weights |= {pair: 1.0 for pair in tokenizer.pairs(word) if pair not in ignored}
        # A Han character or a Hangul syllable can be a word by itself. A single kana or Thai letter
        # cannot.
        for character in word:
            if character >= "\u3400" and character not in ignored:
                weights.setdefault(character, _CHARACTER_WEIGHT)
    return weights


def _dates(text: str, today: date) -> list[str]:
    days: list[date] = []
    months: list[str] = []
    for written in _ISO_DATE.findall(text):
        with suppress(ValueError, OverflowError):
            days += _days_from(date.fromisoformat(written))
    for found in _DATE.finditer(text):
        month, day = _MONTHS.index(found["month"]) + 1, found["before"] or found["after"]
        years = [int(found["year"])] if found["year"] else range(today.year - 4, today.year + 1)
        if day:
            for year in years:
                # February 29 exists in only some of the years.
                with suppress(ValueError):
                    days += _days_from(date(year, month, int(day)))
        # Alone, "may" and "march" are usually verbs, and "april" and "june" may be people.
        elif found["year"] or text[: found.start()].endswith(("in ", "last ", "during ")):
            months += [tokenizer.month_term(year, month) for year in years]
    for phrase, ago in _DAYS_AGO.items():
        if re.search(rf"\b(?:did|was|were|said|told)\b.*\b{phrase}\b", text):
            days += [today - timedelta(count) for count in ago]
    return list(dict.fromkeys([*map(tokenizer.day_term, days), *months]))[:64]


def _days_from(first: date) -> list[date]:
    return [first + timedelta(count) for count in range(_DAYS_UNTIL_TOLD)]
