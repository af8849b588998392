"""Memory: a new thread knows what was said in old ones.

`indexer.py` copies each *source*, which is a live session or an archive, into the index. There a
message becomes one or more *passages*. For a question, `turn_recall.py` calls `search.py`, which
asks `visibility.py` what the room may see, and `ranking.py` for the best passages among that.
`prompt_excerpts.py` then writes them out for the model.

A *legacy* archive is one whose messages have no exact times or user ids. A *stamp* is a string that
changes whenever a source does.
"""
