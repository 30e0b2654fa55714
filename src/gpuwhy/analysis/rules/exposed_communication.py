"""Collectives that no compute overlaps."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._peers import waited_for
from gpuwhy.model.words import percent


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("waiting", "waiting")):
        return
    total_s = sum(found.communication.total_ms for found in group.kernels if found.communication) / 1e3
    lost_s = group.budget_s.waiting
    overlapped = max(1 - lost_s / total_s, 0)
    summary = (
        f"Communication that no compute overlaps cost {group.cost('waiting')}. "
        f"Compute hid {percent(overlapped)} of all communication."
    )
    if straggling := waited_for(run):  # its own finding counts that part
        _, peers, wait_s = straggling
        theirs_s = min(wait_s, peers.budget_s.waiting, lost_s)
        summary += f" Waiting for the straggler is {percent(theirs_s / lost_s)} of that cost."
        lost_s -= theirs_s
    yield group.finding(
        "exposed_communication",
        group.severity("waiting"),
        summary,
        "Overlap it with compute (smaller DDP buckets, FSDP prefetching, async_op=True), or send less (gradient "
        "accumulation, bf16 gradients). A collective also lasts until the last rank joins it"
        + ("." if len(run.gpus) > 1 else ": pass a folder with every rank's trace to find that rank."),
        lost_s=lost_s,
        communication_s=total_s,
        overlapped_share=overlapped,
    )


RULE = Rule(("exposed_communication",), find_in_trace=find_in_trace)
