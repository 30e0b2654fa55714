"""Every kind of input is opened, decompressed and decoded in the same way."""

import gzip
import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.calibration.measure.measurements import read_measurements
from gpuwhy.readers import source
from gpuwhy.readers.kernels.read import as_kernels
from gpuwhy.readers.sniff import kind_of
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.read import read_traces
from tests.readers.compressing import COMPRESSIONS, compressed
from tests.readers.logs.samples import WHOLE_RUN
from tests.readers.traces.writing import NSYS_CSV, steady_matmuls, write_nsys_database

MEASUREMENTS = Path(__file__).parents[1] / "calibration" / "fixtures" / "measurements-v1.jsonl.gz"
DAMAGED = r"input: the compressed file is damaged or cut short \(.+\)\. Copy it again"
LONG_LOG = ("time,gpu_util\n" + "".join(f"{n},{n % 101}\n" for n in range(40_000))).encode()


def traced(path):
    return read_traces([path]).gpus[0].events.rows()


# How each kind is read, and the function by which users reach it.
KINDS = {
    "log": (lambda path: gpuwhy.read(path).samples.rows(), gpuwhy.diagnose),
    "Parquet": (lambda path: gpuwhy.read(path).samples.rows(), gpuwhy.diagnose_fleet),
    "PyTorch trace": (traced, gpuwhy.diagnose),
    "nsys database": (traced, gpuwhy.diagnose),
    "nsys CSV": (traced, gpuwhy.diagnose),
    "kernel table": (lambda path: as_kernels(path).table.rows(), lambda path: gpuwhy.predict(path, device="T4")),
    "measurements": (read_measurements, lambda path: gpuwhy.calibrate(path, output=path.with_name("profile.json"))),
}


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    """Some are longer than the start that an input is recognised by, so that their damage shows only later."""
    return {
        "log": LONG_LOG,
        "Parquet": WHOLE_RUN["Parquet"],
        "PyTorch trace": steady_matmuls(400).text().encode(),
        "nsys database": write_nsys_database(tmp_path_factory.mktemp("nsys") / "r.sqlite").read_bytes(),
        "nsys CSV": NSYS_CSV.encode(),
        "kernel table": b"name,latency_ms\n" + b"".join(b"kernel%d,1.5\n" % n for n in range(12_000)),
        "measurements": b"".join(gzip.decompress(MEASUREMENTS.read_bytes()).splitlines(True)[:3]),
    }


@pytest.fixture
def saved(tmp_path):
    def save(content, name="input"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def flipped(content, at):
    damaged = bytearray(content)
    damaged[at] ^= 0x55
    return bytes(damaged)


@pytest.mark.parametrize("kind", KINDS)
def test_any_compression_reads_the_same(contents, saved, kind):
    read, _ = KINDS[kind]
    expected = read(saved(contents[kind]))
    for suffix in COMPRESSIONS:
        assert read(saved(compressed(contents[kind], suffix))) == expected


@pytest.mark.parametrize("kind", ["log", "PyTorch trace", "nsys CSV", "kernel table", "measurements"])
def test_any_encoding_reads_the_same(contents, saved, kind):
    read, _ = KINDS[kind]
    expected = read(saved(contents[kind]))
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        assert read(saved(contents[kind].decode().replace("\n", "\r\n").encode(encoding))) == expected


@pytest.mark.parametrize("suffix", COMPRESSIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_archive_gets_one_message(contents, saved, kind, suffix):
    whole = compressed(contents[kind], suffix)
    damaged = [flipped(whole, len(whole) // 2), flipped(whole, -3), whole[:8]]  # data, checksum, all but the start
    if kind != "log":
        damaged += [whole[: len(whole) // 2], whole[:-1]]
    for content in damaged:
        with pytest.raises(gpuwhy.GpuwhyError, match=DAMAGED):
            KINDS[kind][1](saved(content))


def test_a_bad_checksum_is_no_bug_in_gpuwhy(cli, contents, saved):
    message = cli.refusal("diagnose", saved(flipped(compressed(contents["PyTorch trace"], "zst"), -1)))
    assert "the compressed file is damaged" in message


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_a_log_that_breaks_off_keeps_its_start(saved, suffix):
    half = len(LONG_LOG) // 2
    telemetry = gpuwhy.read(saved(compressed(LONG_LOG[:half], suffix) + compressed(LONG_LOG[half:], suffix)[:300]))
    util_pct = telemetry.samples["gpu_util_pct"].to_list()
    assert 20_000 < len(util_pct) < 39_000
    assert util_pct == [n % 101 for n in range(len(util_pct))]
    assert any("breaks off" in note.message for note in telemetry.notes)


def test_a_short_log_whose_gzip_was_stopped_loses_little(saved):
    short = b"".join(LONG_LOG.splitlines(True)[:31])
    assert gpuwhy.read(saved(gzip.compress(short)[:-8])).samples.height >= 27


def test_a_value_that_the_break_cuts_short_is_not_read(saved):
    rows = "time,gpu_util\n0,1\n1,100\n2,10"
    assert gpuwhy.read(saved(compressed(rows.encode(), "xz")[:-1])).samples["gpu_util_pct"].to_list() == [1, 100]


def test_the_content_decides_and_not_the_name(saved):
    assert Source.open(saved(b"plain", "unpacked.gz")).text() == b"plain"
    assert Source.open(saved(compressed(b"packed", "zst"), "misnamed.gz")).text() == b"packed"


@pytest.mark.parametrize("kind", ["log", "PyTorch trace", "kernel table"])
def test_the_size_limit_holds_for_every_kind(contents, saved, monkeypatch, kind):
    path = saved(compressed(contents[kind] + b"\n" * 3_000_000, "zst"))
    monkeypatch.setattr(source, "MOST_EXPANSION", 5)
    assert KINDS[kind][0](path)
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 1 << 20)
    with pytest.raises(gpuwhy.GpuwhyError, match="input: it decompresses to more than the limit"):
        KINDS[kind][0](path)


@given(st.text("aé°€训😀,\n"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 9))
def test_a_character_may_lie_across_two_chunks(text, encoding, size_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_LOOK_AHEAD_BYTES", 0)
        assert b"".join(Source(text.encode(encoding), "text").text_chunks(size_bytes)).decode() == text


@pytest.mark.parametrize("size_bytes", [1, 2, 3, 100])
def test_a_stray_byte_spoils_no_other_letter(monkeypatch, size_bytes):
    monkeypatch.setattr(source, "_LOOK_AHEAD_BYTES", 0)
    mixed = Source("训练 é ".encode() + "50 °C, Gélu, café".encode("cp1252"), "text")
    assert b"".join(mixed.text_chunks(size_bytes)).decode() == "训练 é 50 °C, Gélu, café"


def test_each_kind_is_told_by_its_content(contents, saved):
    assert {name: kind_of(saved(compressed(content, "gz"))) for name, content in contents.items()} == {
        **dict.fromkeys(("log", "Parquet"), "log"),
        **dict.fromkeys(("PyTorch trace", "nsys database", "nsys CSV"), "trace"),
        "kernel table": "kernel table",
        "measurements": "measurements",
    }
    assert kind_of("model.py:build") == "model"


def test_a_pipe_is_read_once_and_may_be_compressed(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[compressed(WHOLE_RUN["CSV"], "xz")], daemon=True).start()
    assert [gpu.samples for gpu in gpuwhy.diagnose(pipe).gpus] == [4, 4]
