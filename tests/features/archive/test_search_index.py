import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.features.archive import search_index as index_module
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.search_index import SearchIndex
from cornbot.features.archive.search_terms import passages, phrases, snippet
from cornbot.features.archive.vault import DRAFT, Vault

ROOM = "!home:example.org"


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "vault")


@pytest.fixture
async def index(vault, tmp_path):
    index = SearchIndex(vault, tmp_path)
    yield index
    await index.close()


def archive(vault, *texts, room=ROOM):
    path = archive_path(room, texts[0], 1_700_000_000)
    vault.file(path, {"room": room}, [Block((f"${text[:2]}",), "Kim", 0, text) for text in texts])
    return vault.folder / path


async def recall(index, query):
    await index.rooms()
    found = await index.search(phrases(query), [ROOM], 5)
    return [snippet(hit.text, phrases(query)) for hit in found]


async def test_accents_other_scripts_and_operators_are_just_text(vault, index):
    cases = {
        "Le CAFÉ de Łódź": ["cafe lodz", "Cafe\u0301"],
        "来週は東京タワーに行きます": ["東京", "タワー", "週"],
        "서울에서 만나요": ["서울"],
        "मुझे किताब चाहिए": ["किताब"],
        "cats AND NOT dogs, near me": ["NOT", "AND dogs", 'NEAR(me "cats', "-dogs* ^cats", "not:"],
        "two hotels 🌽": ["hotel", "🌽"],
    }
    for text in cases:
        archive(vault, text)
    archive(vault, "another room's cafe in 東京", room="!other:example.org")
    for text, queries in cases.items():
        for query in queries:
            assert await recall(index, query) == [text]
    for query in ("京東", "cats OR birds", "UTC", "cornbot", "example"):
        assert await recall(index, query) == []


async def test_the_index_follows_the_files_and_mends_itself(vault, index, tmp_path):
    file = archive(vault, "apples")
    assert await recall(index, "apples") == ["apples"]
    file.write_text("päärynät and pears", encoding="utf-16")
    assert await recall(index, "paarynat") == ["päärynät and pears"]
    assert await recall(index, "apples") == []
    (tmp_path / "search.db").unlink()
    assert len(await recall(index, "pears")) == 1
    (tmp_path / "search.db").write_bytes(b"rubbish" * 1000)
    assert len(await recall(index, "pears")) == 1
    file.unlink()
    assert await recall(index, "pears") == []


async def test_a_large_vault_shows_new_files_and_never_stale_words(vault, index, monkeypatch):
    monkeypatch.setattr(index_module, "_ALWAYS_LISTED", 0)
    file = archive(vault, "apples")
    assert await recall(index, "apples") == ["apples"]
    archive(vault, "plums")
    assert await recall(index, "plums") == ["plums"]
    file.write_text("pears")
    assert await recall(index, "apples") == []


async def test_erased_words_are_left_in_no_file(vault, index, tmp_path):
    file = archive(vault, "hello", "zqxjkvbw is my password", "goodbye")
    await index.refresh()
    for n in range(30):
        archive(vault, f"filler {n}")
        await index.refresh()
    file.with_name(DRAFT).write_text("zqxjkvbw")
    file.rename(file.with_name("renamed.md"))
    assert b"qxjkvbw" in (tmp_path / "search.db").read_bytes()
    await index.erase(["$zq"])
    files = [p for p in tmp_path.rglob("*") if p.is_file()]
    assert [p for p in files if b"qxjkvbw" in p.read_bytes()] == []
    assert await recall(index, "goodbye") == ["goodbye"]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.text("ab \n東。", min_size=1, max_size=9), st.integers(0, 3000), st.integers(0, 200))
def test_passages_lose_nothing_and_a_snippet_shows_the_word(unit, before, after):
    text = f"{unit * before} needle {unit * after}"
    pieces = list(passages(text))
    assert "".join(pieces) == text and max(map(len, pieces)) <= 8000
    shown = snippet(next(piece for piece in pieces if "needle" in piece), ["needle"])
    assert "needle" in shown and len(shown) <= 202 and "\n" not in shown


async def test_the_best_match_comes_first_however_old(vault, index):
    archive(vault, "ferry ferry ferry")
    await index.refresh()
    for n in range(8):
        archive(vault, f"{n} a ferry " + "and much else " * 5)
        archive(vault, f"{n} nothing of the kind")
    found = await recall(index, "ferry")
    assert len(found) == 5 and found[0] == "ferry ferry ferry"
