"""The checks that `cornbot doctor` and `cornbot init` run. None changes the bot's state."""
