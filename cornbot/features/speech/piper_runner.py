"""A child process that has Piper speak a text, and returns the sound as WAV.

Piper is under the GPL, so it is run through its command line and never imported.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError


def convert(text: bytes, model: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "speech.wav")
        command = [sys.executable, "-P", "-X", "utf8", "-m", "piper", "--model", model]
        command += ["--output-file", str(output), "--sentence-silence", "0.2"]
        if subprocess.run(command, input=text, stdout=subprocess.DEVNULL).returncode:
            raise UnreadableError("The local voice failed. An operator should check speech.name.")
        return output.read_bytes()


if __name__ == "__main__":
    child_main(convert)
