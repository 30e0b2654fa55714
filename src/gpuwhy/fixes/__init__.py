"""What each change to a job would gain.

A `Job` (job.py) is what the host and the GPU do in a few steps. Each module in `kinds/` turns a job into the job after
one edit. gains.py replays both, host and GPU together, so that a gain stops at the next bottleneck.
"""
