"""Finds a real model's files, and downloads them if it is named as on the Hugging Face hub."""

from pathlib import Path

from peers import PeerError, packages

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT_NAMES = {"granite": GRANITE, "smollm2": SMOLLM2}


def folder(model: str) -> Path:
    """The folder of a model that is given as a folder, a short name or a hub name."""
    if (Path(model) / "config.json").exists():
        return Path(model)
    name = SHORT_NAMES.get(model, model)
    if Path(name).exists() or name.count("/") != 1 or name.startswith((".", "/")):
        known = ", ".join(SHORT_NAMES)
        raise PeerError(
            f"{model} is not a folder with a config.json, a hub name, or one of {known}"
        )
    packages.ensure(["transformers"])
    import huggingface_hub

    try:
        found = huggingface_hub.snapshot_download(
            name,
            allow_patterns=["*.json", "*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"],
            ignore_patterns=["*/*"],
            local_files_only=packages.is_offline(),
        )
    except (OSError, ValueError) as cause:
        raise PeerError(f"{name} can't be downloaded: {cause}") from cause
    return Path(found)
