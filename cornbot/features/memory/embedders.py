"""Turn texts into vectors: through Ollama, an OpenAI-compatible server, or a local ONNX model."""

import asyncio
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import httpx
import numpy as np

from cornbot.config.settings import EmbeddingSettings
from cornbot.config.value_types import OPENAI_URL, is_on_local_network
from cornbot.core.cache_folder import cache_folder
from cornbot.features.memory.index_types import EmbeddingError
from cornbot.features.memory.vector_search import Vector, normalize

_OLLAMA_URL = "http://127.0.0.1:11434"
_TIMEOUT_S = 120
_MOST_DIMENSIONS = 16384
_MOST_TOKENS = 256
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class Embedder(Protocol):
    async def embed(self, texts: Sequence[str]) -> Vector:
        """Return a matrix with one unit vector for each text. Raises EmbeddingError."""

    async def close(self) -> None: ...


def create_embedder(settings: EmbeddingSettings) -> Embedder:
    return LocalEmbedder(settings.name) if settings.provider == "local" else HttpEmbedder(settings)


class HttpEmbedder:
    """Gets embeddings from Ollama or from an OpenAI-compatible server.

    Each API needs only one POST request, so their SDKs would just add import time and memory.
    """

    def __init__(self, settings: EmbeddingSettings) -> None:
        self._name = settings.name
        self._is_ollama = settings.provider == "ollama"
        url = httpx.URL(settings.base_url or (_OLLAMA_URL if self._is_ollama else OPENAI_URL))
        key = settings.api_key and settings.api_key.get_secret_value()
        self._client = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=_TIMEOUT_S,
            trust_env=not is_on_local_network(url.host),
        )

    async def embed(self, texts: Sequence[str]) -> Vector:
        path = "api/embed" if self._is_ollama else "embeddings"
        try:
            response = await self._client.post(path, json={"model": self._name, "input": texts})
        except httpx.HTTPError as error:
            raise EmbeddingError(
                f"The embedding server does not answer ({type(error).__name__}). "
                "Start it, or correct memory.embeddings.base_url."
            ) from None
        if not response.is_success:
            # The body is left out, since it may quote the texts.
            raise EmbeddingError(
                f"The embedding server answered with HTTP {response.status_code}. "
                "Check memory.embeddings.name and api_key.",
                is_refusal=response.status_code in (400, 413, 422),
            )
        try:
            return _checked(self._rows(response.json()), len(texts))
        except (ValueError, TypeError, LookupError, AttributeError):
            raise EmbeddingError(
                "The embedding server did not return one vector for each text. "
                "Check memory.embeddings.provider and name."
            ) from None

    def _rows(self, answer: Any) -> Any:
        if self._is_ollama:
            return answer["embeddings"]
        items = sorted(answer["data"], key=lambda item: item.get("index", 0))
        return [item["embedding"] for item in items]

    async def close(self) -> None:
        await self._client.aclose()


def _checked(rows: Any, count: int) -> Vector:
    matrix = np.asarray(rows, np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not 0 < matrix.shape[1] <= _MOST_DIMENSIONS:
        raise ValueError
    if not np.isfinite(matrix).all():
        raise ValueError
    return normalize(matrix)


class LocalEmbedder:
    """A sentence model with mean pooling, run in this process on one core."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._session: Any = None
        self._tokenizer: Any = None

    async def embed(self, texts: Sequence[str]) -> Vector:
        if self._session is None:
            await asyncio.to_thread(self._load)
        return await asyncio.to_thread(lambda: normalize([self._run(text) for text in texts]))

    async def close(self) -> None:
        pass

    def _load(self) -> None:
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise EmbeddingError(
                'The provider "local" needs an extra. Run: pip install "cornbot[embeddings]"'
            )
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        try:
            self._tokenizer = Tokenizer.from_file(self._find(["tokenizer.json"]))
            self._tokenizer.enable_truncation(_MOST_TOKENS)
            self._tokenizer.no_padding()
            self._session = onnxruntime.InferenceSession(
                self._find(_ONNX_FILES), options, providers=["CPUExecutionProvider"]
            )
        # These libraries raise plain exceptions.
        except Exception as error:
            raise EmbeddingError(
                f"Cannot load {self._name} ({type(error).__name__}). memory.embeddings.name must "
                "be a Hugging Face model or an absolute folder, with a tokenizer and ONNX weights."
            ) from error

    def _find(self, names: Sequence[str]) -> str:
        """Return the path of the first file that the model has. It is downloaded only once."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        is_folder = Path(self._name).is_absolute()
        folder = Path(self._name) if is_folder else cache_folder() / "embeddings" / self._name
        for name in names:
            if (folder / name).is_file():
                return str(folder / name)
        for name in () if is_folder else names:
            try:
                return str(hf_hub_download(self._name, name, local_dir=folder))
            except EntryNotFoundError:
                continue
        raise FileNotFoundError(names[0])

    def _run(self, text: str) -> Any:
        # Texts are embedded one at a time. That needs no padding, and in a batch a quantized
        # model's result for one text would depend on the other texts.
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        wanted = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        output = self._session.run(None, wanted)[0][0]
        return output.mean(axis=0) if output.ndim == 2 else output
