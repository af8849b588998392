"""The questions of `cornbot init`, and the account and file that it creates."""
