"""Lays a request out as one kernel table, for a GPU's precisions and memory."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import KERNEL_COLUMNS, Kernels
from gpuwhy.model.request import LanguageModel, Request, RequestKernels
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted
from gpuwhy.readers.kernels.language_model.config_file import read_config
from gpuwhy.readers.kernels.language_model.decoder import Decoder
from gpuwhy.readers.kernels.language_model.engine import Engine, Passes
from gpuwhy.readers.kernels.language_model.from_config import decoder_of, text_part
from gpuwhy.readers.kernels.language_model.rows import HALF, Pass, Precision, Row

# Past this, a pass is written out once for several, with each row's `repeat` raised. Its kernels then no longer
# alternate as they really do, which matters a little to the host's queue and to the clock.
_MOST_ROWS = 60_000
_QUANTIZED_NAME = r"(?<![a-z0-9])((nv|mx)?fp[48]|int[48]|[48]bit|awq|gptq)(?![a-z0-9])"  # some say so in another file


@dataclass(frozen=True)
class ModelRequest:
    source: str
    decoder: Decoder
    request: Request
    has_other_parts: bool  # that see or hear

    @classmethod
    def read(cls, source: str | PathLike[str], request: Mapping[str, Any]) -> Self:
        config, name = read_config(source), fspath(source)
        decoder = decoder_of(config, name)
        if request["prompt"] is None or request["generate"] is None:
            raise GpuwhyError(
                f"{name}: a language model's time depends on the request. Give the tokens in and out, as in "
                "--prompt 1024 --generate 256."
            )
        asked, longest = Request(**request), decoder.longest_context
        if decoder.family.positions == "learned" and longest and asked.context > longest:
            raise GpuwhyError(
                f"{name}: this model has positions for {longest:,} tokens, and the request needs {asked.context:,}. "
                "Lower --prompt or --generate."
            )
        return cls(name, decoder, asked, text_part(config) is not config)

    def kernels_for(self, precisions: Collection[str], usable_mib: float | None) -> RequestKernels:
        """`precisions` are those that the GPU has units for."""
        decoder, request = self.decoder, self.request
        dtype = request.dtype or ("fp8" if decoder.is_fp8 else _best_half(precisions))
        engine = Engine(decoder, _precision(dtype, request.engine, precisions), replace(request, dtype=dtype))
        largest_batch = None if usable_mib is None else engine.largest_batch(usable_mib)
        at_once = min(request.batch, largest_batch) if largest_batch and engine.is_serving else request.batch
        full_waves, rest = divmod(request.batch, at_once)
        stages = [
            [(work, times * waves) for work, times in passes(batch) if waves]
            for batch, waves in ((at_once, 1), (at_once, full_waves - 1), (rest, 1))
            for passes in (engine.prompt_passes, engine.token_passes)
            if batch
        ]
        table, stage = _table(engine, stages)
        variants = [engine.variant("as_given", "")]
        if (smaller := _precision("fp8", request.engine, precisions)).weight_bytes < engine.precision.weight_bytes:
            variants.append(replace(engine, precision=smaller).variant("lower_precision", "FP8 weights"))
        memory = replace(engine.memory(request.batch), variants=tuple(variants))
        notes = (*self._notes(), *_precision_notes(request, engine), *_wave_notes(request.batch, at_once))
        return RequestKernels(
            kernels=Kernels(table, self.source, notes=notes, memory=memory),
            request=engine.request,
            model=LanguageModel(decoder.model_type, decoder.parameters, decoder.active_parameters),
            largest_batch=largest_batch,
            waves=full_waves + bool(rest),
            first_token_rows=int((stage == 0).sum()),
            later_token_rows=stage % 2 == 1,
        )

    def _notes(self) -> Iterator[Note]:
        longest = self.decoder.longest_context
        if longest and self.request.context > longest:
            yield Note("context_too_long", f"The request is longer than the {longest:,} tokens that the config allows.")
        named = re.search(_QUANTIZED_NAME, "/".join(PurePath(self.source).parts[-2:]), re.IGNORECASE)
        if named and not self.decoder.is_fp8 and self.request.dtype is None:
            yield Note("named_quantized", f"The name says {named[0]}, but the config does not: it is taken as 16-bit.")
        if self.has_other_parts:
            yield Note("text_only", "Only the language model is counted, not the weights or work for images or sound.")
        if self.decoder.experts:
            yield Note(
                "even_routing",
                "Tokens are taken to choose their experts evenly. Where they favour some, a batch reads fewer weights "
                "and is quicker.",
            )


def _best_half(precisions: Collection[str]) -> str:
    return "bf16" if "bf16" in precisions else "fp16"


def _precision(dtype: str, engine: str, precisions: Collection[str]) -> Precision:
    """Without FP8 units, a serving engine widens the weights as it reads them, and transformers as it loads them."""
    if dtype != "fp8":
        return Precision(dtype, HALF, multiplies_fp8=False)
    has_units = "fp8" in precisions
    return Precision(_best_half(precisions), 1 if has_units or engine == "serving" else HALF, has_units)


def _precision_notes(asked: Request, engine: Engine) -> Iterator[Note]:
    dtype, precision = engine.request.dtype, engine.precision
    if asked.dtype is None and dtype == "fp16":
        yield Note("fp16_instead", "This GPU has no BF16 units, so the model runs in FP16.")
    if dtype == "fp8" and not precision.multiplies_fp8:
        kept = "stay in 8 bits" if precision.weight_bytes < HALF else "are widened to 16 bits on loading"
        yield Note("no_fp8_units", f"This GPU has no FP8 units. The weights {kept}, and the arithmetic is 16-bit.")
    if engine.decoder.is_fp8 and dtype != "fp8":
        yield Note("dtype_overrides_config", f"The config is of an FP8 model, but it is predicted in {dtype} as asked.")


def _wave_notes(batch: int, at_once: int) -> Iterator[Note]:
    if at_once < batch:
        yield Note(
            "waves",
            f"Memory holds the cache of {counted(at_once, 'sequence')}, so the batch runs in "
            f"{math.ceil(batch / at_once):,} waves. The first token is that of the first wave.",
        )


def _table(engine: Engine, stages: list[Passes]) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows in order, and each one's place in `stages`, of which prompts and later tokens take turns."""
    distinct: list[Row] = []
    orders: dict[Pass, np.ndarray] = {}
    for stage, passes in enumerate(stages):
        for work, _ in passes:
            if work not in orders:
                orders[work] = _add_rows(engine, work, "token" if stage % 2 else "prompt", distinct)
    together = math.ceil(sum(len(orders[work]) * times for passes in stages for work, times in passes) / _MOST_ROWS)
    copies = []
    for stage, passes in enumerate(stages):
        for work, times in passes:
            count = math.ceil(times / together)
            copies += [(orders[work], times // count + (copy < times % count), stage) for copy in range(count)]
    rows, repeats, stage_of = zip(*copies, strict=True)
    lengths = list(map(len, rows))
    columns = {name: [row.get(name) for row in distinct] for name in KERNEL_COLUMNS}
    table = pl.DataFrame(columns, schema=KERNEL_COLUMNS, strict=False)[np.concatenate(rows)]
    return table.with_columns(repeat=np.repeat(repeats, lengths)), np.repeat(stage_of, lengths)


def _add_rows(engine: Engine, work: Pass, prefix: str, distinct: list[Row]) -> np.ndarray:
    """Adds the rows of a pass, with one layer of each kind, and gives their places in the order that they run."""

    def added(rows: Iterator[Row]) -> np.ndarray:
        start = len(distinct)
        distinct.extend(row | {"name": f"{prefix}.{row['name']}"} for row in rows)
        return np.arange(start, len(distinct))

    layers = work.decoder.layers
    by_kind = {kind: added(engine.kernels.layer(work, kind)) for kind in dict.fromkeys(layers)}
    before, after = added(engine.kernels.before_layers(work)), added(engine.kernels.after_layers(work))
    return np.concatenate([before, *(by_kind[kind] for kind in layers), after])
