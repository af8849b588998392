"""Find the passages whose vectors are nearest to a question's.

The index file stores each vector with one byte per dimension. RAM holds only the sign of each
dimension, as one bit, which is 48 bytes a passage for 384 dimensions. A search compares the signs
of all vectors, and then reads the few hundred nearest vectors from the file to compare them
exactly.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cornbot.features.memory.index_database import GROUP_MASK, PLACE_BITS, Filter, IndexFile

Vector = NDArray[np.float32]

_COMPARED_EXACTLY = 400
_LOADED_AT_A_TIME = 5000
_BLOCK = 65536


def normalize(rows: Sequence[Sequence[float]] | Vector) -> Vector:
    matrix = np.asarray(rows, dtype=np.float32)
    lengths = np.linalg.norm(matrix, axis=-1, keepdims=True)
    return np.asarray(matrix / np.maximum(lengths, 1e-12), dtype=np.float32)


def to_bytes(vector: Vector) -> bytes:
    scale = 127 / max(float(np.abs(vector).max()), 1e-12)
    return bytes(np.rint(vector * scale).astype(np.int8).tobytes())


def _matrix(stored: Collection[bytes]) -> NDArray[np.int8]:
    return np.frombuffer(b"".join(stored), np.int8).reshape(len(stored), -1)


def _signs(matrix: NDArray[np.int8] | Vector) -> NDArray[np.uint64]:
    """Pack the signs into 64-bit words, with one column for each vector."""
    packed = np.packbits(matrix > 0, axis=1)
    padded = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))
    return np.ascontiguousarray(padded.view(np.uint64).T)


class SignIndex:
    """The signs of an index file's vectors. A deleted vector stays here, but is never returned."""

    def __init__(self, file: IndexFile) -> None:
        self._file = file
        self._keys: list[NDArray[np.int64]] = []
        self._signs: list[NDArray[np.uint64]] = []
        self._loaded_until: int | None = 0
        file.new_vectors.clear()

    def load_more(self) -> bool:
        """Read some more of the file's vectors. Return whether all have been read."""
        if self._file.new_vectors:
            self._add(self._file.vectors(self._file.new_vectors))
            self._file.new_vectors.clear()
        if self._loaded_until is not None:
            found = self._file.vectors_after(self._loaded_until, _LOADED_AT_A_TIME)
            self._add(found)
            self._loaded_until = max(found) if len(found) == _LOADED_AT_A_TIME else None
        return self._loaded_until is None

    def nearest(self, question: Vector, allowed: Filter) -> set[int]:
        """Return the allowed keys whose signs are most like the question's."""
        self.load_more()
        is_allowed = np.zeros(GROUP_MASK + 1, np.bool_)
        is_allowed[list(allowed.groups)] = True
        wanted = _signs(question[np.newaxis])[:, 0]
        keys, distances = [np.empty(0, np.int64)], [np.empty(0, np.uint16)]
        for block_keys, signs in zip(self._keys, self._signs, strict=True):
            distance = np.zeros(len(block_keys), np.uint16)
            for row, word in zip(signs, wanted, strict=True):
                distance += np.bitwise_count(row ^ word)
            visible = np.flatnonzero(is_allowed[block_keys >> PLACE_BITS & GROUP_MASK])
            best = visible[_smallest(distance[visible])]
            keys.append(block_keys[best])
            distances.append(distance[best])
        nearest = np.concatenate(keys)[_smallest(np.concatenate(distances))]
        return self._file.allowed_keys(allowed, nearest.tolist())

    def _add(self, stored: Mapping[int, bytes]) -> None:
        if not stored:
            return
        keys, signs = np.fromiter(stored, np.int64), _signs(_matrix(stored.values()))
        if self._keys and len(self._keys[-1]) < _BLOCK:
            keys = np.concatenate([self._keys.pop(), keys])
            signs = np.concatenate([self._signs.pop(), signs], axis=1)
        self._keys.append(keys)
        self._signs.append(signs)


def _smallest(distances: NDArray[np.uint16]) -> NDArray[np.intp]:
    if len(distances) <= _COMPARED_EXACTLY:
        return np.arange(len(distances))
    return np.argpartition(distances, _COMPARED_EXACTLY)[:_COMPARED_EXACTLY]


class VectorSearch:
    """One question's search by meaning. It implements `ranking.Meaning`."""

    def __init__(
        self, file: IndexFile, signs: SignIndex, question: Vector, unrelated: Vector
    ) -> None:
        self._file = file
        self._signs = signs
        self._question = question
        # Some models give any two texts a cosine near 0, and others near 0.7.
        self._unrelated = float((unrelated * question).sum())

    def nearest(self, allowed: Filter) -> dict[int, float]:
        return self.similarities(self._signs.nearest(self._question, allowed))

    def similarities(self, keys: Collection[int]) -> dict[int, float]:
        if not (stored := self._file.vectors(keys)):
            return {}
        # A matrix product would start BLAS threads, which cost more than they save here.
        matrix = normalize(_matrix(stored.values()).astype(np.float32))
        cosines = np.einsum("ij,j->i", matrix, self._question)
        scaled = (cosines - self._unrelated) / max(1 - self._unrelated, 1e-3)
        return dict(zip(stored, scaled.tolist(), strict=True))
