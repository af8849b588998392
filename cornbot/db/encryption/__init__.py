"""The encryption store, which is a database of its own. `keystore.py` opens it."""
