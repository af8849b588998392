"""Tell the model when and where it is, who is asking, and what it can and cannot do."""
