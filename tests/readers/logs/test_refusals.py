import gzip
import random

import pytest

import gpuwhy
from gpuwhy.readers import source
from tests.readers.logs.samples import SMI_CSV, WHOLE_RUN

RECORD = "--query-gpu="


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", ["empty", RECORD]),
        (random.Random(0).randbytes(4000), ["binary", RECORD]),
        ("Dear diary\nit was slow today\n", ["no GPU log", RECORD]),
        (SMI_CSV.partition("\n")[0], ["no samples", RECORD]),
        ("\x1b[?1049h\x1b[H\x1b[2JEvery 2.0s: nvidia-smi\x1b[3;1H| NVIDIA-SMI 550.1 |", ["`watch nvidia-smi`", RECORD]),
        ("NVIDIA-SMI has failed because it couldn't communicate with the driver.\n", ["couldn't communicate"]),
        ("#Entity SMACT\nID\nError setting watches. Result: -33: not loaded\n", ["-33: not loaded", "dcgmi dmon -e"]),
        ("name,op,latency_ms\nmm,matmul,2\n", ["gpuwhy predict"]),
        ('{"schemaVersion": 1, "traceEvents": []}', ["gpuwhy diagnose"]),
        (b"PK\x03\x04" + bytes(40), ["save the sheet as CSV"]),
        (b"\x1f\x8b" + bytes(40), ["compressed file is damaged"]),
        (WHOLE_RUN["Parquet"][:-30], ["cut short"]),
        (WHOLE_RUN["Prometheus JSON"][:-30], ["breaks off"]),
        ("time,util\nweek 1,5\nweek 2,6\n", ["'week 1'", "--map"]),
        ("time,util,power\n1,50,61,5\n2,50,62,5\n", ["semicolons"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_message_names_the_file_the_cause_and_the_way_on(refusal, content, expected):
    message = refusal(content)
    assert all(words in message for words in ["log0.txt: ", *expected]), message


def test_missing_files_and_empty_folders(tmp_path):
    for path, cause in ((tmp_path / "none.csv", "no such file"), (tmp_path, "holds no GPU log")):
        with pytest.raises(gpuwhy.GpuwhyError, match=cause):
            gpuwhy.read(path)


def test_limits(refusal):
    assert "line is longer" in refusal(SMI_CSV + "9" * (source.MOST_LINE_BYTES + 1) + "\n")
    assert "columns, and the limit" in refusal("util," * (source.MOST_COLUMNS + 1) + "\n1,2\n")
    assert "nested deeper" in refusal('{"resultType":' + "[" * 100_000)
    assert "nested deeper" in refusal('{"util": 5, "a": ' * 5000 + "1" + "}" * 5000)
    assert "nested deeper" in refusal('<nvidia_smi_log><gpu id="0">' + "<a>" * 5000 + "</a>" * 5000 + "</gpu>")


def test_a_compression_bomb(refusal, monkeypatch):
    monkeypatch.setattr(source, "FREE_EXPANSION_BYTES", 1 << 20)
    assert "decompresses to more" in refusal(gzip.compress(b"util\n" + b"5\n" * 5_000_000))


def test_xml_entities_are_never_resolved(refusal, read, saved):
    secret = saved("<!ENTITY name 'from the DTD'>", "secret.dtd")
    xml = WHOLE_RUN["nvidia-smi XML"].decode().replace("Tesla T4", "&name;")
    assert "entities" in refusal(xml.replace('.dtd">', f'.dtd" [<!ENTITY name SYSTEM "{secret}">]>'))
    assert read(xml.replace("nvsmi_device_v12.dtd", str(secret))).gpus[0].name == "&name;"


def test_control_codes_never_reach_the_terminal(cli, saved):
    codes = "\x1b]0;title\x07"
    shown = cli("diagnose", saved(f"name,util,x{codes}\n" + f"T4{codes},50,1\n" * 40))
    assert shown.returncode == 0
    assert not {"\x1b", "\x07"} & set(shown.stdout + cli.refusal("diagnose", saved(f"what {codes}\n")))


def test_bad_options(cli, saved):
    path = saved(SMI_CSV)
    assert "COLUMN=FIELD" in cli.refusal("convert", path, "--map", "power")
    with pytest.raises(gpuwhy.GpuwhyError, match="--interval"):
        gpuwhy.read(path, interval_s=float("nan"))
