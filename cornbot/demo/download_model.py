"""`python -m cornbot.demo.download_model REPOSITORY FOLDER` fetches a model from Hugging Face."""

import sys

from huggingface_hub import snapshot_download

# Repositories also hold the same weights in other formats, several times the size.
FILES = ["*.json", "merges.txt", "tokenizer.model", "model*.safetensors"]


def main(repository: str, folder: str) -> None:
    try:
        snapshot_download(
            repository, local_dir=folder, allow_patterns=FILES, ignore_patterns=["*/*"]
        )
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
