"""What the host was doing in a stack, and what to do about it."""

import re
from typing import NamedTuple

from gpuwhy.analysis.diagnosis import LineCause
from gpuwhy.model.stacks import GARBAGE_COLLECTION, Frame, Stack, library_path


class Wording(NamedTuple):
    doing: str
    advice: str


CAUSES: dict[LineCause, Wording] = {
    "loader": Wording(
        "waiting for the data loader",
        "Raise the DataLoader's num_workers, and set persistent_workers=True and pin_memory=True. If the cores are "
        "all busy, prepare the data ahead of time or decode it on the GPU.",
    ),
    "synchronization": Wording(
        "synchronizing, which empties the GPU's queue",
        "Keep the values on the GPU: stack them and read them with one call, and only every so many steps. Each "
        ".item(), .cpu() or print of a tensor waits for the GPU and leaves it with nothing queued.",
    ),
    "launches": Wording(
        "launching kernels slower than they run",
        'Launch fewer, larger kernels: raise the batch size, or use torch.compile(mode="reduce-overhead") or CUDA '
        "graphs.",
    ),
    "copy": Wording(
        "copying to the GPU",
        "Copy from pinned memory (pin_memory=True, non_blocking=True), and keep tensors on the GPU between steps.",
    ),
    "checkpoint": Wording(
        "writing a checkpoint",
        "Save less often, to a faster disk, or in the background (torch.distributed.checkpoint.async_save).",
    ),
    "io": Wording(
        "reading or writing",
        "Do it less often, or hand it to another thread or process so that the next step can be launched meanwhile.",
    ),
    "garbage_collection": Wording(
        "collecting garbage",
        "Take gc.collect() and empty_cache() out of the step. Call gc.freeze() after start-up, so that Python's own "
        "collections pass over the objects that stay.",
    ),
    "compilation": Wording(
        "compiling",
        "Find what makes it compile again (TORCH_LOGS=recompiles, JAX_LOG_COMPILES=1). Pad inputs to a few shapes, or "
        "compile with dynamic=True.",
    ),
    "host_work": Wording(
        "working or waiting on the host",
        "Take it out of the step: do it ahead of time, in the loader's workers, or while the GPU runs the step before.",
    ),
}


# The patterns are compiled on first use, since every report needs the wording above and few need these.
# These match "PATH:FUNCTION", where a file of the user's has no path. The first table holds for all that is called.
_WITHIN: dict[LineCause, str] = {
    "compilation": r"torch/_dynamo/convert_frame|torch/_inductor/(compile_fx|async_compile)|torch/utils/cpp_extension"
    r"|triton/compiler/compiler.py:compile|triton/runtime/autotuner.py:_bench|numba/core/compiler|cupy/cuda/compiler"
    r"|jax/_src/(compiler|interpreters/(partial_eval|mlir))",
    "loader": r"torch/utils/data/|accelerate/data_loader|webdataset/|nvidia/dali/|tensorflow/python/data/"
    r"|.*lightning.*/(fetchers|combined_loader)\.py|.*:(get_batch_samples|_?(get|load|next|fetch)_batch)$",
    "checkpoint": r"torch/serialization.py:_?save|torch/distributed/checkpoint/|safetensors/.*:save|orbax/"
    r"|.*:_?(save|write)_(\w+_)?(checkpoint|ckpt|pretrained|model|state)$",
    "synchronization": r"torch/_tensor_str|torch/_tensor.py:__(format|repr|array|contains)__|jax/_src/array.py:_value"
    r"|.+:(synchronize|block_until_ready|device_get|barrier)$",
    "io": r"(logging|http|urllib3?|requests|httpx|botocore|fsspec|wandb|mlflow|tensorboardX?|h5py|pandas/io|sqlite3)/"
    r"|(socket|ssl|shutil|gzip|zipfile|tarfile|pathlib|csv)(\.py|/)|json/__init__.py:(dump|load)$"
    r"|torch/(utils/tensorboard/|serialization)|numpy/lib/_?npyio",
}
# These match the innermost line, since a function written in C has no frame.
_IN_THE_TEXT: dict[LineCause, str] = {
    "garbage_collection": r"\bgc\.collect\(|\bempty_cache\(",
    "checkpoint": r"\btorch\.save\(|\bsave_(file|checkpoint|pretrained)\(",
    "host_work": r"\bsleep\(",
    "synchronization": r"\.(item|cpu|tolist|numpy|nonzero|block_until_ready)\(|\w*[sS]ynchronize\(|\.to\(.cpu",
    "copy": r"\.(cuda|pin_memory|copy_)\(|\.to\((?=[^)]*(dev|cuda|rank|gpu))|\bdevice_put\(|\b(as_)?tensor\(.*device=",
    "io": r"\b(open|print|fsync)\(|\.(read|readlines?|write|flush|dump|load|recv|sendall)\(",
}
_TAKES_A_BATCH = re.compile(r"(\bfor\b.*\bin\b|\bnext\().*(loader|batches|dataset|data_iter|_dl\b)", re.IGNORECASE)
_HOST_TEXT = re.compile(r"\b(np|numpy|re|json|cv2|random|math|os|time|pickle)\.\w+\(|\btorch\.(tensor|from_numpy)\(")
_TENSOR_TEXT = re.compile(
    r"\b(torch|F|jnp|cp|cupy)\.[\w.]+\(| @ |\.[a-z]+_\(|\.(backward|softmax|matmul|argmax|relu|replay)\(|[lL]aunch\w*\("
)
_LAUNCHING = re.compile(
    r"(torch|torchvision/(models|ops)|torchinductor_[^/]*|triton|jax|flax|cupy|timm|diffusers|peft|apex|flash_attn"
    r"|xformers|flashinfer|einops|transformers_modules|vllm/model_executor|transformers(?!/(tokeniz|trainer|data/|.*processing)))/"
    r"|<eval_with_key>"
)


def cause_of(stack: Stack) -> tuple[LineCause, str | None]:
    """The cause, and the call that gave it away if only the innermost line's text shows that."""
    innermost = stack[-1]
    if innermost.file == GARBAGE_COLLECTION:
        return "garbage_collection", None
    places = [f"{library_path(frame.file) or ''}:{frame.function}" for frame in stack]
    # A server's whole loop may run under `socket`, so those count only below the user's last frame.
    below = max((at + 1 for at, frame in enumerate(stack) if library_path(frame.file) is None), default=0)
    for cause, pattern in _WITHIN.items():
        if any(map(re.compile(pattern).match, places[below:] if cause == "io" else places)):
            return cause, None
    # `datasets` also runs the user's functions, as in `map`.
    reads = any(place.startswith("datasets/") for place in places[below:])
    if (reads or any(_takes_a_batch(stack[at], stack[at + 1 :]) for at in range(below))) and not _runs_a_model(stack):
        return "loader", None
    text = _code(innermost)
    for cause, pattern in _IN_THE_TEXT.items():
        if found := re.search(pattern, text):
            return cause, found[0].partition("(")[0] + "()"
    return "launches" if _launches(stack) else "host_work", None


def calls_a_module(frame: Frame) -> bool:
    return library_path(frame.file) == "torch/nn/modules/module.py" and "call" in frame.function


def _takes_a_batch(frame: Frame, called: Stack) -> bool:
    """In `step(next(batches))` or `[step(x) for x in loader]`, what runs under `step` is not the loader."""
    if not (found := _TAKES_A_BATCH.search(text := _code(frame))):
        return False
    users = re.findall(r"(\w+)\(", text[: found.start()])
    return not (users and any(inner.function in users for inner in called))


def _runs_a_model(stack: Stack) -> bool:
    """Transforms are modules too, but belong to loading."""
    paths = [library_path(frame.file) or "" for frame in stack]
    has_model = any(map(calls_a_module, stack)) or any(path.startswith("transformers/pipelines/") for path in paths)
    return has_model and not any(path.startswith(("torchvision/transforms/", "torchaudio/")) for path in paths)


def _launches(stack: Stack) -> bool:
    innermost = next((frame for frame in reversed(stack) if frame.file), stack[-1])
    if (path := library_path(innermost.file)) is not None:
        return bool(_LAUNCHING.match(path))
    text = _code(innermost)
    return not _HOST_TEXT.search(text) and (any(map(calls_a_module, stack)) or bool(_TENSOR_TEXT.search(text)))


def _code(frame: Frame) -> str:
    return (frame.source or "").partition(" #")[0] if frame.file else f".{frame.function}("
