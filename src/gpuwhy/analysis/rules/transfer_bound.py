"""A PCIe or NVLink link near its rate while the SMs wait."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import longest, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity, any_of
from gpuwhy.analysis.thresholds import MOSTLY
from gpuwhy.model.words import figure

_LINKS = {
    "pcie_rx_bytes_s": (
        "from the host",
        (
            "Keep data on the GPU between steps, send it in a smaller type (uint8, decoded on the GPU), and overlap "
            "copies with compute (non_blocking=True, on another stream)."
        ),
    ),
    "pcie_tx_bytes_s": (
        "to the host",
        "Reduce results on the GPU before copying them back, offload less, and overlap copies with compute.",
    ),
    "nvlink_rx_bytes_s": (
        "over NVLink",
        (
            "Exchange less, or less often: accumulate gradients, reduce them in BF16, and overlap collectives with "
            "compute."
        ),
    ),
}
_LINKS["nvlink_tx_bytes_s"] = _LINKS["nvlink_rx_bytes_s"]


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("transfer", "transfer_bound")):
        return
    phases = group.phases("transfer_bound")
    rates = phase_means(phases, *_LINKS)
    hardware = group.gpus[0].hardware

    def load(field: str) -> float:
        link_bytes_s = hardware.pcie_bytes_s if field.startswith("pcie") else hardware.nvlink_bytes_s
        return (rates[field] or 0) / link_bytes_s if link_bytes_s else 0

    busiest = max(rates, key=load)
    direction, advice = _LINKS[busiest]
    yield group.finding(
        "transfer_bound",
        group.severity("transfer"),
        (
            f"Moving {figure((rates[busiest] or 0) / 1e9)} GB/s {direction} took {group.cost('transfer')}: "
            f"{longest(phases).reason}."
        ),
        advice,
        wasted="transfer",
        **rates,
    )


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    if not (group := run.losing("transfer", "transfer_bound")):
        return
    copies = [found for kernels in group.kernels for way, found in kernels.copies.items() if way != "on_device"]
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


_NO_LINKS = "no link traffic is logged. Record DCGM fields 1009 and 1010."
RULE = Rule(("transfer_bound",), find, (activity, any_of(*_LINKS, otherwise=_NO_LINKS)), find_in_trace)
