"""A PCIe or NVLink link near its rate while the SMs wait."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput, longest, phase_means
from gpuwhy.model.words import figure

_LINKS = {
    "pcie_rx_bytes_s": (
        "from the host",
        (
            "Keep data on the GPU between steps, send it in a smaller type (uint8, decoded on the GPU), and overlap "
            "copies with compute (pin_memory=True, non_blocking=True)."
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
