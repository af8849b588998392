"""What happens to a conversation when it ends: the vault, segments, folds and rehydration.

`!clear` writes the conversation to an *archive*, a Markdown file in the *vault* (`commands.py`).
It may also give the conversation a room of its own, a *segment*. The room where it was cleared is
that segment's *home*. A daily *sweep* later *folds* each idle segment into a thread of a *topic*
room. When someone writes in the segment or that thread, *rehydration* gives the model the end of
the archive, so that the conversation can continue.
"""
