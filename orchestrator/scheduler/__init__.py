"""Runs trials on Ray actors.

Without Ray: `policy` (what runs next, what a failure means), `shares`, `packing`, `queueing` and
`timing`. In the driver: `cluster`, `embedded`, `jobs`, `driver`, `pool`, `recording`, `snapshot`.
In an actor: `actors`, `frozen`, `worker`, `runner`, `command`, `output`, `resuming`, `processes`.
"""
