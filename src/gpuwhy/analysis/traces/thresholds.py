"""Every line that a verdict on a trace rests on, with its reason."""

# --- Gaps ---
QUEUED_GAP_NS = 30_000  # a queued kernel starts within a few microseconds unless it waits for something
LONG_GAP_NS = 1_000_000  # dispatching an operator takes 10 to 300 microseconds, even under the profiler
EXPLAINS_GAP_SHARE = 0.5  # of a gap, which a host event must cover to be named as its cause
MOST_NAMED_GAPS = 200  # the longest ones; naming each costs a pass over the host's long events

# --- Scores ---
WINDOW_NS = 1_000_000  # shorter windows would score the gaps between single kernels as burstiness
MOST_WINDOWS = 100_000  # past 100 s the windows widen

# --- Bottlenecks ---
SHORT_KERNEL_NS = 10_000  # such a kernel is mostly ramping up and draining, whatever it does
CLEAR_OF_RIDGE = 1.5  # nearer than this to the roofline's ridge, either limit may hold
RIDGE_RANGE_FLOPS_BYTE = (10.0, 400.0)  # of the catalogue's GPUs, for one that the trace does not name
CONFIDENT_MIN_KERNELS = 10  # fewer are a glimpse

# --- Findings ---
STRAGGLER_WAIT_SHARE = 0.05  # of the span: ranks in step differ by a percent or two
TOP_KERNELS = 10
TOP_HOST_ACTIVITIES = 5

# --- Alignment ---
ZONE_STEP_S = 900  # every time zone is a whole number of quarter hours from UTC
ZONE_RANGE_S = (-12 * 3600, 14 * 3600)
