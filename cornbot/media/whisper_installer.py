"""A child process that fetches a Whisper model in the form that CTranslate2 runs.

CTranslate2's own converter needs PyTorch, which is many times the size of the model.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

_SHARED_FILES = ("tokenizer.json", "preprocessor_config.json")
_NEEDED_FILES = ["*config.json", "tokenizer.json", "vocabulary.*", "model.safetensors", "model.bin"]


def convert(_: bytes, name: str, destination: str) -> bytes:
    """Install the model `name` in the folder `destination`, completely or not at all."""
    source, target = _download(name), Path(destination)
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            unfinished = Path(scratch, "model")
            if (source / "model.bin").is_file():
                shutil.copytree(source, unfinished)
            else:
                _write_model(source, unfinished)
            unfinished.rename(target)
    except (FileNotFoundError, KeyError, ValueError):
        raise UnreadableError(
            f"{name} is not a Whisper model in safetensors or CTranslate2 form. Correct voice.name."
        ) from None
    except OSError as error:
        # Another process may have got there first.
        if not (target / "model.bin").is_file():
            raise UnreadableError(
                f"The speech model could not be stored in the cache folder: {error.strerror}."
            ) from None
    return b""


def _download(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, allow_patterns=_NEEDED_FILES))
    except Exception:  # The hub's client lets its HTTP library's errors through.
        raise UnreadableError(
            f"The speech model {name} could not be downloaded. Check voice.name and the network."
        ) from None


def _write_model(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    generation = json.loads((source / "generation_config.json").read_bytes())
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _copy_weights(spec, load_file(source / "model.safetensors"))
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokens = [tokenizer.id_to_token(number) for number in range(config["vocab_size"])]
    # Older tokenizers do not list the timestamps that end the vocabulary.
    tokens = [token for token in tokens if token is not None]
    tokens += [f"<|{step / 50:.2f}|>" for step in range(config["vocab_size"] - len(tokens))]
    spec.register_vocabulary(tokens)
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads", [])
    spec.validate()
    spec.optimize(quantization="int8")
    target.mkdir()
    spec.save(str(target))
    for name in _SHARED_FILES:
        shutil.copyfile(source / name, target / name)


def _copy_weights(spec: Any, weights: dict[str, Any]) -> None:
    def set_linear(into: Any, *names: str) -> None:
        """Join the named layers into one. A key projection has no bias, so it gets zeros."""
        matrices = [weights[f"{name}.weight"] for name in names]
        biases = [
            weights.get(f"{name}.bias", np.zeros(len(matrix), matrix.dtype))
            for name, matrix in zip(names, matrices, strict=True)
        ]
        into.weight, into.bias = np.concatenate(matrices), np.concatenate(biases)

    def set_norm(into: Any, name: str) -> None:
        into.gamma, into.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def set_attention(into: Any, name: str, *groups: tuple[str, ...]) -> None:
        set_norm(into.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(into.linear, groups, strict=True):
            set_linear(linear, *(f"{name}.{part}_proj" for part in group))

    set_linear(spec.encoder.conv1, "model.encoder.conv1")
    set_linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
    for stack, prefix in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = weights[f"{prefix}.embed_positions.weight"]
        set_norm(stack.layer_norm, f"{prefix}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{prefix}.layers.{number}"
            set_attention(layer.self_attention, f"{name}.self_attn", ("q", "k", "v"), ("out",))
            if stack is spec.decoder:
                set_attention(layer.attention, f"{name}.encoder_attn", ("q",), ("k", "v"), ("out",))
            set_norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            set_linear(layer.ffn.linear_0, f"{name}.fc1")
            set_linear(layer.ffn.linear_1, f"{name}.fc2")


if __name__ == "__main__":
    child_main(convert)
