"""`python -m cornbot.demo.download_model REPOSITORY FOLDER` fetches a model from Hugging Face."""

import sys
from fnmatch import fnmatch

from huggingface_hub import hf_hub_download, model_info

# What Ollama imports. Repositories also hold training logs, and the same weights in other formats.
FILES = ["*config.json", "*token*.json", "tokenizer.model", "vocab.json", "merges.txt"]
FILES += ["model*.safetensors", "model.safetensors.index.json"]


def main(repository: str, folder: str) -> None:
    try:
        # `snapshot_download` lists the files of a commit, which a mirror of the hub may not offer.
        for name in [file.rfilename for file in model_info(repository).siblings or []]:
            if "/" not in name and any(fnmatch(name, pattern) for pattern in FILES):
                hf_hub_download(repository, name, local_dir=folder)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
