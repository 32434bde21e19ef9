#!/usr/bin/env bash
# Starts Ray on one Slurm allocation and runs `orch submit` on it:
#
#   sbatch deploy/slurm.sh GRID [FLAG...]
#
# Call sbatch with orch's environment activated, from a folder that all nodes share. Flags given to
# sbatch replace the lines below. Three minutes before the time limit the trials checkpoint, and the
# job requeues itself.
#
#SBATCH --job-name=orch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# shellcheck disable=SC2317  # It takes functions that are called by name for unreachable.
set -euo pipefail

start_wait=${ORCH_START_WAIT:-300}
most_requeues=${ORCH_REQUEUES:-20}
warning=${ORCH_WARNING:-180}
steps=()

fail() {
    echo "error: $1" >&2
    exit "${2:-1}"
}

# By id, since other Rays on these nodes are not ours to end.
end_steps() {
    if ((${#steps[@]})); then
        # Each step clears up after this, whereas a signal to srun would kill it outright.
        # The head ends at the second.
        for _ in {1..10}; do
            kill -0 "${steps[@]}" 2>/dev/null || break
            scancel --signal=TERM "$SLURM_JOB_ID" || true
            sleep 1
        done
        kill "${steps[@]}" 2>/dev/null || true
        wait "${steps[@]}" || true
        steps=()
    fi
}

start_ray() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --export=ALL \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        python -P -m orchestrator.scheduler.slurm.job "$head:$port" --grace=300 "${@:2}" &
    steps+=("$!")
}

await() {
    local step
    until "$1" 2>/dev/null; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2>/dev/null || fail "Ray failed to start; see above"
        done
        ((SECONDS < start_wait)) || fail "Ray was not up on all nodes in $start_wait s (ORCH_START_WAIT)"
        sleep 2
    done
}

head_answers() {
    (: <"/dev/tcp/$head/$port")
}

all_joined() {
    timeout 60 python - "$head:$port" "${#nodes[@]}" <<'PYTHON'
import sys, ray
ray.init(sys.argv[1], log_to_driver=False)
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]))
PYTHON
}

# Empty without a time limit, or if Slurm does not answer.
seconds_left() {
    squeue --noheader --all --jobs="$SLURM_JOB_ID" --format=%L | awk -F '[-:]' 'NF > 1 {
        print $NF + 60 * $(NF - 1) + (NF > 2 ? 3600 * $(NF - 2) : 0) + (NF > 3 ? 86400 * $1 : 0)
    }' || true
}

# It asks again now and then, since a limit can be extended.
await_warning() {
    local left
    while left=$(seconds_left) && [[ -z $left || $left -gt $warning ]]; do
        left=$((${left:-warning + 60} - warning))
        sleep "$((left < 600 ? left : 600))"
    done
}

[[ $# -gt 0 && -n ${SLURM_JOB_ID:-} ]] || fail "usage: sbatch slurm.sh GRID [FLAG...]" 2
command -v orch >/dev/null || fail "orch is not on PATH; activate its environment, then sbatch" 2

# Variables such as SCANCEL_PARTITION would change what the commands below touch.
redirecting=$(python -c 'from orchestrator.scheduler.slurm import client
print(client.REDIRECTING_VARIABLES.pattern)')
for name in $(compgen -e | grep -xE "$redirecting"); do
    unset "$name"
done
# Ray refuses this variable. Each step gets its own from Slurm, and orch translates that one.
unset ROCR_VISIBLE_DEVICES

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# This script runs on the first node. Its name need not resolve, and other jobs may share its ports.
place=$(
    python - <<'PYTHON'
import os
from orchestrator.scheduler.cluster.daemons import free_ports
from orchestrator.scheduler.slurm.client import address_for_nodes
print(address_for_nodes(os.environ["SLURM_JOB_PARTITION"]), *free_ports(1))
PYTHON
)
read -r head port <<<"$place"

left=$(seconds_left)
if [[ -n $left ]] && ((warning > left / 2)); then
    warning=$((left / 2))
fi
# The trials get all of the warning but what it takes to store the results and requeue.
export ORCH_GRACE=$((warning > 30 ? warning - 15 : warning / 2))

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# In the environment, which srun hands on and which other users cannot list.
RAY_AUTH_TOKEN=$(ray get-auth-token --generate) || fail "Ray could not make a token"
export RAY_AUTH_TOKEN

trap end_steps EXIT
start_ray "${nodes[0]}" --begin
await head_answers
for node in "${nodes[@]:1}"; do
    start_ray "$node"
done
await all_joined
echo "Ray is up on ${#nodes[@]} nodes."

# In the background, because bash runs no trap while it waits for a command in the foreground.
orch submit "$@" --address "$head:$port" &
driver=$!
out_of_time=false
trap 'out_of_time=true; kill "$driver" 2>/dev/null || true' USR1
trap 'kill "$driver" 2>/dev/null || true' TERM
(await_warning && kill -USR1 $$) &
timer=$!
# A trap cuts `wait` short. The last one has the driver's own exit code.
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" || true
done
code=0
wait "$driver" || code=$?
kill "$timer" 2>/dev/null || true

# A `--rerun all` goes on where it was.
if $out_of_time && ((code != 0 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    end_steps
    for _ in {1..10}; do
        scontrol requeue "$SLURM_JOB_ID" && break
        sleep 3
    done
fi
exit "$code"
