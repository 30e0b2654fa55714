"""Python stacks, and which of their frames are the user's own."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

GARBAGE_COLLECTION = "<garbage collection>"  # the `file` of a frame that stands for a collection that nobody called

# For traces, which cut the installation's folder from a path.
WELL_KNOWN_PACKAGES = frozenset(
    "torch torchvision torchaudio torchmetrics triton numpy scipy pandas PIL cv2 sklearn jax jaxlib flax optax cupy "  # noqa: SIM905
    "numba tensorflow keras transformers accelerate datasets tokenizers safetensors diffusers peft trl timm lightning "
    "pytorch_lightning lightning_fabric deepspeed megatron apex flash_attn xformers einops vllm sglang ray tqdm wandb "
    "flashinfer tensorboard hydra click typer IPython ipykernel _pytest pluggy gpuwhy".split()
)
_INSTALLED = re.compile(
    r"(?:.*/)?(?:site|dist)-packages/"
    r"|.*/lib(?:64)?/python3\.?\d+t?(?:\.zip)?/"
    r"|.*/src/(?=(?:transformers|accelerate|diffusers|gpuwhy)/(?!examples/)|lightning/(?:pytorch|fabric)/)"  # a clone
    r"|.*/pytorch/(?=torch/)"
    r"|.*/(?=torchinductor_[^/]*/|transformers_modules/)"  # written or fetched by a library
    r"|.*/bin/(?=[^/.]+$)"  # the command that pip makes for a package
)
_TYPED_IN = re.compile(r"<(?:string|stdin|ipython-input-.*|python-input-.*)>")


class Frame(NamedTuple):
    """A call in progress. A function written in C has no `file`."""

    file: str
    line: int
    function: str
    source: str | None = None  # the line's text
    in_loop: bool | None = None  # whether a loop of its function holds the line; None if the source is unknown


Stack = tuple[Frame, ...]  # from the outermost call inwards


@lru_cache(maxsize=8192)
def library_path(file: str) -> str | None:
    """As in "torch/serialization.py" or "queue.py". None for a file of the user's own."""
    if installed := _INSTALLED.match(file):
        return file[installed.end() :]
    if not file or file.startswith("<"):
        return None if _TYPED_IN.fullmatch(file) else file
    top, slash, _ = file.partition("/")
    is_known = top.removesuffix(".py") in sys.stdlib_module_names or (slash and top in WELL_KNOWN_PACKAGES)
    return file if is_known else None


def own_positions(stack: Stack) -> list[int]:
    """Where the user's frames are. A program that is all installed code has its own package's, if any."""
    paths = [library_path(frame.file) for frame in stack]
    # Code that multiprocessing and dataclasses make up is called "<string>", like that of `python -c`.
    if own := [at for at, path in enumerate(paths) if path is None and stack[at].file != "<string>"]:
        return own
    if stack and paths[0] is None and not any(frame.function == "spawn_main" for frame in stack[:2]):
        return [at for at, path in enumerate(paths) if path is None]
    packages = [path.partition("/")[0] if path and "/" in path else None for path in paths]
    others = [at for at, name in enumerate(packages) if name and name not in sys.stdlib_module_names]
    lesser_known = [at for at in others if packages[at] not in WELL_KNOWN_PACKAGES]
    frameworks = [at for at in others if packages[at] not in ("torch", "numpy", "triton", "tqdm")]
    return (
        lesser_known or frameworks or [at for at, frame in enumerate(stack) if frame.file.endswith(f"/bin/{paths[at]}")]
    )
