"""Spare a fresh environment the compiling of libraries that this one has compiled already.

python -m tests.support.bytecode ENVIRONMENT
"""

import shutil
import sys
import sysconfig
from pathlib import Path


def copy_bytecode(environment):
    """Python checks each file against its source, so bytecode of another version does no harm."""
    ours = Path(sysconfig.get_path("purelib"))
    [theirs] = Path(environment).glob("lib/python*/site-packages")
    for folder in {source.parent for source in theirs.rglob("*.py")}:
        compiled = ours / folder.relative_to(theirs) / "__pycache__"
        if compiled.is_dir():
            shutil.copytree(compiled, folder / "__pycache__", dirs_exist_ok=True)


if __name__ == "__main__":
    copy_bytecode(sys.argv[1])
