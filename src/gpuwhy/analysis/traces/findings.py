"""What a trace shows to be worth changing."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, RuleInput, mean_of
from gpuwhy.analysis.rules import clock_setting, gpu_errors, hw_slowdown, power_limit, power_wall, thermal, throughput
from gpuwhy.analysis.thresholds import LOSS_WORTH_TELLING, LOSS_WORTH_WARNING, MOSTLY
from gpuwhy.analysis.traces.thresholds import STRAGGLER_WAIT_SHARE
from gpuwhy.analysis.traces.traced import activity_of
from gpuwhy.model.words import duration, figure, percent

# The rules on logs that hold for a trace too: they speak of the clock and the board, not of sampling.
_LOG_RULES = (power_wall, power_limit, thermal, hw_slowdown, clock_setting, gpu_errors, throughput)
_ALLOCATING = ("cudaFree", "cudaMalloc")
_GRAPHS = 'torch.compile(mode="reduce-overhead") or CUDA graphs'
# For each cause of gaps: the finding's code, what happened and the advice.
_GAPS = {
    "launch_bound": (
        "launch_bound",
        "The GPU ran kernels faster than the host launched them",
        f"Launch fewer, larger kernels: raise the batch size, or use {_GRAPHS}. "
        "The profiler slows each launch, so the loss is smaller without it.",
    ),
    "host_waiting": (
        "host_waiting",
        "The GPU waited while the host did something else",
        "Take that work out of the step, or overlap it: more DataLoader workers, prefetching, logging less often. "
        "If it is start-up, profile later steps. with_stack=True or record_function names unrecorded code.",
    ),
    "synchronization": (
        "synchronization",
        "The GPU stood empty after the host had waited for it",
        "Take .item(), .cpu(), prints of tensors and synchronize() out of the step; "
        'torch.cuda.set_sync_debug_mode("warn") finds them.',
    ),
    "between_kernels": (
        "kernel_overhead",
        "The GPU took time to start kernels that were queued already",
        "Only fewer kernels help: fuse them with torch.compile, or use a fused optimizer.",
    ),
    "held_back": (
        "held_back",
        "Launched kernels did not start, though the trace shows nothing else on the GPU",
        "Another process may share the GPU (`gpuwhy run` shows that), a stream may wait for another GPU, "
        "or the trace lacks events: it was filtered, or the profiler's buffer filled up.",
    ),
    "unknown": (
        "starved",
        "The GPU had gaps whose cause the trace does not show",
        "The launches are missing. Trace the CPU too (ProfilerActivity.CPU), or pass Nsight Systems' SQLite export.",
    ),
}


def find(run: RuleInput) -> Iterator[Finding]:
    straggler = next(_straggler(run), None)
    for finding in _communication(run):
        yield _less_waiting(finding, straggler.lost_s or 0) if straggler else finding
    if straggler:
        yield straggler
    for rule in (_gaps, _transfers, _underfilled, _bound, *(r.find for r in _LOG_RULES)):
        yield from rule(run)


def _less_waiting(finding: Finding, waiting_s: float) -> Finding:
    """Time in a collective that is spent waiting for a straggler is the straggler's loss."""
    kept = max(1 - waiting_s / finding.lost_s, 0) if finding.lost_s else 0
    return replace(
        finding,
        summary=f"{finding.summary} Waiting for the straggler is {percent(1 - kept)} of that cost.",
        lost_s=finding.lost_s and finding.lost_s * kept,
        lost_j=finding.lost_j and finding.lost_j * kept,
    )


def _gaps(run: RuleInput) -> Iterator[Finding]:
    for cause, (code, what, advice) in _GAPS.items():
        if not (group := Group(tuple(gpu for gpu in run.gpus if _is_worth_telling(gpu, cause)))):
            continue
        lost_s = sum(getattr(activity_of(gpu).gaps_ms, cause) for gpu in group.gpus) / 1e3
        share = lost_s / group.run_s
        summary = f"{what}: {group.time(lost_s)} ({percent(share)} of the span).{_gap_detail(group, cause)}"
        severity = "warning" if share >= LOSS_WORTH_WARNING else "info"
        finding = group.finding(code, severity, summary, advice, lost_s=lost_s, share_of_span=share)  # type: ignore[arg-type]
        budget_j = group.budget_j
        yield replace(finding, lost_j=budget_j.starved * lost_s / group.budget_s.starved if budget_j else None)


def _is_worth_telling(gpu: GpuDiagnosis, cause: str) -> bool:
    """A cause that is large itself, or the largest of gaps that are large together."""
    gaps_ms, least_ms = vars(activity_of(gpu).gaps_ms), LOSS_WORTH_TELLING * gpu.duration_s * 1e3
    return bool(
        gaps_ms[cause] >= least_ms or (sum(gaps_ms.values()) >= least_ms and gaps_ms[cause] == max(gaps_ms.values()))
    )


def _gap_detail(group: Group, cause: str) -> str:
    if cause in ("launch_bound", "between_kernels"):
        median_us = mean_of(activity_of(gpu).median_kernel_us for gpu in group.gpus)
        return f" The median kernel took {duration(median_us / 1e6)}." if median_us else ""
    activities = [found for gpu in group.gpus for found in activity_of(gpu).host_activities]
    if cause != "host_waiting" or not activities:
        return ""
    name = max(activities, key=lambda found: found.total_ms).name
    total_s = sum(found.total_ms for found in activities if found.name == name) / 1e3
    where = f" For {group.time(total_s)} of that, the host was in {name or 'code that the profiler did not record'}."
    return where + " That is typical of CUDA's start-up, or of freeing the allocator's cache." * (name in _ALLOCATING)


def _communication(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("waiting", "waiting")):
        return
    total_s = sum(found.total_ms for gpu in group.gpus if (found := activity_of(gpu).communication)) / 1e3
    overlapped = max(1 - group.budget_s.waiting / total_s, 0)
    yield group.finding(
        "exposed_communication",
        group.severity("waiting"),
        f"Communication that no compute overlaps cost {group.cost('waiting')}. "
        f"Compute hid {percent(overlapped)} of all communication.",
        "Overlap it with compute (smaller DDP buckets, FSDP prefetching, async_op=True), or send less (gradient "
        "accumulation, bf16 gradients). A collective also lasts until the last rank joins it"
        + ("." if len(run.gpus) > 1 else ": pass a folder with every rank's trace to find that rank."),
        wasted="waiting",
        communication_s=total_s,
        overlapped_share=overlapped,
    )


def _transfers(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("transfer", "transfer_bound")):
        return
    copies = [found for gpu in group.gpus for way, found in activity_of(gpu).copies.items() if way != "on_device"]
    total_ms, moved_bytes = sum(found.total_ms for found in copies), sum(found.bytes or 0 for found in copies)
    pageable_share = sum(found.pageable_ms for found in copies) / total_ms
    summary = f"Transfers with no kernel beside them cost {group.cost('transfer')}."
    if moved_bytes:
        summary += f" They moved data at {figure(moved_bytes / total_ms / 1e6)} GB/s."
    advice = "Copy the next batch on another stream with non_blocking=True, and keep tensors on the GPU between steps."
    if pageable_share > MOSTLY:
        advice = f"Most of that time is on pageable memory, so pin it (pin_memory=True). {advice}"
    details = {"bytes": moved_bytes or None, "pageable_share": pageable_share}
    yield group.finding("transfer_bound", group.severity("transfer"), summary, advice, wasted="transfer", **details)


def _underfilled(run: RuleInput) -> Iterator[Finding]:
    if group := run.losing("underfilled", "underfilled"):
        yield group.finding(
            "underfilled",
            group.severity("underfilled"),
            f"Kernels with fewer blocks than the GPU has SMs left SMs empty, worth {group.cost('underfilled')}.",
            "Raise the batch size, or run independent work on several streams.",
            wasted="underfilled",
        )


def _straggler(run: RuleInput) -> Iterator[Finding]:
    slowest, peers = (
        run.where(lambda gpu: activity_of(gpu).slowest),
        run.where(lambda gpu: not activity_of(gpu).slowest),
    )
    waits_ms = [found.peer_wait_ms or 0 for gpu in peers.gpus if (found := activity_of(gpu).communication)]
    if not slowest or sum(waits_ms) / 1e3 < STRAGGLER_WAIT_SHARE * peers.run_s:
        return
    own, wait_s = slowest.gpus[0], sum(waits_ms) / 1e3
    more_s = {
        "computing": activity_of(own).compute_ms / 1e3
        - sum(activity_of(g).compute_ms for g in peers.gpus) / 1e3 / len(peers.gpus),
        "in gaps": own.budget_s.starved - peers.budget_s.starved / len(peers.gpus),
        "on transfers": own.budget_s.transfer - peers.budget_s.transfer / len(peers.gpus),
    }
    where, extra_s = max(more_s.items(), key=lambda item: item[1])
    who = f"GPU {own.label}" if activity_of(own).rank is None else f"Rank {activity_of(own).rank}"
    summary = f"{who} joins collectives last, and the others spend {peers.time(wait_s)} longer in them."
    advice = "Look at its host: its data, its CPU affinity, and work that only this rank does."
    if where == "computing":
        advice = "Balance the work between ranks. If it is equal, record this GPU's clock with `gpuwhy run`."
    if extra_s > 0:
        summary += f" It spends {duration(extra_s)} more {where} than they do."
    lost_s = min(wait_s, peers.budget_s.waiting)  # waiting that compute hides costs nothing
    severity = "warning" if lost_s >= STRAGGLER_WAIT_SHARE * peers.run_s else "info"
    yield slowest.finding("straggler", severity, summary, advice, lost_s=lost_s, peer_wait_s=wait_s)  # type: ignore[arg-type]


def _bound(run: RuleInput) -> Iterator[Finding]:
    advice = {
        "compute_bound": "Use a lower precision (TF32, or autocast to bf16), or do less arithmetic.",
        "bandwidth_bound": "Move fewer bytes: fuse kernels with torch.compile, use a narrower type, or batch more.",
    }
    for code, text in advice.items():
        if group := Group(tuple(gpu for gpu in run.gpus if gpu.bottleneck == code)):
            yield group.finding(code, "info", f"{group.gpus[0].reason}.", text)
