"""Finds and reads a config.json: a file, a model's folder, or `hf:NAME` on the Hugging Face Hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.readers.sniff import MODEL_FILE, trace_format
from gpuwhy.readers.source import Source

_HUB_PREFIX = "hf:"
_FILE_NAME = "config.json"
_LARGEST_BYTES = 10_000_000
_BY_FILE = f"Download the {_FILE_NAME} from the model's page, and give that file in place of the name."


def is_config(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    if _hub_name(source) is not None:
        return True
    if not os.path.isfile(path := _file_of(source)):  # noqa: PTH113 (Path raises on a long name)
        return False
    opened = Source.open(path)
    has_keys = re.match(r'\s*\{.*"(model_type|architectures|vocab_size)"\s*:', opened.first_text, re.DOTALL)
    return bool(has_keys) and not trace_format(opened)


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    name = _hub_name(source)
    advice = (
        f"--prompt, --generate, --batch, --dtype and --engine go with a language model's {_FILE_NAME}, or with hf:NAME."
    )
    if MODEL_FILE.fullmatch(os.fspath(source)):
        raise GpuwhyError(f"{os.fspath(source)}: it is Python code. {advice}")
    opened = Source.open(_file_of(source)) if name is None else Source.open(_fetched(name), os.fspath(source))
    if opened.size_bytes > _LARGEST_BYTES or trace_format(opened):
        raise opened.refusal(f"it is no model's config. {advice}")
    try:
        config = json.loads(opened.text())
    except (ValueError, RecursionError) as error:
        raise opened.refusal(f"it is not JSON ({error}). {advice}") from None
    if not isinstance(config, dict):
        raise opened.refusal(f"it is no JSON object. {advice}")
    return config


def _hub_name(source: str | os.PathLike[str]) -> str | None:
    """A file that is called so stays a file."""
    is_name = isinstance(source, str) and source.startswith(_HUB_PREFIX) and not os.path.exists(source)  # noqa: PTH110
    return os.fspath(source).removeprefix(_HUB_PREFIX) if is_name else None


def _file_of(source: str | os.PathLike[str]) -> str | os.PathLike[str]:
    return Path(source, _FILE_NAME) if os.path.isdir(source) else source  # noqa: PTH112


def _fetched(name: str) -> Path:
    """The library finds the user's token, mirror and cache, and answers from that cache when it is offline."""
    where = _HUB_PREFIX + name
    try:
        hub = import_extra("huggingface_hub", extra="hub", needed_for="Fetching a config")
    except GpuwhyError as error:
        raise GpuwhyError(f"{where}: {error}\nOr: {_BY_FILE}") from None
    from huggingface_hub import errors

    causes = {
        errors.HFValidationError: "that is no name of a model, such as hf:Qwen/Qwen3-8B",
        errors.GatedRepoError: "the model is gated, so it needs its terms accepted on its page and `hf auth login`",
        errors.RepositoryNotFoundError: "the hub has no such model, or it is private and needs `hf auth login`",
        errors.LocalEntryNotFoundError: "the hub is offline or refused, and the config is not in its local cache",
        errors.EntryNotFoundError: f"the model has no {_FILE_NAME}, as is usual for GGUF files and adapters",
    }
    try:
        return Path(hub.hf_hub_download(name, _FILE_NAME))
    except Exception as error:  # its HTTP library's errors come through too, and differ between its releases
        said = str(error).strip().partition("\n")[0][:200]
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), f"it failed ({said})")
        raise GpuwhyError(f"{where}: no config was fetched: {cause}. {_BY_FILE}") from None
