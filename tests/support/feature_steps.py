"""Let a feature's test folder add steps to the end-to-end tests that cover all features.

The steps are functions in `tests/features/NAME/e2e_steps.py`. They go when that folder goes, and
they need no bot of their own.
"""

from importlib import import_module
from pathlib import Path


def feature_steps(name):
    """Return the function `name` of every feature that defines it."""
    files = sorted(Path(__file__).parents[1].glob("features/*/e2e_steps.py"))
    modules = [import_module(f"tests.features.{file.parent.name}.e2e_steps") for file in files]
    return [vars(module)[name] for module in modules if name in vars(module)]
