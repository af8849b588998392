"""Rank the passages that a search may see.

1. Each word of the question finds the passages that hold it, and is worth more the fewer they are.
   Search by meaning adds the passages whose vectors are near the question's.
2. A passage gains part of the score of its neighbours and of its conversation, since an answer
   ("Cashews.") often has none of the words that the message before it has.
3. The best of those are read from the index, and adjusted by who spoke, and by how much they say.
4. Later messages that repeat a rare word of the best ones are added, as they may correct them.

Each step handles a bounded number of passages, so the time grows slowly with the index. A word
that is in too many passages finds only the newest, and is checked for the others in step 3.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Protocol

from cornbot.features.memory import tokenizer
from cornbot.features.memory.index_database import Filter, IndexFile
from cornbot.features.memory.index_types import Passage
from cornbot.features.memory.question_parsing import Query, Word

_MOST_CLUES = 12
_MOST_MATCHES = 1000
_MOST_VARIANTS = 6
_SPREAD_FROM = 120
_MOST_READ = 160
_NEAREST = 80
# A long source counts as several conversations, of 2**6 passages each.
_CONVERSATION_BITS = 6
# In a small index every word would look common, so this many passages are added to its size.
_ASSUMED_PASSAGES = 100
_CORRECTED_PASSAGES = 3
_RARE_TERM = 12


@dataclass(frozen=True, slots=True)
class Weights:
    """How much each signal counts. docs/memory.md says how the values were chosen."""

    variant: float = 0.5
    date: float = 1.0
    speaker_name: float = 0.05
    """The weight of a word that is a speaker's name.

    It is low because a name in a message's text is usually just part of a greeting.
    """
    before: Sequence[float] = (0.45, 0.3, 0.1)
    """What a passage gains from the passages before it, the nearest first."""
    after: Sequence[float] = (0.3, 0.2, 0.05)
    conversation: float = 0.4
    other_speaker: float = 0.4
    """If the question names a speaker, other people's passages are multiplied by this."""
    full_length: int = 100
    length_power: float = 0.3
    """A passage of fewer than `full_length` characters is discounted, with this exponent."""
    long_passage: int = 400
    question: float = 0.8
    bot: float = 0.8
    meaning: float = 0.8
    unrelated_similarity: float = 0.1
    """Up to this similarity, a passage gains nothing from meaning."""
    least_similarity: float = 0.3
    """Where no word matches, nothing is relevant unless a passage is at least this similar."""
    least_share: float = 0.12
    """A passage that scores less than this share of the best one is left out."""


@dataclass(slots=True)
class Hit:
    passage: Passage
    score: float
    is_match: bool
    """True if the passage itself matches. False if it only stands near a match, or corrects one."""


class Meaning(Protocol):
    """How similar passages are to the question: about 0 if unrelated, and 1 if the same."""

    def nearest(self, allowed: Filter) -> dict[int, float]: ...

    def similarities(self, keys: Collection[int]) -> dict[int, float]: ...


@dataclass(slots=True)
class _Clue:
    """One word or date of the question, and where it occurs."""

    values: dict[str, float] = field(default_factory=dict)
    """The score of each index term that stands for this word or date."""
    matches: dict[int, float] = field(default_factory=dict)
    is_complete: bool = True
    """False if there were too many passages for `matches` to hold them all."""
    is_evidence: bool = False
    """Whether its matches are enough to return results at all.

    Matches on a similar spelling of an English word are not enough.
    """


def rank(
    file: IndexFile,
    allowed: Filter,
    query: Query,
    meaning: Meaning | None = None,
    in_prompt: Collection[str] = (),
    weights: Weights | None = None,
) -> list[Hit]:
    """Return the relevant passages, best first. Skip the messages whose ids are in `in_prompt`."""
    if not allowed.passage_count:
        return []
    allowed = file.without(allowed, in_prompt)
    hits = _Ranking(file, allowed, query, meaning, weights or Weights()).hits()
    return [hit for hit in hits if hit.passage.message.id not in in_prompt]


def text_to_embed(file: IndexFile, allowed: Filter, query: Query) -> str:
    """Return the question without the names of speakers.

    If the name stayed in, the nearest passages would be greetings that contain the same name.
    """
    speakers = _named_speakers(file, allowed, query)
    kept = [
        word for word in query.text.split() if speakers.isdisjoint(tokenizer.speaker_terms(word))
    ]
    return " ".join(kept) or query.text


def _named_speakers(file: IndexFile, allowed: Filter, query: Query) -> set[str]:
    named = file.term_counts([tokenizer.SPEAKER_MARK + word.term for word in query.words])
    return {term for term in named if file.matches(allowed, [[term]], 1)}


class _Ranking:
    def __init__(
        self,
        file: IndexFile,
        allowed: Filter,
        query: Query,
        meaning: Meaning | None,
        weights: Weights,
    ) -> None:
        self._file = file
        self._allowed = allowed
        self._query = query
        self._meaning = meaning
        self._weights = weights
        self._neighbours = [
            *((-distance, weight) for distance, weight in enumerate(weights.before, 1)),
            *enumerate(weights.after, 1),
        ]
        self._index_size = file.passage_count()
        self._speakers = _named_speakers(file, allowed, query)

    def hits(self) -> list[Hit]:
        clues = self._find_clues()
        nearest = self._meaning.nearest(self._allowed) if self._meaning else {}
        is_similar = max(nearest.values(), default=0) >= self._weights.least_similarity
        if not is_similar and not any(clue.is_evidence for clue in clues):
            return []
        own: dict[int, float] = defaultdict(float)
        for clue in clues:
            for key, value in clue.matches.items():
                own[key] += value
        word_matches = set(own)
        for key, value in self._meaning_scores(nearest, max(own.values(), default=1)).items():
            own[key] += value

        conversations = self._conversation_scores(clues)
        scores = self._with_context(_best(own, _SPREAD_FROM), own, conversations)
        passages = self._file.passages(self._allowed, _best(scores, _MOST_READ))
        for clue in (clue for clue in clues if not clue.is_complete):
            for passage in (each for each in passages if each.key not in clue.matches):
                indexed = f" {passage.terms} "
                if found := [value for t, value in clue.values.items() if f" {t} " in indexed]:
                    own[passage.key] += max(found)

        hits = [
            Hit(
                passage,
                self._score(passage.key, own, conversations) * self._quality(passage),
                passage.key in word_matches
                or nearest.get(passage.key, 0) >= self._weights.least_similarity,
            )
            for passage in passages
        ]
        hits = _best_first([*hits, *self._corrections(_best_first(hits))])
        return [hit for hit in hits if hit.score >= self._weights.least_share * hits[0].score]

    # Step 1

    def _find_clues(self) -> list[_Clue]:
        counts = self._file.term_counts([word.term for word in self._query.words])
        spellings = {word: self._variants(word.term) for word in self._query.words}
        known = [word for word, variants in spellings.items() if variants or word.term in counts]
        known.sort(key=lambda word: counts.get(word.term, self._index_size) / word.weight)
        clues = [self._word_clue(word, counts, spellings[word]) for word in known[:_MOST_CLUES]]
        if dates := self._file.term_counts(self._query.dates):
            clues.append(clue := _Clue())
            clue.is_evidence = self._add_matches(clue, dates, self._weights.date)
        # "What did Kim say?" has nothing but the name to go by.
        if self._speakers and len(self._query.words) == len(self._speakers):
            clues.append(clue := _Clue())
            clue.is_evidence = self._add_matches(clue, dict.fromkeys(self._speakers, 0), 0.5)
        self._add_joint_matches([clue for clue in clues if not clue.is_complete])
        return clues

    def _variants(self, term: str) -> dict[str, int]:
        if len(term) < tokenizer.VARIANT_PREFIX or not term.isalpha():
            return {}
        prefix = term[: max(tokenizer.VARIANT_PREFIX, len(term) - 3)]
        similar = self._file.terms_starting(prefix, len(term) + 3)
        variants = [other for other in similar if tokenizer.is_variant(term, other)]
        variants.sort(key=lambda other: abs(len(other) - len(term)))
        return {other: similar[other] for other in variants[:_MOST_VARIANTS]}

    def _word_clue(self, word: Word, counts: Mapping[str, int], variants: dict[str, int]) -> _Clue:
        clue, weight = _Clue(), word.weight
        if tokenizer.SPEAKER_MARK + word.term in self._speakers:
            weight *= self._weights.speaker_name
        if word.term in counts:
            clue.is_evidence = self._add_matches(clue, {word.term: counts[word.term]}, weight)
        if variants and clue.is_complete:
            found = self._add_matches(clue, variants, weight * self._weights.variant)
            clue.is_evidence |= found and not self._query.is_english
        return clue

    def _add_matches(self, clue: _Clue, counts: Mapping[str, int], weight: float) -> bool:
        """Add the passages that hold any of these terms. Return whether there are any."""
        keys = self._file.matches(self._allowed, [list(counts)], _MOST_MATCHES)
        count, size = float(len(keys) + len(clue.matches)), self._allowed.passage_count
        if len(keys) == _MOST_MATCHES:
            clue.is_complete = False
            count = max(count, sum(counts.values()) * size / self._index_size)
        value = weight * math.log(1 + (max(size - count, 0) + _ASSUMED_PASSAGES) / (count + 0.5))
        clue.values |= dict.fromkeys(counts, value)
        clue.matches = dict.fromkeys(keys, value) | clue.matches
        return bool(keys)

    def _add_joint_matches(self, common: Sequence[_Clue]) -> None:
        """Find older passages that contain two or three of the common words together.

        A common word finds only its newest passages by itself. The three rarest of them are
        combined.
        """
        rarest = common[:3]
        for size in range(len(rarest), 1, -1):
            for clues in combinations(rarest, size):
                best_terms = [[max(c.values, key=c.values.__getitem__)] for c in clues]
                keys = self._file.matches(self._allowed, best_terms, _MOST_MATCHES // 4)
                for clue, (term,) in zip(clues, best_terms, strict=True):
                    clue.matches |= dict.fromkeys(keys, clue.values[term])

    def _meaning_scores(self, nearest: Mapping[int, float], best_score: float) -> dict[int, float]:
        """Put the best similarities on the scale of the word scores."""
        if not (keys := _best(nearest, _NEAREST)):
            return {}
        top = nearest[keys[0]]
        floor = nearest[keys[-1]] if len(keys) == _NEAREST else 0
        floor = max(floor, self._weights.unrelated_similarity)
        scale = self._weights.meaning * best_score / max(top - floor, 0.1)
        return {key: (nearest[key] - floor) * scale for key in keys if nearest[key] > floor}

    # Step 2

    def _conversation_scores(self, clues: Iterable[_Clue]) -> dict[int, float]:
        scores: dict[int, float] = defaultdict(float)
        for clue in clues:
            # Exact matches come after variants in `clue.matches`, so their value wins here.
            best = {key >> _CONVERSATION_BITS: value for key, value in clue.matches.items()}
            for conversation, value in best.items():
                scores[conversation] += value
        return scores

    def _with_context(
        self, best: Iterable[int], own: Mapping[int, float], conversations: Mapping[int, float]
    ) -> dict[int, float]:
        around = {key + step for key in best for step in range(-2, 3)}
        return {key: self._score(key, own, conversations) for key in around}

    def _score(
        self, key: int, own: Mapping[int, float], conversations: Mapping[int, float]
    ) -> float:
        conversation = conversations.get(key >> _CONVERSATION_BITS, 0)
        score = own.get(key, 0) + self._weights.conversation * conversation
        for offset, weight in self._neighbours:
            if key + offset in own:
                score += weight * own[key + offset]
        return score

    # Step 3

    def _quality(self, passage: Passage) -> float:
        weights, message = self._weights, passage.message
        length = len(message.text.encode())
        factor = math.pow(min(length / weights.full_length, 1), weights.length_power)
        # A long text holds more words by chance, and takes the space of several short ones.
        factor *= math.pow(min(weights.long_passage / length, 1), weights.length_power)
        if self._speakers and self._speakers.isdisjoint(passage.terms.split(" ")):
            factor *= weights.other_speaker
        if message.text.rstrip().endswith(("?", "？")):
            factor *= weights.question
        return factor * weights.bot if message.is_bot else factor

    # Step 4

    def _corrections(self, hits: Sequence[Hit]) -> list[Hit]:
        """Find later messages that may correct the best hits.

        For example, "Walnuts, not cashews" is found for "Mia is allergic to cashews".
        """
        asked = {word.term for word in self._query.words}
        corrections = []
        for hit in hits[:_CORRECTED_PASSAGES]:
            earlier = hit.passage
            counts = self._file.term_counts(set(tokenizer.text_terms(earlier.message.text)) - asked)
            rare = sorted((t for t in counts if len(t) > 2), key=counts.__getitem__)
            rare = [term for term in rare if 1 < counts[term] <= self._rare_count][:6]
            sought = [rare, [tokenizer.CORRECTION]]
            keys = self._file.matches(self._allowed, sought, _RARE_TERM) if rare else []
            keys += range(earlier.key + 1, earlier.key + 7)
            later = [
                passage
                for passage in self._file.passages(self._allowed, keys, tokenizer.CORRECTION)
                if passage.message.at >= earlier.message.at
                and passage.message.id != earlier.message.id
            ]
            later.sort(key=lambda passage: len(passage.message.text))
            corrections += [Hit(passage, hit.score * 0.5, False) for passage in later[:2]]
        return corrections

    @property
    def _rare_count(self) -> float:
        return max(_RARE_TERM, self._index_size / 5000)


def _best(scores: Mapping[int, float], count: int) -> list[int]:
    return sorted(scores, key=scores.__getitem__, reverse=True)[:count]


def _best_first(hits: Iterable[Hit]) -> list[Hit]:
    """Sort by score and then by date, and keep one copy of a passage that several sources hold."""
    unique: dict[tuple[str, int], Hit] = {}
    for hit in sorted(hits, key=lambda hit: (hit.score, hit.passage.message.at), reverse=True):
        identity = (hit.passage.message.id, hit.passage.part)
        kept = unique.setdefault(identity, hit)
        if hit.is_match and not kept.is_match:
            unique[identity] = Hit(kept.passage, kept.score, True)
    return list(unique.values())
