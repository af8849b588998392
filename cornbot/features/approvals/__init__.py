"""Ask an operator before a tool with side effects runs, and run each such call only once."""
