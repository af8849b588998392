import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.matrix.render import escape_markdown, normalise, render, unhide_room_ping

PIECES = [
    *"*_`~|$\\[]()<>#-+=!&:. \t\n\"'aé1😀\x00\ud800",
    *["\n\n", "```", "||", "$$", "@room", "@ROOM", "&#64;room", "\\@room", "1. ", "    ", "<br>"],
    *["![a](https://x.test/a.png)", "[a](javascript:alert(1))", "<img src=x onerror=y>", "&amp;"],
    *["|a|b|\n|-|-|\n", "<script>", "](", "https://x.test", '```"><b\n', "\\(", "\\)", "\r"],
    *["天", "：", "```sh\n", "`a|b`", "\\$"],
]
markdown = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
quick = settings(max_examples=300, derandomize=True, deadline=None)


class Shown(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self.text += "\n" * (tag == "br")

    def handle_data(self, data):
        self.text += data


def html(text):
    return render(text)["formatted_body"]


@pytest.mark.parametrize(
    "text",
    [
        "Hello there.\nSecond line.\n\nAnother paragraph & a <b>tag</b>.",
        "It costs $5 to $10, or $3-$4.",
        "Look in $HOME/$USER, if a || b or c||d and e||f.",
        "snake_case_name, 2 * 3 * 4",
        "[1]: https://example.org/source",
        "",
    ],
)
def test_plain_text_has_no_format(text):
    assert render(text) == {"body": text, "m.mentions": {}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**a** ~~b~~\n<i>", "<strong>a</strong> <del>b</del><br>&lt;i&gt;"),
        ("```c++ x\na < b\n```", '<pre><code class="language-c++">a &lt; b\n</code></pre>'),
        ("3. a\n   - [x] b", '<ol start="3"><li>a<ul><li>☑ b</li></ul></li></ol>'),
        ("$a_1*b_2*c$", '<span data-mx-maths="a_1*b_2*c"><code>a_1*b_2*c</code></span>'),
        (r"\( \pi \)", r'<span data-mx-maths="\pi"><code>\pi</code></span>'),
        ("\\[\na\n- b\n\\]", '<div data-mx-maths="a\n- b"><pre><code>a\n- b</code></pre></div>'),
        ("So:\n$$x$$", '<p>So:</p><div data-mx-maths="x"><pre><code>x</code></pre></div>'),
        ("It was ||*him*||.", 'It was <span data-mx-spoiler=""><em>him</em></span>.'),
        ("![cat](https://x.test/c.png)", '<a href="https://x.test/c.png">cat</a>'),
    ],
)
def test_formatting_reaches_the_html_and_the_body_stays_markdown(text, expected):
    assert html(text) == expected
    assert render(text)["body"] == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**天气：**明天有雨。", "<strong>天气：</strong>明天有雨。"),
        ("これは**「大事」**です", "これは<strong>「大事」</strong>です"),
        ("**파이썬(Python)**은", "<strong>파이썬(Python)</strong>은"),
        ("他说*“好”*吗，~~不对。~~对", "他说<em>“好”</em>吗，<del>不对。</del>对"),
        ("**甲：**一，**乙：**二", "<strong>甲：</strong>一，<strong>乙：</strong>二"),
        ("**注意：*很*重要。**好", "<strong>注意：<em>很</em>重要。</strong>好"),
    ],
)
def test_emphasis_works_beside_cjk_punctuation(text, expected):
    assert html(text) == expected


@pytest.mark.parametrize("fence", ["```", "~~~"])
@pytest.mark.parametrize("language", ["markdown", "md", "text", ""])
def test_a_code_block_may_hold_other_code_blocks(fence, language):
    inner = f"# Use\n{fence}sh\nmake\n{fence}\nThen\n{fence}py\nrun()\n{fence}\n"
    shown = html(f"{fence}{language}\n{inner}{fence}\n\nThat is **all**.")
    assert shown.count("<pre>") == 1
    assert shown.endswith(f">{inner}</code></pre><p>That is <strong>all</strong>.</p>")


def test_an_inner_fence_without_its_own_closer_does_not_swallow_the_prose():
    shown = html("```md\n```sh\nmake\n```\nProse\n```py\nx\n```")
    assert shown.count("<pre>") == 2
    assert "<p>Prose</p>" in shown


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        (r"It costs $\$7$.", r"\$7"),
        (r"So $5 \times \$2 = \$10$", r"5 \times \$2 = \$10"),
        (r"So $$\$7 + x$$ it is", r"\$7 + x"),
        ("$$\n\na = 1\n\nb = 2\n\n$$", "a = 1\n\nb = 2"),
        ("- So\n  \\[\n  a\n\n  b\n  \\]", "a\n\nb"),
        ("| a | b |\n|-|-|\n| $|x|$ | y |", "|x|"),
    ],
)
def test_maths_may_hold_dollars_blank_lines_and_pipes(text, formula):
    assert [each for _, each in Shown(html(text)).tags if "data-mx-maths" in each] == [
        {"data-mx-maths": formula}
    ]


@pytest.mark.parametrize("indent", ["", "> "])
def test_a_pipe_inside_code_stays_in_its_cell(indent):
    rows = ["| `a|b` | Does |", "|-|-|", "| `ls | wc` | count |", r"| `x \| y` | or |", "| ` | ` |"]
    shown = Shown(html("\n".join(indent + row for row in rows))).text
    assert shown == "a|b      Does\n-------  -----\nls | wc  count\nx | y    or\n`        `\n"


def test_a_draft_shows_open_code_as_code_and_hides_an_open_spoiler():
    assert html("```py\nx = 1") == '<pre><code class="language-py">x = 1</code></pre>'
    assert html("It was ||the but") == 'It was <span data-mx-spoiler="">the but</span>'


def test_a_narrow_table_is_aligned_text():
    table = "| City | People |\n|---|---|\n| 東京 | 14 |\n| **Oslo** | 0.7 |"
    assert Shown(html(table)).text == "City  People\n----  ------\n東京      14\nOslo     0.7\n"


def test_a_wide_table_is_a_list_of_records():
    table = "| Plan | Price | Notes |\n|-|-|-|\n| Basic | 5 | Enough for most small families |"
    assert html(table) == (
        "<p><strong>Plan: Basic</strong></p>"
        "<ul><li>Price: 5</li><li>Notes: Enough for most small families</li></ul>"
    )


def test_extra_cells_and_deep_nesting_lose_no_words():
    assert "third" in html("|a|b|\n|-|-|\n|first|second|third|")
    assert render("> " * 50 + "deep") == {"body": "> " * 50 + "deep", "m.mentions": {}}
    assert len(Shown(html("*" * 400 + "a" + "*" * 400)).tags) < 100


@pytest.mark.parametrize(
    "tangle", ["> " * 20 + "a" + "\nb" * 2000, "![" * 2000], ids=["quotes", "brackets"]
)
def test_what_would_hold_the_parser_up_goes_as_plain_text(tangle):
    text = f"**Look**\n\n{tangle}"
    assert render(text) == {"body": text, "m.mentions": {}}


def test_a_long_answer_of_short_lines_and_links_keeps_its_formatting():
    text = "> 1. [a](https://x.test) [1]\n>    - b\n>      - c\n" * 300
    assert html(text).count("<a href") == 300


def test_code_keeps_its_backslashes_and_its_at_room():
    text = "`a\\*b` and \\*\n```\n\\_ @room\n```"
    assert unhide_room_ping(render(text)["body"]) == "`a\\*b` and *\n```\n\\_ @room\n```"
    assert "@room" in html(text)


@quick
@given(markdown)
def test_any_text_is_safe_to_send(text):
    content = render(text)
    json.dumps(content, ensure_ascii=False).encode()
    assert content["m.mentions"] == {}
    assert "\0" not in content.get("formatted_body", "")
    assert not re.search(r"@room\b", content["body"], re.IGNORECASE)
    for tag, attributes in Shown(content.get("formatted_body", "")).tags:
        assert tag not in ("img", "script", "table", "b")
        assert set(attributes) <= {"href", "class", "start", "data-mx-maths", "data-mx-spoiler"}
        assert attributes.get("href", "https:").startswith("https:")


@quick
@given(markdown)
def test_literal_text_is_shown_as_it_is(text):
    expected = normalise(text).strip("\n")
    content = render(escape_markdown(text))
    assert unhide_room_ping(content["body"]) == expected
    shown = Shown(content.get("formatted_body", ""))
    assert {tag for tag, _ in shown.tags} <= {"p", "br"}


@quick
@given(markdown.filter(lambda text: not re.search("[\r\n]", text)))
def test_literal_text_cannot_leave_the_markup_around_it(text):
    shown = Shown(html(f"**a {escape_markdown(text)} z**"))
    assert shown.tags == [("strong", {})]
    assert unhide_room_ping(shown.text) == f"a {normalise(text)} z"
