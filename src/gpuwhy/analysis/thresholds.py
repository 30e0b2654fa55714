"""Every line that a verdict rests on, with its reason."""

# --- Coverage ---
GAP_MEDIANS = 5.0  # a longer interval is an outage of the logger, not a slow poll
BASIS_MIN_COVERAGE = 0.5  # an activity field with under half the readings of another is not scored

# --- Activity ---
IDLE_PCT = 5.0  # desktops and monitoring agents keep an unused GPU at a few percent
ACTIVITY_HIGH_PCT = 70.0  # below this, gaps cost more than most kernel tuning gains
SM_ACTIVE_HIGH_PCT = 50.0  # the same line where only SM activity is logged: NVIDIA calls less ineffective
STALL_PCT = 10.0  # "near zero" for a reading whose window overlaps the end of a burst
BURST_PCT = 50.0  # a 100 ms burst reads 60 at most in the driver's shortest window, 1/6 s
BURSTY_MIN_STALLS = 3  # fewer are events, not a pattern
BURSTY_MIN_STALL_SHARE = 0.10  # rarer stalls are checkpoints and epoch ends
STALLS_OUTRANK_DRAM_SHARE = 0.30  # past this, feeding the GPU gains more than saving memory traffic

# --- Bottlenecks ---
MEM_UTIL_HIGH_PCT = 75.0  # STREAM and token generation read 85 or more
MEM_UTIL_LOW_PCT = 55.0  # DRAM activity is about 0.78 of memory utilization, so from here it is surely high
UNIT_HIGH_PCT = 40.0  # a pipe or DRAM: training shows 59 against 37, LLM serving 2 against 67
DRAM_SATURATED_PCT = 60.0  # of a practical top of 80 to 90; below it, slow matmuls can be as much of the step
FEW_GAPS_PCT = 85.0  # of activity: with less, the gaps may matter as much as the kernels
UNIT_CLEAR_LEAD_PCT = 10.0  # a smaller lead of one unit over the other means a mix of both kinds of kernel
UNIT_QUIET_PCT = 2.0  # an FP32 matmul whose pipe is not logged still shows DRAM at 6
UNDERFILLED_RATIO = 0.3  # SM active over activity: real work shows 0.66 or more, a tiny kernel 0.01
SPIN_ACTIVITY_PCT = 90.0  # a spinning kernel leaves no gaps
SPIN_POWER_PCT = 30.0  # of the limit: ranks blocked in a collective draw about 21%
SMALL_CARD_SPIN_W = 45.0  # a T4 draws about 30 W for a context alone, which is already over that share of its limit
RARE_REST_POWER_W = 200.0  # where no limit is known: only the largest cards draw more at rest
WORK_POWER_PCT = 60.0  # of the limit: more than a spin draws, even on a 70 W card
MEMORY_POWER_RATIO = 0.5  # points of the limit for each point of memory utilization: a vector add is 56 over idle
COMPUTE_POWER_PCT = 60.0  # of the limit, beyond memory's: on an H100 arithmetic shows 74 or more, other work 57 or less
POWER_FOLLOWS_CLOCK_FROM = 0.5  # of the boost clock: down to here a matmul's draw falls in proportion
ONE_SM_PCT = 0.4  # of SM activity: less than one SM held throughout, on the largest GPU
FEW_SMS_PCT = 5.0  # a collective takes more; one block takes 0.8 on an H100 and 2.5 on a T4
PIPE_STIRS_PCT = 0.1  # a spin reads 0.000
SPIN_MIN_SAMPLES = 3  # fields are read over different windows, so a start can look like a spin for a moment
SPIN_MIN_S = 1.0  # the longest of those windows
LINK_HIGH_PCT = 60.0  # of the nominal rate, of which protocol overhead leaves about 80
COPYING_PCT = 5.0  # of PCIe's rate: on an H100 launches alone take 0.4, and copies from pageable memory 13
LINK_SMS_LOW_PCT = 30.0  # with more SM activity the copies overlap with compute
CONFIDENT_MIN_SAMPLES = 3  # one or two readings are a glimpse
DOMINANT_SHARE = 0.6  # of the active time: with less, the overall bottleneck is only the commonest

# --- Phases ---
PAUSE_MIN_S = 10.0  # shorter pauses are part of the job's rhythm
EDGE_PAUSE_RATIO = 2.0  # of the usual pause: a log can begin a whole pause before a burst, and miss one
PAUSE_MIN_SAMPLES = 5  # and fewer samples may just have missed the work
RHYTHM_MAX_S = 60.0  # pauses that keep returning within this time are stalls, however long each is
RHYTHM_MIN_PAUSES = 5  # enough returns to call them a rhythm
STALL_SPACING_MAX_S = 30.0  # stalls this close belong to one bursty phase
BLIP_MAX_PCT = 25.0  # creating a context or redrawing a screen, in an otherwise idle stretch
BLOCK_MIN_S = 5.0  # changes of bottleneck are sought between blocks, and must last for two
MAX_BLOCKS = 2000  # so that a week's log is not cut into ten-second phases
PHASE_MIN_STEP_PCT = 10.0  # a smaller change is a reading that hovers at a threshold

# --- Limiters ---
LIMITER_MIN_SHARE = 0.10  # of active time: every GPU touches its power cap now and then
AT_LIMIT_PCT = 95.0  # of the power limit: the regulator hunts around it
NEAR_LIMIT_PCT = 85.0  # a capped T4 dips to 61 W of 70 between readings at the limit
CLOCK_DOWN_RATIO = 0.97  # of the top clock: more than the few steps that voltage and heat always take
LIMIT_LOWERED_RATIO = 0.97  # of the default power limit
CATALOGUE_LIMIT_DOUBT_RATIO = 1.1  # a median draw this far over the catalogue's limit means the board has another
CLOCK_LOW_RATIO = 0.9  # of the rated boost clock, which a loaded GPU with headroom reaches
BOOST_OF_TOP_RATIO = 0.85  # where no rated boost is known: GeForce cards list a top clock that they never reach
PINNED_OF_TOP_RATIO = 0.6  # there, too: some of them are rated for no more than this, and hold it steadily
HOT_C = 85.0  # where the log has no threshold: most cards start to slow between 83 and 90
HOT_HBM_C = 84.0  # a V100 holds its memory at 85; taken for a GPU that the log does not name, too
HOT_NEWER_HBM_C = 93.0  # an A100 or H100 holds it at 95
HOT_GDDR_C = 103.0  # GDDR6X works at 95 to 100, and is held at 105 to 110
WARM_C = 80.0  # a card that regulates its heat swings down to here, and GeForce cards aim for 83
HOT_MARGIN_C = 3.0  # this close to a logged slowdown temperature, the driver is already stepping down
PINNED_MIN_SHARE = 0.9  # a regulated clock wanders by steps; a set one does not
PINNED_MIN_SAMPLES = 5  # fewer can be equal by chance

# --- Findings ---
LOSS_WORTH_TELLING = 0.10  # of a GPU's time: healthy jobs lose a few percent to launches and synchronization
LONG_LOSS_S = 3600.0  # of one GPU: in a long log this much is worth telling from a smaller share,
LONG_LOSS_WORTH_TELLING = 0.05  # which is still more than a healthy job's launches cost
LOSS_WORTH_WARNING = 0.20  # a fix would be felt
IDLE_WORTH_WARNING_S = 60.0  # less is start-up, or the logger started early
MOSTLY = 0.5  # of the log: more idle time than this leads the verdict
UNUSED_IDLE_SHARE = 0.98  # creating a context on a GPU is not using it
MEMORY_HELD_MIB = 1024.0  # more than a bare CUDA context: a process keeps data there
RAMP_S = 1.0  # the driver's longest window: readings this near the start or end of work understate it
START_UP_SHARE = 0.25  # of a run: loading and compiling end well within it
CONCENTRATED = 0.75  # of a loss: with this much in one place, that place is its cause
SECOND_BOTTLENECK_SHARE = 0.25  # of the run: enough to be named in the verdict
HANG_MIN_S = 60.0  # no healthy collective lasts this long
STRAGGLER_CLOCK_RATIO = 0.85  # of its peers' clock: equal cards at the power wall differ by up to 10%
STRAGGLER_OVERLAP = 0.5  # of the time that its peers wait
STRAGGLER_ACTIVITY_GAP_PCT = 20.0  # below peers that read full: healthy ranks differ by a few points
ONE_JOB_MEMORY_RATIO = 0.85  # ranks of one job hold about the same memory
ONE_JOB_MIN_PEERS = 3  # with no memory reading, fewer alike GPUs may as well be separate jobs
IRREGULAR_SPREAD = 0.7  # quartile range over median of the time between stalls: a loop has 0, random arrivals 1.6
SMOOTH_STD_PCT = 5.0  # steadier readings below 100 are averages over gaps that sampling cannot see
FINE_INTERVAL_S = 0.25  # about the driver's shortest window: polling faster shows no more
COARSE_INTERVAL_S = 5.0  # readings cover 1 s at most, so most of the run then goes unseen
GOOD_OF_PEAK = 0.8  # the best matmul libraries reach 80 to 95% of the peak at their clock
ABOVE_PEAK = 1.05  # more than rounding and timing error can explain
INTERVAL_MISMATCH_RATIO = 1.5  # between the assumed interval and the one that energy and power imply

# --- Source lines ---
HEALTHY_IDLE_SHARE = 0.05  # of the steady run: healthy jobs on an H100 showed 3% or less
LINE_MIN_SHARE = 0.02  # and none of their lines had more than 1%
MOST_LINES = 10
LINES_FROM_S = 0.25  # of steady samples: some 25 of them
STREAM_UNUSED_SHARE = 0.002  # of the time busy; an H100 job of 1 microsecond kernels showed 0.007
STREAM_DISAGREES_SHARE = 0.1  # of the time: work that the default stream did not show
MISSED_LAUNCHES_SHARE = 0.5  # of the time in launches that seemed idle
NO_GAPS_SHARE = 0.97  # of activity, in every reading around a moment
STALLED_SHARE, WORKING_SHARE = 0.02, 0.9  # the same, where the activity alone decides
LONGEST_ACTIVITY_WINDOW_S = 1.0  # by NVML's manual
STANDS_STILL_SHARE = 0.9  # of a process's time in one stack
EARLY_WORK_SHARE, EARLY_WORK_S = 0.2, 60.0  # start-up ends before the GPU has done either
START_UP_STALL_S = 0.1
ONCE_RATIO = 0.5  # of a place's later time to its early time; a steady one has 4
RANKS_AGREE_RATIO = 0.5  # of the idle time of the rank that has the most at a line
SCATTERED_LINES = 3  # fewer read well as a list
SCATTERED_LINE_SHARE = 0.05  # of a call's idle time: a line with less is not counted among them
STANDS_OUT_SHARE = 2 / 3  # of a call's idle time: such a line is the place to change

# --- Traces: gaps ---
QUEUED_GAP_NS = 30_000  # a queued kernel starts within a few microseconds unless it waits for something
LONG_GAP_NS = 1_000_000  # dispatching an operator takes 10 to 300 microseconds, even under the profiler
EXPLAINS_GAP_SHARE = 0.5  # of a gap, which a host event must cover to be named as its cause
GAP_CAUSE_MIN_SHARE = 0.05  # of a trace: less cannot be what a tenth of the run was lost to
MOST_NAMED_GAPS = 200  # the longest ones; naming each costs a pass over the host's long events

# --- Traces: steps ---
WHOLE_STEP_SHARE = 0.5  # of the usual step's launches: a last step with fewer was cut short
STEPS_ALIKE_SHARE = 0.8  # of their launches, which two steps have in common though one logs or takes other kernels
ALIKE_STEPS_SHARE = 0.75  # of the repeats: the others may be a warm-up or an evaluation
MOST_STEP_COUNTS_TRIED = 8  # the rarest launches mark steps; commoner ones mark layers
MOST_STEP_ANCHORS_TRIED = 2  # of the launches that are equally rare
MOST_STEPS_COMPARED = 100
STEPS_HOLD_TRACE_SHARE = 0.9  # of its launches: then the steps alone are judged, as they run in a long job

# --- Traces: replay ---
USUAL_LAUNCH_NS = 5_000  # a traced call that only queues work takes 3 to 10 microseconds
USUAL_DELAY_NS = 2_000  # from the end of some work to the start of what waited for it, where the trace has no example
CLOCKS_DIFFER_NS = 10_000  # the GPU's times are fitted to the host's, so work may seem to end after a wait for it
HOLDING_COPY_NS = 100_000  # a shorter copy may be over before its call returns though the call did not wait
LAUNCH_QUEUE_DEPTH = 1024  # what an H100 took before a launch blocked
LEAST_FULL_QUEUE = 200  # kernels with many arguments fill it sooner
BLOCKED_CALL_NS = 30_000  # with the queue that deep, a longer call was waiting for room
LOADER_WAIT_NS = 5_000_000  # taking a batch that is ready takes under a millisecond or two
PROFILER_WORTH_TELLING = 0.05  # of a trace: with less taken out, its times are as good as traced

# --- Traces: scores ---
WINDOW_NS = 1_000_000  # shorter windows would score the gaps between single kernels as burstiness
MOST_WINDOWS = 100_000  # past 100 s the windows widen

# --- Traces: bottlenecks ---
SHORT_KERNEL_NS = 10_000  # such a kernel is mostly ramping up and draining, whatever it does
CLEAR_OF_RIDGE = 1.5  # nearer than this to the roofline's ridge, either limit may hold
RIDGE_RANGE_FLOPS_BYTE = (10.0, 400.0)  # of the catalogue's GPUs, for one that the trace does not name
CONFIDENT_MIN_KERNELS = 10  # fewer are a glimpse

# --- Traces: findings ---
STRAGGLER_WAIT_SHARE = 0.05  # of the span: ranks in step differ by a percent or two
TOP_KERNELS = 10
TOP_HOST_ACTIVITIES = 5

# --- Traces: alignment ---
ZONE_STEP_S = 900  # every time zone is a whole number of quarter hours from UTC
ZONE_RANGE_S = (-12 * 3600, 14 * 3600)
