"""Runs trials on Ray actors.

Without Ray: `policy` (what runs next, what a failure means), `shares`, `packing`, `queueing`,
`room` and `timing`. In the driver: `cluster`, `embedded`, `driver`, `pool`, `recording` and
`snapshot`. In an actor: `actors`, `frozen`, `workspace`, `worker`, `runner`, `seeding`, `command`,
`output`, `resuming` and `processes`. For `plan --measure`: `probe`.
"""
