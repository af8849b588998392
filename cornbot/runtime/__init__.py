"""Run a turn, for Matrix and HTTP alike. Start reading at `runtime.py`, then `run_lifecycle.py`."""
