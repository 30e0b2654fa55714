"""The GPUs that gpuwhy has specifications for."""

from gpuwhy.model.devices import Catalogue, all_devices


def devices() -> Catalogue:
    """Every known GPU, with its peaks and limits."""
    return Catalogue(all_devices())
