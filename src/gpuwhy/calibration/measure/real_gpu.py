"""A real card: PyTorch runs the kernels and NVML reads the clock. Nothing here changes a setting of the GPU."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

from gpuwhy.calibration.measure.bench import Block, Card, Kernel, Observation
from gpuwhy.calibration.measure.torch_kernels import Launch, launcher
from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.recorder.sources.nvml import queries
from gpuwhy.recorder.sources.nvml.devices import Device, open_devices
from gpuwhy.recorder.sources.nvml.source import driver_version
from gpuwhy.recorder.sources.nvml.supported import Gauges, GpuLostError

GRAPH_RUNS = 64  # one launch of this many outlasts the host's next, however small the kernel
_SLOW_READINGS_MS = 10.0  # power and the reasons, which would otherwise delay the clock's readings
_BUSY_PCT = 30  # a desktop on the same card stays under this
_BUSY_CHECKS, _BUSY_WAIT_S = 5, 0.4  # the driver's figure can be a second old
_WITHOUT_A_GPU = "`gpuwhy calibrate --simulate windowed` needs no GPU."
_CLOCK, _POWER, _EVENTS = ("sm_clock_mhz",), ("power_w",), ("clock_events",)
_ACTIVITY = ("gpu_util_pct", "mem_util_pct")


@contextmanager
def open_gpu(choice: int | str | None) -> Iterator["RealGpu"]:
    """The card that PyTorch numbers `choice`, or whose UUID starts so."""
    torch = import_extra("torch", extra="torch", needed_for="Calibrating a GPU")
    if not torch.cuda.is_available():
        cause = "sees no NVIDIA GPU" if torch.version.cuda else "is built without CUDA"
        raise GpuwhyError(
            f"PyTorch {torch.__version__} {cause}. Run this where `nvidia-smi` lists one, with a CUDA build of "
            f"PyTorch. {_WITHOUT_A_GPU}"
        )
    index = _cuda_index(torch, choice)
    matmul = torch.backends.cuda.matmul
    # Once the newer setting is in use, reading the older one raises.
    allowed_tf32 = matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    with open_devices() as (devices, _):
        try:
            device = _same_card(torch, index, devices)
            _check_free(device)
            with torch.cuda.device(index):
                yield RealGpu(torch, index, device)
        except GpuLostError as error:
            raise GpuwhyError("The GPU was lost. Look for an Xid message in dmesg.") from error
        except RuntimeError as error:  # how PyTorch reports every CUDA failure
            cause = str(error).partition("\n")[0]
            raise GpuwhyError(f"PyTorch failed on GPU {index}: {cause} Check that nothing else uses it.") from error
        finally:
            matmul.allow_tf32 = allowed_tf32


def _uuid(torch: Any, index: int) -> str | None:
    uuid = getattr(torch.cuda.get_device_properties(index), "uuid", None)
    return None if uuid is None else _bare(str(uuid))


def _bare(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def _cuda_index(torch: Any, choice: int | str | None) -> int:
    indexes, text = range(torch.cuda.device_count()), str(0 if choice is None else choice).removeprefix("cuda:")
    matches = [index for index in indexes if str(index) == text]
    if not text.isdecimal():
        matches = [index for index in indexes if (_uuid(torch, index) or "").startswith(_bare(text))]
    if len(matches) != 1:
        known = "; ".join(f"{index} is {torch.cuda.get_device_properties(index).name}" for index in indexes)
        raise GpuwhyError(f"{choice!r} names no single GPU. Give a UUID, or PyTorch's index: {known}.")
    return matches[0]


def _same_card(torch: Any, index: int, devices: Sequence[Device]) -> Device:
    """CUDA and NVML number the cards differently, so only the UUID joins them."""
    uuid = _uuid(torch, index)
    for device in devices:
        uuids = [device.uuid or "", *(one for instance in device.instances for one in instance.uuids)]
        if uuid in [_bare(one) for one in uuids] or (uuid is None and len(devices) == 1):
            if device.instances:
                raise GpuwhyError(
                    f"{device.name} is split by MIG, and its instances share one clock. Calibrate a whole card."
                )
            return device
    raise GpuwhyError(
        f"The driver does not show which card PyTorch's GPU {index} is. Set CUDA_VISIBLE_DEVICES to one UUID from "
        "`nvidia-smi -L`."
    )


def _check_free(device: Device) -> None:
    activity = Gauges(device.handle, {_ACTIVITY: queries.POLL[_ACTIVITY]})
    for _ in range(_BUSY_CHECKS):
        if (busy_pct := activity.read().get("gpu_util_pct", 0)) < _BUSY_PCT:
            return
        time.sleep(_BUSY_WAIT_S)
    raise GpuwhyError(
        f"GPU {device.index} ({device.name}) is {busy_pct:.0f}% busy. Other work would spoil the measurements, and "
        "they would slow it. Wait until it is idle, or pick another with `--gpu`."
    )


class RealGpu:
    def __init__(self, torch: Any, index: int, device: Device) -> None:
        self._torch, self._cuda, self._where = torch, torch.cuda, torch.device("cuda", index)
        self._clock = Gauges(device.handle, {_CLOCK: queries.POLL[_CLOCK]})
        self._slow = Gauges(device.handle, {fields: queries.POLL[fields] for fields in (_POWER, _EVENTS)})
        self._heat = Gauges(device.handle, {("temp_c",): queries.STATUS["temp_c",]})
        if not self._clock.read().get("sm_clock_mhz"):
            raise GpuwhyError(
                f"The driver gives no clock for {device.name}, as on many virtual GPUs. Calibrate on the host."
            )
        self._stream = self._cuda.Stream()  # the default stream cannot be captured in a graph
        self._side_stream = self._cuda.Stream()
        self._launches: dict[Kernel, Launch] = {}
        self._graphs: dict[Kernel, Any] = {}
        properties, limits = self._cuda.get_device_properties(index), Gauges(device.handle, queries.LIMITS).read()
        capability = (properties.major, properties.minor)
        lacks_instant_power = Gauges(device.handle, {_POWER: queries.POLL[_POWER][:1]}).unsupported
        self.card = Card(
            name=device.name or properties.name,
            sms=properties.multi_processor_count,
            capability=capability,
            l2_mb=properties.L2_cache_size / queries.MIB,
            free_mb=max(self._cuda.mem_get_info(index)[0] // queries.MIB, 1),
            max_clock_mhz=limits.get("max_sm_clock_mhz") or None,
            power_limit_w=limits.get("power_limit_w") or None,
            default_power_limit_w=limits.get("default_power_limit_w") or None,
            power_is_averaged=bool(lacks_instant_power) and capability > (8, 0),
            spins=hasattr(self._cuda, "_sleep"),
            uuid=device.uuid,
            driver=driver_version(),
            torch=str(torch.__version__),
        )

    def run(self, blocks: Sequence[Block], poll_ms: float, beside_cycles: int = 0) -> Observation:
        """The host never waits for the GPU until all is launched, so the GPU never waits for it."""
        with self._cuda.stream(self._stream):
            self._prepare(blocks)
            start, *ends = (self._cuda.Event(enable_timing=True) for _ in range(len(blocks) + 1))
            queued_s: list[float] = []
            spin = None
            with _Poller(self._clock, self._slow, poll_ms) as poller:
                start.record()
                start.synchronize()  # ties the GPU's time to the host's
                start_s = time.perf_counter()
                for block, end in zip(blocks, ends, strict=True):
                    self._launch(block)
                    end.record()
                    queued_s.append(time.perf_counter())
                    if beside_cycles and end is ends[0]:
                        spin = self._spin_beside(end, beside_cycles)
                ends[-1].synchronize()
        true_mhz = None
        if spin:
            spin[1].synchronize()
            true_mhz = round(beside_cycles / spin[0].elapsed_time(spin[1]) / 1e3, 1)
        reasons = [int(poll["clock_events"]) for _, poll in poller.polls if "clock_events" in poll]
        return Observation(
            ended_ms=[round(start.elapsed_time(end), 4) for end in ends],
            queued_ms=[round((at_s - start_s) * 1e3, 3) for at_s in queued_s],
            polled_ms=[round((at_s - start_s) * 1e3, 2) for at_s, _ in poller.polls],
            clock_mhz=[poll["sm_clock_mhz"] for _, poll in poller.polls],
            power_w=[round(poll.get("power_w", 0), 1) or None for _, poll in poller.polls],
            clock_events=reduce(or_, reasons) if reasons else None,
            temp_c=self._heat.read().get("temp_c"),
            true_clock_mhz=true_mhz,
        )

    def _spin_beside(self, after: Any, cycles: int) -> tuple[Any, Any]:
        """Events around a spin on a stream of its own."""
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        with self._cuda.stream(self._side_stream):
            self._cuda._sleep(1)  # loads the kernel, which would otherwise count as spinning
            self._side_stream.wait_event(after)
            start.record()
            self._cuda._sleep(cycles)
            end.record()
        return start, end

    def _prepare(self, blocks: Sequence[Block]) -> None:
        """Operands for these kernels only, and a graph for each that runs often."""
        wanted = dict.fromkeys(block.kernel for block in blocks)
        if unwanted := self._launches.keys() - wanted:
            for kernel in unwanted:
                self._graphs.pop(kernel, None)
                del self._launches[kernel]
            self._cuda.empty_cache()
        for kernel in wanted:
            self._allow_tf32(kernel)
            if kernel not in self._launches:
                self._launches[kernel] = launcher(self._torch, kernel, self._where)
                self._launches[kernel]()  # cuBLAS loads its code and workspace, which it may not do in a capture
            if kernel not in self._graphs and any(b.kernel == kernel and b.runs >= GRAPH_RUNS for b in blocks):
                graph = self._cuda.CUDAGraph()
                with self._cuda.graph(graph, stream=self._stream):
                    for _ in range(GRAPH_RUNS):
                        self._launches[kernel]()
                self._graphs[kernel] = graph
        self._stream.synchronize()

    def _launch(self, block: Block) -> None:
        """Graphs first, so that the single runs are launched behind them."""
        self._allow_tf32(block.kernel)
        replays, singles = divmod(block.runs, GRAPH_RUNS)
        for _ in range(replays):
            self._graphs[block.kernel].replay()
        launch = self._launches[block.kernel]
        for _ in range(singles):
            launch()

    def _allow_tf32(self, kernel: Kernel) -> None:
        self._torch.backends.cuda.matmul.allow_tf32 = kernel.dtype == "tf32"


class _Poller(threading.Thread):
    """Reads the clock while the block runs. Both it and PyTorch's launches let go of the interpreter's lock."""

    def __init__(self, clock: Gauges, slow: Gauges, poll_ms: float) -> None:
        super().__init__(name="gpuwhy-calibrate", daemon=True)
        self._clock, self._slow, self._poll_s = clock, slow, poll_ms / 1e3
        self._finished = False
        self._failure: Exception | None = None
        self.polls: list[tuple[float, dict[str, float]]] = []

    def __enter__(self) -> "_Poller":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished = True
        self.join()
        if self._failure:
            raise self._failure

    def run(self) -> None:
        slow_due_s = 0.0
        try:
            while not self._finished:
                asked_s = time.perf_counter()
                poll = self._clock.read()
                at_s = (asked_s + time.perf_counter()) / 2
                if at_s >= slow_due_s:
                    poll |= self._slow.read()
                    slow_due_s = at_s + _SLOW_READINGS_MS / 1e3
                if poll.get("sm_clock_mhz"):
                    self.polls.append((at_s, poll))
                time.sleep(max(asked_s + self._poll_s - time.perf_counter(), 0))
        except Exception as error:
            self._failure = error
