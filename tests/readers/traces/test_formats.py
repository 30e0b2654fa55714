import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.readers import source
from gpuwhy.readers.sniff import trace_files
from gpuwhy.readers.traces import chrome_json
from gpuwhy.readers.traces.read import read_traces
from tests.readers.traces.writing import ADD, GEMM, NSYS_CSV, START_UNIX_S, Program, steady_matmuls, write_nsys_database


def kernels_in(path):
    return gpuwhy.diagnose(path).gpus[0].kernels


def overlapping():
    program = Program().kernel(GEMM, 100, 300).kernel(ADD, 300, 200, stream=9).copy(900, 200, 4096)
    return program.kernel("step", 100, 1000, category="gpu_user_annotation").kernel(
        "Sync", 0, 5000, category="cuda_sync"
    )


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz", "no-extension"])
def test_busy_time_is_the_union_of_work(cli, tmp_path, name):
    kernels = cli.json("diagnose", overlapping().write(tmp_path / name))["gpus"][0]["kernels"]
    assert (kernels["count"], kernels["span_ms"], kernels["busy_pct"]) == (2, 1.0, 60.0)


def test_old_categories_and_text_ids(tmp_path):
    program = overlapping()
    old = {"kernel": "Kernel", "gpu_memcpy": "Memcpy", "cuda_runtime": "Runtime", "cpu_op": "Operator"}
    program.host("aten::mm", 90, 20)
    for event in program.events:
        event["cat"] = old.get(event["cat"], event["cat"])
        event["tid"] = f"stream {event['args'].pop('stream')}" if "stream" in event["args"] else event["tid"]
        event["tid"] = str(event["tid"]) if event["cat"] == "Runtime" else event["tid"]
    kernels = kernels_in(program.write(tmp_path / "old.json"))
    assert (kernels.busy_pct, kernels.streams, kernels.top[0].operator) == (60.0, 2, "aten::mm")


def test_rocm_names(tmp_path):
    program = Program(properties={"name": "AMD Instinct MI250X", "numSms": 110})
    program.kernel("Cijk_Ailk_Bljk_HHS_BH_MT128x128x32", 100, 100).kernel("rccl_main_kernel(ncclDevComm*)", 300, 50)
    program.host("hipStreamSynchronize", 120, 85, "cuda_runtime")
    kernels = kernels_in(program.write(tmp_path / "rocm.json"))
    assert (kernels.top[0].op, kernels.communication.count) == ("matmul", 1)
    assert kernels.gaps_ms.synchronization == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "t.json").write_text(overlapping().text(indent=2), encoding=encoding)
    assert kernels_in(tmp_path / "t.json").busy_pct == 60.0


def test_a_bare_list_of_events(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(overlapping().events))
    assert kernels_in(tmp_path / "t.json").busy_pct == 60.0


@given(block_bytes=st.integers(200, 3000), sort_keys=st.booleans(), indent=st.sampled_from([None, 1]))
def test_any_block_size_reads_the_same(tmp_path_factory, block_bytes, sort_keys, indent):
    path = tmp_path_factory.getbasetemp() / "blocks.json"
    path.write_text(steady_matmuls(8).kernel('odd "},{"ph": name', 50_000, 10).text(sort_keys=sort_keys, indent=indent))
    whole = read_traces([path]).gpus[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chrome_json, "BLOCK_BYTES", block_bytes)
        patch.setattr(source, "_LOOK_AHEAD_BYTES", 0)
        trace = read_traces([path])
    assert not trace.notes
    assert trace.gpus[0].events["name", "flops"].equals(whole.events["name", "flops"])
    assert trace.gpus[0].start_unix_ns + trace.gpus[0].first_ns == START_UNIX_S * 10**9 + 1_000_000


@pytest.mark.parametrize("block_bytes", [400, 1 << 20])
def test_kinetos_invalid_json_is_mended(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(chrome_json, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(source, "_LOOK_AHEAD_BYTES", 0)
    program = steady_matmuls(4).kernel("QUOTED", 30_000, 9000).copy(50_000, 10, 1, rate="RATE")
    for at in range(5):  # so that the faults lie before the last batch
        program.host("aten::view", 60_000 + at, 1)
    text = program.text()
    (tmp_path / "t.json").write_text(text.replace("QUOTED", 'say "hi" \\d').replace('"RATE"', "inf"))
    kernels = kernels_in(tmp_path / "t.json")
    assert (kernels.count, kernels.top[1].name, kernels.copies.host_to_device.count) == (5, 'say "hi" \\d', 1)


def test_a_kernel_on_a_gpu_that_cannot_be_is_left_out(tmp_path):
    trace = read_traces([steady_matmuls(4).kernel(ADD, 0, 5, device=10**25).write(tmp_path / "t.json")])
    assert ([len(gpu.events) for gpu in trace.gpus], [note.code for note in trace.notes]) == ([4], ["skipped_events"])


def test_events_without_a_time_are_left_out_and_noted(tmp_path):
    program = steady_matmuls(4).kernel(ADD, 0, -5).kernel(ADD, 0, 5)
    program.events[-1]["ts"] = 0
    diagnosis = gpuwhy.diagnose(program.write(tmp_path / "t.json"))
    assert diagnosis.gpus[0].kernels.span_ms == 20
    assert "2 events" in next(note.message for note in diagnosis.notes if note.code == "skipped_events")


@pytest.mark.parametrize("kept", [0.05, 0.5, 0.999])
def test_a_truncated_trace_is_refused(tmp_path, kept):
    content = steady_matmuls(300).text().encode()
    (tmp_path / "cut").write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(gpuwhy.GpuwhyError, match=r"cut: the trace is truncated.*Profile again"):
        gpuwhy.diagnose(tmp_path / "cut")


def test_a_real_cpu_profile_is_refused(cli, tmp_path):
    torch = pytest.importorskip("torch", reason="needs PyTorch to write a profile")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        torch.ones(4, 4) @ torch.ones(4, 4)
    profiler.export_chrome_trace(str(tmp_path / "cpu.json"))
    for command in (["diagnose"], ["predict", "--device", "T4"]):
        message = cli.refusal(*command, tmp_path / "cpu.json")
        assert "no GPU kernels" in message
        assert "ProfilerActivity.CUDA" in message


def test_nsys_database(tmp_path):
    path = write_nsys_database(tmp_path / "a b?#.sqlite")
    before = path.read_bytes()
    first, second = gpuwhy.diagnose(path).gpus
    assert (first.name, first.uuid, second.name) == ("Tesla T4", "aa-11", "NVIDIA L4")
    assert (first.kernels.count, first.kernels.busy_pct, first.kernels.copies.host_to_device.bytes) == (2, 75, 2e6)
    assert first.kernels.gaps_ms.synchronization == pytest.approx(0.1, abs=0.01)
    assert second.kernels.gaps_ms.between_kernels == 0.002
    assert {kernel.operator for kernel in first.kernels.top} == {"aten::mm", None}
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_bad_nsys_databases(tmp_path):
    with pytest.raises(gpuwhy.GpuwhyError, match=r"no GPU kernels.*nsys profile"):
        gpuwhy.diagnose(write_nsys_database(tmp_path / "empty.sqlite", with_kernels=False))
    (tmp_path / "cut.sqlite").write_bytes(write_nsys_database(tmp_path / "whole.sqlite").read_bytes()[:9000])
    with pytest.raises(gpuwhy.GpuwhyError, match="truncated"):
        gpuwhy.diagnose(tmp_path / "cut.sqlite")
    (tmp_path / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    with pytest.raises(gpuwhy.GpuwhyError, match="nsys export"):
        gpuwhy.diagnose(tmp_path / "run.nsys-rep")


@pytest.mark.parametrize(
    "text",
    [
        NSYS_CSV,
        "Processing [r.sqlite] with [cuda_gpu_trace.py]...\n\n" + NSYS_CSV.replace("\n", "\r\n"),
        NSYS_CSV.replace("(ns)", "(us)").replace("000,", ","),
        NSYS_CSV.replace(",", ";").replace("8.389", "8,389").replace("000000;", ".000.000;"),
    ],
)
def test_nsys_csv(tmp_path, text):
    (tmp_path / "r.csv").write_text(text, newline="")
    gpu = gpuwhy.diagnose(tmp_path / "r.csv").gpus[0]
    assert (gpu.name, gpu.kernels.count, gpu.kernels.span_ms, gpu.kernels.busy_pct) == ("Tesla T4", 2, 10, 90)
    assert gpu.kernels.copies.host_to_device.bytes == pytest.approx(8.389e6)
    assert gpu.kernels.gaps_ms.unknown == 1


@pytest.mark.parametrize("lost", [5, 30])
def test_a_truncated_csv_is_refused(tmp_path, lost):
    (tmp_path / "r.csv").write_text(NSYS_CSV[:-lost])
    with pytest.raises(gpuwhy.GpuwhyError, match="truncated"):
        gpuwhy.diagnose(tmp_path / "r.csv")


def test_logs_and_pipes_are_not_traces(tmp_path):
    (tmp_path / "log.json").write_text('{"status": "success", "data": {"result": []}}')
    os.mkfifo(tmp_path / "pipe")
    assert not any(
        map(trace_files, [tmp_path / "log.json", tmp_path / "pipe", tmp_path / "absent", tmp_path, Path("-")])
    )


def test_telling_a_trace_imports_nothing_heavy(tmp_path):
    code = (
        "import pathlib, sys; from gpuwhy.readers.sniff import trace_files; "
        "print(len(trace_files(pathlib.Path())), {'polars', 'numpy', 'msgspec', 'torch', 'xopen'} & set(sys.modules))"
    )
    overlapping().write(tmp_path / "t.json")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "1 set()\n"


@pytest.mark.parametrize(
    ("name", "count", "span_ms", "busy_pct"),
    [("a100-training.json.gz", 8568, 464.594, 83.64), ("nsys-2gpu.sqlite", 1993, 299.849, 91.32)],
)
def test_real_traces(shared_data, name, count, span_ms, busy_pct):
    kernels = kernels_in(shared_data / "traces" / name)
    assert (kernels.count, kernels.span_ms, kernels.busy_pct) == pytest.approx((count, span_ms, busy_pct), abs=0.01)
