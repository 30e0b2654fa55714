from dataclasses import replace

import pytest

import gpuwhy
from gpuwhy.model.memory import Memory, Variant
from gpuwhy.readers.kernels.read import as_kernels


@pytest.fixture
def table(tmp_path):
    (tmp_path / "kernels.csv").write_text("op,m,n,k\nmatmul,512,512,512\n")
    return as_kernels(tmp_path / "kernels.csv")


def test_a_kernel_table_says_nothing_of_memory(table):
    found = gpuwhy.predict(table, device="T4").to_dict()
    assert (found["peak_memory_mib"], found["fits"], found["memory"]) == (None, None, None)


@pytest.mark.parametrize(
    ("device", "fits", "is_tight"), [("T4", False, False), ("V100", True, True), ("H100", True, False)]
)
def test_ecc_and_the_context_take_their_part(table, device, fits, is_tight):
    found = gpuwhy.predict(replace(table, memory=Memory(10_000, cache_mib=5_000)), device=device)
    assert (found.peak_memory_mib, found.fits) == (15_000, fits)
    assert ("tight_fit" in [note.code for note in found.notes]) == is_tight


def test_both_reports_say_what_would_fit(table):
    variants = (
        Variant("as_given", "", 32, ((4_000, 32_000), (8_000, 0))),
        Variant("checkpointing", "checkpointing", 32, ((4_000, 3_200),)),
        Variant("lower_precision", "BF16", 32, ((20_000, 100),)),
    )
    found = gpuwhy.predict(replace(table, memory=Memory(4_000, activations_mib=32_000, variants=variants)), device="T4")
    assert [(way.kind, way.batch, way.peak_memory_mib) for way in found.would_fit] == [
        ("smaller_batch", 8, 12_000),
        ("checkpointing", 32, 7_200),
    ]
    for report in (str(found), gpuwhy.to_html(found)):
        words = " ".join(report.split())
        assert "does not fit in memory" in words
        assert "a batch of 8 (11.7 GiB); or checkpointing" in words
