"""A prediction's memory in words, the same in every report."""

from gpuwhy.model.words import memory_size
from gpuwhy.simulator.prediction import Prediction


def against_the_gpu(prediction: Prediction) -> str | None:
    if prediction.usable_memory_mib is None:
        return None
    return f"{'fits' if prediction.fits else 'does not fit'} in the {memory_size(prediction.usable_memory_mib)} usable"


def parts_at_peak(prediction: Prediction) -> list[tuple[str, float]]:
    if (memory := prediction.memory) is None:
        return []
    parts = {
        "weights": memory.weights_mib,
        "gradients": memory.gradients_mib,
        "optimizer state": memory.optimizer_mib,
        "activations": memory.activations_mib,
        "cache": memory.cache_mib,
    }
    return [(name, size_mib) for name, size_mib in parts.items() if size_mib]


def what_would_fit(prediction: Prediction) -> list[str]:
    ways = [f"{way.change} ({memory_size(way.peak_memory_mib)})" for way in prediction.would_fit]
    return ways or (["a GPU with more memory, or the model split over several"] if prediction.fits is False else [])
