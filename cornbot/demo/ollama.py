"""A private Ollama, installed from conda-forge, that serves a model from Hugging Face."""

import asyncio
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import ollama

from cornbot.demo import conda
from cornbot.demo.child_process import LaunchError, Process, free_port, responds

PACKAGE = "ollama 0.24.* cpu*"


class Ollama:
    """An Ollama on a free port. The program and its models are kept in `cache` between runs."""

    def __init__(self, folder: Path, cache: Path, report: Callable[[str], None]) -> None:
        self._folder, self._cache, self._report = folder, cache, report
        self._prefix = cache / "ollama"
        self._program = self._prefix / "bin" / "ollama"
        self._process: Process | None = None
        self.url = f"http://127.0.0.1:{free_port()}"
        self._env = {
            "HOME": str(folder),
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(cache / "models"),
            "OLLAMA_NO_CLOUD": "1",
            # Another demo may be importing into the same folder.
            "OLLAMA_NOPRUNE": "1",
        }

    async def start(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        await self._install()
        command: list[str | Path] = [self._program, "serve"]
        self._process = Process("Ollama", command, self._folder / "ollama.log", self._env)
        await self._process.until(lambda: responds(f"{self.url}/api/version"))

    async def stop(self) -> None:
        if self._process:
            await self._process.stop(grace=10)

    async def provide(self, repository: str) -> str:
        """Download and import a model, unless an earlier run did, and return its name here."""
        name = f"{repository.lower()}:latest"
        async with ollama.AsyncClient(self.url, timeout=60) as client:
            installed = [model.model for model in (await client.list()).models]
        if name not in installed:
            weights = self._cache / "downloads" / repository.replace("/", "--")
            await self._download(repository, weights)
            self._report("Importing it into Ollama")
            modelfile = self._folder / "Modelfile"
            modelfile.write_text(f'FROM "{weights}"\n', encoding="utf-8")
            command: list[str | Path] = [self._program, "create", name, "--file", modelfile]
            await Process("ollama create", command, self._folder / "create.log", self._env).finish()
            shutil.rmtree(weights)
        return name

    async def _install(self) -> None:
        if conda.is_installed(self._prefix):
            return
        self._report(f"Installing Ollama into {self._prefix} (once)")
        try:
            await conda.install(PACKAGE, self._prefix, self._cache)
        except LaunchError as error:
            raise LaunchError(
                f"{error}\n"
                "Check the network, or start an Ollama of your own and run the demo again."
            ) from error

    async def _download(self, repository: str, folder: Path) -> None:
        self._report(f"Downloading {repository} (once)")
        # In a process of its own, because Ctrl-C cannot interrupt the library's threads.
        child = await asyncio.create_subprocess_exec(
            *[sys.executable, "-m", "cornbot.demo.download_model", repository, str(folder)],
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            if await child.wait() != 0:
                raise LaunchError(
                    f"{repository} could not be downloaded from Hugging Face. Check the name and"
                    " the network: the next try carries on where this one stopped."
                )
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
