"""Generated messages and questions, whose words have the frequencies of Zipf's law."""

from itertools import accumulate
from random import Random

from cornbot.features.archive import archive_format
from cornbot.features.archive.paths import archive_path

MESSAGES_IN_AN_ARCHIVE, WORDS_IN_A_MESSAGE = 20, 20
# Function words, which a question loses, take the first hundred ranks of a real language.
RANKS = range(100, 50_000)
WEIGHTS = list(accumulate(1 / rank for rank in RANKS))
VOCABULARY = ["".join(Random(rank).choices("bdfgklmnprtvaiou", k=7)) for rank in RANKS]


def sentence(random, length):
    return " ".join(random.choices(VOCABULARY, cum_weights=WEIGHTS, k=length))


def write_archives(vault, rooms, senders, count):
    """Spread `count` messages over the rooms, and return the set of their words."""
    random, written = Random(0), set()
    for number in range(count // MESSAGES_IN_AN_ARCHIVE):
        at, blocks = 1_600_000_000 + number * 3000, []
        for sender in senders * (MESSAGES_IN_AN_ARCHIVE // len(senders)):
            event, text = f"${random.randbytes(21).hex()}", sentence(random, WORDS_IN_A_MESSAGE)
            blocks.append(archive_format.Block((event,), sender, at, text, sender))
            written.update(text.split())
        file = vault / archive_path(random.choice(rooms), str(number), at)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(archive_format.render(blocks))
    return written


def questions(written):
    """Yield questions of two to six words, of which at least one is among those `written`."""
    assert written, "No message was written."
    random = Random(1)
    while True:
        words = sentence(random, random.randint(2, 6))
        if not written.isdisjoint(words.split()):
            yield f"What about {words}?"


def has_recalled(request):
    """Whether the model was given an archived message that has a word of the question."""
    asked = set(request.question.rstrip("?").split())
    record = request.context.partition("<memory>")[2].partition("</memory>")[0]
    # Earlier questions and answers are recalled too, but they are shorter.
    lines = (line.split() for line in record.splitlines())
    return any(len(words) > WORDS_IN_A_MESSAGE and asked.intersection(words) for words in lines)
