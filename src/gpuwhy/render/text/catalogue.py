"""The device catalogue as a table."""

from gpuwhy.model.devices import Catalogue
from gpuwhy.render.text.layout.page import Page

_COLUMNS = {
    "sms": "SMs",
    "max_sm_clock_mhz": "MHz",
    "fp32_tflops": "FP32",
    "tf32_tflops": "TF32",
    "fp16_tflops": "FP16",
    "fp8_tflops": "FP8",
    "dram_gb_s": "GB/s",
    "memory_gb": "GB",
    "power_limit_w": "W",
}
_NAME_WIDTH = 23


def render(catalogue: Catalogue, width: int) -> Page:
    page = Page(width)
    page.line(("--device".ljust(_NAME_WIDTH) + "".join(f"{title:>5} " for title in _COLUMNS.values()), "bold"))
    for device in catalogue.devices:
        name = (
            device.short_names[0] if device.short_names else device.name.removeprefix("NVIDIA ").removeprefix("Tesla ")
        )
        cells = (_cell(getattr(device, column), column in device.unverified) for column in _COLUMNS)
        page.line(name.ljust(_NAME_WIDTH), *cells)
    page.line()
    page.paragraph(
        "Peaks are dense TFLOPS. The figures come from third-party tables, and those with * are unverified. "
        "--device also takes the driver's full name, which --json gives.",
        style="dim",
    )
    return page


def _cell(value: float | None, is_unverified: bool) -> str:
    text = "-" if value is None else f"{round(value) if value >= 100 else value:g}"
    return f"{text:>5}{'*' if is_unverified else ' '}"
