"""`cornbot import`: file the history that people bring from ChatGPT, Claude or Element."""
