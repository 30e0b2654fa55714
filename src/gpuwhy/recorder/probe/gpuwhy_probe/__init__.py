"""Samples a job's Python stack together with whether its GPU has work.

Until the job has loaded CUDA, only modules that are built into Python are imported: any other would cost every process
its time, and could hide a file of the user's with the same name, or run it.
"""

FOLDERS_VARIABLE = "GPUWHY_PROBE"  # where the recorders collect messages
TRACE_WANTED, TRACE_FILE = "trace-wanted", "trace.json"  # in such a folder
MESSAGE_SUFFIX = ".message"
BUSY, EMPTY, UNSURE = range(3)  # the default stream since the sample before
