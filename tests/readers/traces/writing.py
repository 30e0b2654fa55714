"""Writes invented traces in the profilers' formats. Times are in microseconds."""

import gzip
import json
import sqlite3
from contextlib import closing, contextmanager, nullcontext

START_UNIX_S = 1_760_000_000  # 2025-10-09 08:53:20 UTC
BASE_NS = 1_759_000_000 * 10**9
T4 = {"id": 0, "name": "Tesla T4", "totalGlobalMem": 15_655_829_504, "numSms": 40}
GEMM = "volta_sgemm_128x64_nn"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class Program:
    def __init__(self, device=0, properties=T4, rank=None):
        self.events, self.device = [], device
        self.header = {"schemaVersion": 1, "deviceProperties": [{**properties, "id": device}] if properties else []}
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank}

    def host(self, name, start, length, category="cpu_op", thread=5, **args):
        return self._add(category, name, 900, thread, start, length, args)

    def operator(self, name, start, length, dims, types=None, values=None):
        args = {"Input Dims": dims, "Input type": types or ["float" if shape else "Scalar" for shape in dims]}
        return self.host(name, start, length, **args, **({"Concrete Inputs": values} if values else {}))

    def kernel(self, name, start, length, *, launched=None, stream=7, category="kernel", **args):
        """Its launch takes 4 µs, by default just before it starts. `launched=False` leaves that out."""
        correlation = len(self.events) + 1
        if launched is not False:
            at = start - 5 if launched is None else launched
            self.host("cudaLaunchKernel", at, 4, "cuda_runtime", correlation=correlation)
        grid = {"grid": [400, 1, 1]} if category == "kernel" else {}
        args = {"device": self.device, "stream": stream, "correlation": correlation, **grid, **args}
        return self._add(category, name, self.device, stream, start, length, args)

    def matmul(self, start, length, size=2048, **options):
        at = options.setdefault("launched", start - 5)
        self.operator("aten::mm", at - 1, 6, [[size, size], [size, size]])
        return self.kernel(GEMM, start, length, **options)

    def copy(self, start, length, size_bytes, way="HtoD (Pageable -> Device)", **options):
        return self.kernel(f"Memcpy {way}", start, length, category="gpu_memcpy", bytes=size_bytes, **options)

    def _add(self, category, name, pid, tid, start, length, args):
        ts = START_UNIX_S * 10**6 - BASE_NS // 1000 + start
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": length}
        self.events.append({**event, "args": args})
        return self

    def text(self, **options):
        return json.dumps({**self.header, "traceEvents": self.events, "baseTimeNanoseconds": BASE_NS}, **options)

    def write(self, path):
        content = self.text().encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path


def steady_matmuls(count=20, length=5000, **options):
    """Back to back, each launched well before it runs."""
    program = Program(**options)
    for index in range(count):
        program.matmul(1000 + index * length, length, launched=10 + index * 10)
    return program


def write_nsys_database(path, *, with_kernels=True):
    """Two processes with a GPU each, whose correlation ids collide. Times are in nanoseconds."""
    first, second = (1 << 48) | (100 << 24), (1 << 48) | (200 << 24)
    tables = {
        "StringIds(id, value)": [(1, GEMM), (2, "cudaLaunchKernel_v7000"), (3, "cudaStreamSynchronize_v3020")],
        "CUPTI_ACTIVITY_KIND_MEMCPY(start, end, deviceId, streamId, correlationId, globalPid, bytes, copyKind)": [
            (400_000, 500_000, 0, 7, 9, first, 2_000_000, 1)
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (290_000, 295_000, first + 1, 2, 2),
            (150_000, 205_000, first + 1, 5, 3),
            (10_000, 15_000, second + 1, 2, 2),
        ],
        "NVTX_EVENTS(start, end, globalTid, text)": [(280_000, 299_000, first + 1, "aten::mm, seq = 3, op_id = 8")],
        "TARGET_INFO_GPU(id, cuDevice, name, uuid, smCount)": [
            (3, 0, "Tesla T4", "aa-11", 40),
            (2, 1, "NVIDIA L4", "bb-22", 58),
        ],
        "TARGET_INFO_SESSION_START_TIME(utcEpochNs)": [(START_UNIX_S * 10**9,)],
    }
    if with_kernels:
        tables["CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, streamId, correlationId, globalPid, shortName)"] = [
            (100_000, 200_000, 0, 7, 1, first, 1),
            (300_000, 400_000, 0, 7, 2, first, 1),
            (100_000, 200_000, 1, 7, 1, second, 1),
            (202_000, 300_000, 1, 7, 2, second, 1),
        ]
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, rows in tables.items():
            connection.execute(f"CREATE TABLE {table}")
            connection.executemany(f"INSERT INTO {table.split('(')[0]} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path


NSYS_CSV = """\
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,Bytes (MB),SrcMemKd,DstMemKd,Device,Ctx,Strm,Name
1000000,2000000,1,,,,8.389,Pageable,Device,Tesla T4 (0),1,7,[CUDA memcpy Host-to-Device]
3000000,1000000,2,,,,0.004,Device,,Tesla T4 (0),1,7,[CUDA memset]
5000000,3000000,3,80,2,1,,,,Tesla T4 (0),1,7,"scale(float *, int)"
7000000,4000000,4,80,2,1,,,,Tesla T4 (0),1,9,"shift(float *, int)"
"""


class Job:
    """Plays a host that launches work on an invented GPU, and writes the trace that a profiler would."""

    def __init__(self, *, shapes=True, depth=1024):
        self.program, self.now, self.shapes, self.depth = Program(), 100, shapes, depth
        self.stream_ends, self.ends, self.thread, self.steps = {}, [], 5, 0

    def launch(self, length, host=20, name=GEMM, operator="aten::mm", stream=7, after=None, dims=None, **options):
        """`host` is the time in the operator, of which the last 5 µs are the call."""
        began, called = self.now, self.now + host - 5
        if after is not None:
            self.program.host("cudaStreamWaitEvent", called - 2, 1, "cuda_runtime", self.thread)
        self.now = max(called + 5, self.ends[-self.depth] if len(self.ends) >= self.depth else 0)
        start = max(self.now + 3, self.stream_ends.get(stream, 0) + 1, self.stream_ends.get(after, 0) + 1)
        self.stream_ends[stream] = start + length
        self.ends.append(start + length)
        if operator:
            shapes = {"Input Dims": dims or [[8]], "Input type": ["float"] * len(dims or [1])} if self.shapes else {}
            self.program.host(operator, began, self.now - began, thread=self.thread, **shapes)
        correlation = len(self.program.events) + 2
        call = ("cudaLaunchKernel", called, self.now - called, "cuda_runtime", self.thread)
        self.program.host(*call, correlation=correlation).kernel(
            name, start, length, launched=False, stream=stream, **options
        )
        return self

    def work(self, length, name=None, category="user_annotation"):
        if name:
            self.program.host(name, self.now, length, category, self.thread)
        self.now += length
        return self

    def wait(self, name="cudaStreamSynchronize", stream=7):
        ended = max(self.stream_ends.values()) if "Device" in name else self.stream_ends.get(stream, 0)
        return self.work(max(ended - self.now, 0) + 2, name, "cuda_runtime")

    @contextmanager
    def within(self, name, category="user_annotation"):
        began, thread = self.now, self.thread
        yield
        self.program.host(name, began, self.now - began, category, thread)

    def run(self, step, count=3, *, marked=True):
        """As the profiler's recipe has it: the last step waits for the GPU."""
        for index in range(count):
            self.steps += 1
            with self.within(f"ProfilerStep#{self.steps}") if marked else nullcontext():
                step(self)
                if index == count - 1:
                    self.wait("cudaDeviceSynchronize")
        return self

    def write(self, path):
        return self.program.write(path)
