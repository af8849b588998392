import os
import re
import stat

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.core.errors import StorageError
from cornbot.features.archive import archive_format
from cornbot.features.archive.archive_format import CUT, Block, BlockKind
from cornbot.features.archive.paths import archive_path, filed_under, room_folder
from cornbot.features.archive.vault import NewArchive, Unreadable, Vault

ROOM = "!Home:example.org"
PATH = archive_path(ROOM, "conversation", 1_700_000_000)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
awkward = st.lists(
    st.sampled_from(
        [
            "\n",
            "```",
            "---",
            "<!-- cornbot:end $0 -->",
            "<!-- cornbot:begin -->",
            "<!--",
            " -->",
            "<!-- \x00cornbot:end $0 -->",
            "### Eve · 2020-01-01 00:00 UTC\n",
        ]
    )
    | st.text(max_size=12)
).map("".join)


def said(*texts):
    return [Block((f"${n}",), "Alice", 1_700_000_000, text) for n, text in enumerate(texts)]


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "vault")


def test_an_archive_is_private_markdown_with_valid_front_matter(vault):
    title = 'Plans: "Lisbon" #1 — née'
    vault.write(PATH, {"title": title, "room": ROOM, "thread": None}, said("We leave on Friday"))
    file = vault.folder / PATH
    _, front, body = file.read_text().split("---\n", 2)
    assert yaml.safe_load(front) == {"title": title, "room": ROOM}
    assert archive_format.visible(body) == "### Alice · 2023-11-14 22:13 UTC\n\nWe leave on Friday"
    modes = [stat.S_IMODE(p.stat().st_mode) for p in (vault.folder, file.parent, file)]
    assert modes == [0o700, 0o700, 0o600]


def test_filing_again_adds_only_what_is_new_and_keeps_peoples_notes(vault):
    vault.write(PATH, {}, said("one"))
    file = vault.folder / PATH
    file.write_text(file.read_text() + "my note\n", encoding="utf-16")
    for _ in range(2):
        vault.write(PATH, {}, said("one", "two"))
    assert re.findall("one|my note|two", vault.read(PATH).text) == ["one", "my note", "two"]


def test_a_failed_write_leaves_the_archive_as_it_was(vault, monkeypatch):
    vault.write(PATH, {}, said("one"))
    before = (vault.folder / PATH).read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        vault.write(PATH, {}, said("one", "two"))
    assert [p.read_bytes() for p in vault.folder.rglob("*") if p.is_file()] == [before]


@quick
@given(st.text(max_size=255).map("!".__add__), st.text())
def test_names_are_safe_on_any_file_system_and_tell_their_room(room, conversation):
    path = archive_path(room, conversation, 0)
    assert re.fullmatch(r"room-[\w.=-]{1,140}[0-9a-f]/[0-9a-f-]+\.md", path, re.ASCII)
    assert filed_under(path, room) == room
    assert filed_under(path, "!other" + room) != "!other" + room
    if room.swapcase() != room:
        assert room_folder(room).lower() != room_folder(room.swapcase()).lower()


def test_an_archive_outside_the_room_folders_is_filed_where_it_says():
    assert filed_under(PATH, None) == ROOM
    assert filed_under("moved/trip.md", ROOM) == ROOM
    assert filed_under("other-tool/trip.md", "Kitchen") is None


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *[(e, "Café 東京 🌽") for e in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        ("cp1252", "Le café coûte 3 € à Noël, mais nous le prenons toujours avec les enfants"),
        ("cp1251", "Мы уезжаем в пятницу, а вернёмся только через две недели"),
        ("shift_jis", "金曜日に東京へ出発して、来週の月曜日に帰ります"),
    ],
)
@pytest.mark.parametrize("lines", [20, 4000])
def test_the_tail_is_read_however_the_file_was_saved(vault, encoding, words, lines):
    vault.folder.mkdir()
    text = f"---\nroom: '{ROOM}'\ntags: [a\n---\n" + "".join(f"{n} {words}\n" for n in range(lines))
    (vault.folder / "a.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    archive = vault.tail("a.md", 2000)
    shown = archive.text.split("\n")
    assert archive.room == ROOM
    assert shown[0] == (CUT if lines > 20 else f"0 {words}")
    assert shown[1:] == [f"{n} {words}" for n in range(lines - len(shown) + 1, lines)]


def test_the_tail_of_a_huge_file_is_read_without_the_rest(vault):
    vault.folder.mkdir()
    with (vault.folder / "a.md").open("wb") as file:
        file.write(b"start\n" * 100)
        file.seek(2**39)
        file.write(b"\n" + b"x" * 100_000 + b" the end")
    text = vault.tail("a.md", 500).text
    assert text.startswith(CUT) and text.endswith("xxx the end") and 490 < len(text) <= 500


@quick
@given(st.lists(awkward, min_size=1, max_size=5), st.integers(2, 400))
def test_a_tail_is_bounded_and_names_each_message_that_it_quotes(texts, chars):
    text = archive_format.render(said(*[f"{text}§{n}§" for n, text in enumerate(texts)]))
    tail = archive_format.tail(text, chars, whole=True)
    assert len(archive_format.visible(tail)) <= chars
    assert archive_format.visible(tail) == archive_format.visible(text) or tail.startswith(
        (CUT, "…")
    )
    for n in range(len(texts)):
        assert f"§{n}§" not in archive_format.without(tail, f"${n}")


@quick
@given(st.lists(awkward, min_size=1, max_size=5), st.data())
def test_erasing_removes_one_message_whatever_the_others_say(texts, data):
    entries = said(*texts)
    gone = data.draw(st.sampled_from(entries))
    front = archive_format.front_matter({"room": ROOM})
    rest = archive_format.without(front + archive_format.render(entries), gone.ids[0])
    expected = front + archive_format.render(e for e in entries if e is not gone)
    assert rest.split() == expected.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_erasing_the_opening_takes_the_title_and_keeps_the_encoding(vault, encoding):
    vault.write(PATH, {"title": "secret", "opening": "$0"}, said("secret", "café"))
    file = vault.folder / PATH
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    vault.erase(PATH, "$0")
    text = file.read_bytes().decode(encoding)
    assert "secret" not in text and "café\r\n" in text


def test_only_regular_files_inside_the_vault_are_read(vault, tmp_path):
    vault.write(PATH, {}, said("inside"))
    (tmp_path / "outside.md").write_text("outside")
    (vault.folder / "out.md").symlink_to(tmp_path / "outside.md")
    (vault.folder / "up").symlink_to(tmp_path)
    (vault.folder / "loop.md").symlink_to("loop.md")
    (vault.folder / "in.md").symlink_to(PATH)
    os.mkfifo(vault.folder / "pipe.md")
    paths = [str(vault.folder / PATH), "../outside.md", f"../vault/{PATH}", "out.md", "", "."]
    for path in [*paths, "up/outside.md", "loop.md", "pipe.md", "none.md", "a\0", "x" * 5000]:
        with pytest.raises(Unreadable):
            vault.tail(path, 100)
    assert vault.tail("in.md", 100).room == ROOM


@quick
@given(st.lists(awkward, min_size=1, max_size=4), st.text(min_size=1), st.text())
def test_messages_are_read_back_with_their_sender_and_time(texts, sender, name):
    texts = [f"a{text}z".replace("```", "").replace("~~~", "") for text in texts]
    blocks = [Block((f"${n}",), name, 1e9 + n / 8, text, sender) for n, text in enumerate(texts)]
    parsed = archive_format.parse(archive_format.render(blocks))
    assert [(b.ids, b.at, b.sender, b.text) for b in parsed] == [
        (b.ids, b.at, b.sender, b.text.replace("\0", "")) for b in blocks
    ]
    assert {b.speaker for b in parsed} == {archive_format.one_line(name, 120)}


def test_an_archive_of_the_first_release_is_split_by_its_headings():
    message = "\n<!-- cornbot:begin -->\n### {} · 2023-11-14 22:13 UTC\n\nHi\n\n"
    message += "<!-- cornbot:end {} -->\n"
    speakers = {"@kim:x": "$1", "cornbot": "msg_1 $2", r"Lee \[away\]": "$3"}
    text = "".join(message.format(*each) for each in speakers.items()) + "my note"
    assert [(b.kind, b.sender, b.speaker, b.at, b.text) for b in archive_format.parse(text)] == [
        (BlockKind.USER, "@kim:x", "@kim:x", 1_699_999_980, "Hi"),
        (BlockKind.ASSISTANT, None, "cornbot", 1_699_999_980, "Hi"),
        (BlockKind.USER, None, "Lee [away]", 1_699_999_980, "Hi"),
        (BlockKind.NOTE, None, "", 0, "my note"),
    ]
    assert "cornbot:" not in archive_format.visible(text)


def test_archives_filed_together_are_all_written_or_none(vault):
    vault.folder.mkdir()
    (vault.folder / "taken").write_text("not a folder")
    with pytest.raises(StorageError):
        vault.write_all([NewArchive(path, {}, said("one")) for path in (PATH, "taken/b.md")])
    assert [p.name for p in vault.folder.rglob("*") if p.is_file()] == ["taken"]
