"""Libraries outside site-packages, as `pip install --target`, Bazel and clones on PYTHONPATH leave them."""

import glob
import os
from functools import lru_cache
from pathlib import Path

from gpuwhy.model.stacks import library_path

# Unlike "datasets" or "ray", these are not what people call their own folders.
_FRAMEWORKS = ("torch", "torchvision", "transformers", "accelerate", "lightning", "pytorch_lightning", "jax", "vllm")


@lru_cache(maxsize=8192)
def recorded_name(file: str) -> str:
    """Only the job's machine can tell such a file from the user's own, so it gets the name that says so elsewhere."""
    if not file.startswith("/") or library_path(file) is not None:
        return file
    packages = [folder for folder in Path(file).parents if os.access(folder / "__init__.py", os.F_OK)]
    if not packages or not _is_installed(top := packages[-1]):
        return file
    return f"site-packages/{Path(file).relative_to(top.parent)}"


@lru_cache(maxsize=256)
def _is_installed(package: Path) -> bool:
    record = glob.escape(f"{package}-") + "*.dist-info"
    return package.name in _FRAMEWORKS or bool(glob.glob(record))  # noqa: PTH207 - it passes over unreadable folders
