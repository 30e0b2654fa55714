"""Samples a job's Python stack together with whether its GPU has work.

Until the job has loaded CUDA, only modules that are built into Python are imported: any other would cost every process
its time, and could hide a file of the user's with the same name, or run it.
"""

FOLDERS_VARIABLE = "GPUWHY_PROBE"  # where the recorders collect messages
TRACE_WANTED = "trace-wanted"  # a file there, with the path to write to; the process that removes it takes the trace
MESSAGE_SUFFIX = ".message"
BUSY, EMPTY, UNSURE = range(3)  # the default stream since the sample before
