"""Predicts the latency, clock, power, energy and cost of kernels on one GPU or on several."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, overload

from gpuwhy.argument_types import checks_types
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.memory import usable_mib
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.trace import TracedGpu
from gpuwhy.profile_file import DeviceChoice, devices_listed, profiles_given
from gpuwhy.readers.kernels.language_model.config_file import is_config
from gpuwhy.readers.kernels.language_model.model_request import ModelRequest
from gpuwhy.readers.kernels.read import KernelSource, as_kernels
from gpuwhy.readers.sniff import trace_files
from gpuwhy.simulator.caveats import variant_notes
from gpuwhy.simulator.cost.costs import Settings
from gpuwhy.simulator.cost.from_kernels import check_timed
from gpuwhy.simulator.gpu_choice import GpuChoice, label_of, priced, prices_of, refuse_unplaced_timings
from gpuwhy.simulator.predict import Question, predict_kernels
from gpuwhy.simulator.prediction import Prediction
from gpuwhy.simulator.profiles.choice import profiles_for
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.request import with_request

Choice = tuple[Profile, Profile | None, tuple[Note, ...]]

_OTHER_NAMES = {"bfloat16": "bf16", "float16": "fp16", "vllm": "serving", "transformers": "eager"}
_HUB_NAME = r"\w[\w-]{0,95}/(?!.*\.[a-z])[\w.-]{1,96}"  # a version has dots too, but before digits


@overload
def predict(kernels: KernelSource, *, device: DeviceChoice | None = None, **options: Any) -> Prediction: ...
@overload
def predict(kernels: KernelSource, *, device: Sequence[DeviceChoice], **options: Any) -> GpuChoice: ...
@checks_types  # type: ignore[misc]  # the overloads leave the options to this signature
def predict(
    kernels: KernelSource,
    *,
    device: DeviceChoice | Sequence[DeviceChoice] | None = None,
    prices: Mapping[str, float] | None = None,
    prompt: int | None = None,
    generate: int | None = None,
    batch: int = 1,
    dtype: str | None = None,
    engine: str = "serving",
    timed: str | None = None,
    measured_on: DeviceChoice | None = None,
    loops: int = 1,
    start_clock_mhz: float | None = None,
    power_limit_w: float | None = None,
    lock_clock_mhz: float | None = None,
    launch_us: float | None = None,
    host_trace: str | PathLike[str] | None = None,
    sweep: bool | Sequence[float] = False,
    timeline: bool = False,
    fixes: Mapping[str, float | None] | Sequence[str] = (),
) -> Prediction | GpuChoice:
    """Simulate `kernels` on `device`: a name or a profile file, by default the GPU that a trace names.

    `kernels` is a kernel table, a trace, `model.py:function`, or what `kernels_of` returns. `timed` says how its
    `latency_ms` was taken: "loop", "burst" or "sequence". `launch_us` is the host's time for each kernel that is
    costed from its shape; `host_trace`, a PyTorch trace of any model, gives your host's instead. `sweep` adds runs
    under other power limits: True, or the limits in watts.

    It may also be a language model's config.json, or `hf:NAME`. The work is then `batch` sequences of `prompt` tokens
    in and `generate` out, in "bf16", "fp16" or "fp8", under a "serving" engine or "eager" transformers.

    `fixes` predicts the work after some changes, and their `gain`: ["tf32", "compile"], or {"larger_batch": 4}.

    With a list of devices, the result's `predictions` has one for each. `prices` gives what an hour of each costs.
    """
    check_timed(timed)
    devices = _listed(device)
    *targets, timed_on = profiles_given(*devices, measured_on)  # a wrong name should not wait for a large trace
    report_progress("Reading the kernels")
    values, traced = _fix_values(fixes), None
    is_choice = len(devices) > 1 or isinstance(device, list | tuple)
    if (values or prices or is_choice) and not isinstance(kernels, Kernels) and trace_files(Path(kernels)):
        kernels, traced = _read_trace(Path(kernels))
    work = _work(kernels, prompt=prompt, generate=generate, batch=batch, dtype=dtype, engine=engine)
    if isinstance(work, ModelRequest):
        if None in targets:
            raise GpuwhyError(f"{work.source}: a config names no GPU. Give --device, as in --device L4,H100.")
        if timed or measured_on:
            raise GpuwhyError(f"{work.source}: a config has no timings. Leave out --timed and --measured-on.")
        if values:
            raise GpuwhyError(f"{work.source}: a config takes no --fix. Change --batch, --dtype or --engine instead.")
        chosen: list[Choice] = [(target, None, ()) for target in targets if target]
    else:
        if len(targets) > 1 and timed_on is None:
            refuse_unplaced_timings(work)
        chosen = [profiles_for(work, target, timed_on) for target in targets]
    if host_trace is not None:
        chosen = _on_traced_host(chosen, Path(host_trace), launch_us)
    per_hour = prices_of(prices or {}, devices, [profile for profile, _, _ in chosen])
    settings = Settings(
        power_limit_w=power_limit_w, lock_clock_mhz=lock_clock_mhz, start_clock_mhz=start_clock_mhz, launch_us=launch_us
    )
    predictions, steps = [], _steps_in(traced) if traced and not values else 1.0
    for named, (profile, source, notes), price in zip(devices, chosen, per_hour, strict=True):
        question = Question(
            profile=profile,
            settings=settings.checked(profile),
            timed=timed,
            measured_on=source,
            loops=loops,
            steps_a_loop=steps,
            timeline=timeline,
            sweep=sweep,
        )
        report_progress("Simulating")
        predicted = _predicted(work, question, (*variant_notes(named, profile), *notes), values, traced)
        predictions.append(priced(predicted, price))
    if is_choice:
        return GpuChoice(tuple(predictions), tuple(map(label_of, devices)))
    return predictions[0]


def _listed(device: DeviceChoice | Sequence[DeviceChoice] | None) -> Sequence[DeviceChoice | None]:
    if isinstance(device, str):
        return devices_listed(device)
    if isinstance(device, Sequence) and not device:
        raise GpuwhyError("The list of devices is empty. Name at least one; `gpuwhy devices` lists them.")
    return device if isinstance(device, Sequence) else [device]


def _work(source: KernelSource, **request: Any) -> Kernels | ModelRequest:
    request |= {name: _OTHER_NAMES.get(request[name], request[name]) for name in ("dtype", "engine")}
    if isinstance(source, str) and re.fullmatch(_HUB_NAME, source) and not Path(source).parent.exists():
        raise GpuwhyError(f"{source}: no such file or folder. For a model on the Hugging Face Hub, give hf:{source}.")
    is_asked = request != {"prompt": None, "generate": None, "batch": 1, "dtype": None, "engine": "serving"}
    if not (is_asked or is_config(source)):
        return as_kernels(source)
    if isinstance(source, Kernels):
        raise GpuwhyError("prompt, generate, batch, dtype and engine go with a language model's config, not kernels.")
    return ModelRequest.read(source, request)


def _on_traced_host(chosen: Sequence[Choice], path: Path, launch_us: float | None) -> list[Choice]:
    from gpuwhy.api.traced_host import TracedHost

    if launch_us is not None:
        raise GpuwhyError("--launch-us and --host-trace both set the host's time. Give one of them.")
    host = TracedHost.read(path)
    return [(host.put_in(profile), source, (*notes, host.note)) for profile, source, notes in chosen]


def _fix_values(fixes: Mapping[str, float | None] | Sequence[str]) -> Mapping[str, float | None]:
    if not fixes:
        return {}
    from gpuwhy.fixes.predicted import checked

    return checked(fixes if isinstance(fixes, Mapping) else dict.fromkeys([fixes] if isinstance(fixes, str) else fixes))


def _read_trace(path: Path) -> tuple[Kernels, TracedGpu]:
    """Fixes and steps need the host's side too, which its kernels lack."""
    from gpuwhy.readers.kernels.from_trace import busiest, kernels_of_trace
    from gpuwhy.readers.traces.read import read_traces

    trace = read_traces([path])
    return kernels_of_trace(trace), busiest(trace)


def _steps_in(traced: TracedGpu) -> float:
    """How many of its steps the trace's kernels last. Whatever lies around the steps counts as more of them."""
    from gpuwhy.analysis.replay.from_trace import program_of

    if (steps := program_of(traced).steps) is None:
        return 1.0
    span_ns, edges_ns = traced.events["end_ns"].to_numpy().max() - traced.events["start_ns"][0], steps.edges_ns
    inside = traced.events.filter(traced.events["launch_start_ns"].is_between(edges_ns[0], edges_ns[-1]))
    inside_ns = inside["end_ns"].to_numpy().max() - inside["start_ns"][0] if len(inside) else span_ns
    return float((len(edges_ns) - 1) * span_ns / max(inside_ns, 1))


def _predicted(
    work: Kernels | ModelRequest,
    question: Question,
    notes: Sequence[Note],
    fixes: Mapping[str, float | None] | None = None,
    traced: TracedGpu | None = None,
) -> Prediction:
    if isinstance(work, Kernels):
        work = replace(work, notes=(*work.notes, *notes))
        if not fixes:
            return predict_kernels(work, question)
        from gpuwhy.fixes.predicted import predict_fixed

        return predict_fixed(work, traced, question, fixes)
    device = device_in_log(question.profile.name)
    laid_out = work.kernels_for(question.profile.pipes, usable_mib(device) if device else None)
    return with_request(_predicted(laid_out.kernels, question, notes), laid_out)
