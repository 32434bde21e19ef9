#!/usr/bin/env bash
# Starts Ray on a Slurm allocation and runs `orch submit` on it:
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
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# shellcheck disable=SC2317  # It takes functions that are called by name for unreachable.
set -euo pipefail

start_wait=${ORCH_START_WAIT:-300}
most_requeues=${ORCH_REQUEUES:-20}
steps=()

fail() {
    echo "error: $1" >&2
    exit "${2:-1}"
}

# By id, since other Rays on these nodes are not ours to end.
end_steps() {
    if ((${#steps[@]})); then
        kill "${steps[@]}" 2>/dev/null || true
        wait "${steps[@]}" || true
    fi
}

address_of() {
    python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$1"
}

start_ray() {
    local node=$1 address
    shift
    address=$(address_of "$node")
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$cpus" \
        ray start --block --node-ip-address="$address" --num-cpus="$cpus" --temp-dir="$ray_folder" \
        --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0 "$@" &
    steps+=("$!")
}

await() {
    local step
    until "$1" 2>/dev/null; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2>/dev/null || fail "Ray failed to start; see above, and $ray_folder"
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

[[ $# -gt 0 && -n ${SLURM_JOB_ID:-} ]] || fail "usage: sbatch slurm.sh GRID [FLAG...]" 2
command -v orch >/dev/null || fail "orch is not on PATH; activate its environment, then sbatch" 2

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(address_of "${nodes[0]}")
cpus=${SLURM_CPUS_PER_TASK:-1}
# Jobs can share a node, so each has its own folder and three ports below the ephemeral range.
ray_folder=${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID
port=$((20000 + SLURM_JOB_ID % 4000 * 3))

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# In the environment, which srun hands on and which other users cannot list.
RAY_AUTH_TOKEN=$(ray get-auth-token --generate) || fail "Ray could not make a token"
export RAY_AUTH_TOKEN

trap end_steps EXIT
start_ray "${nodes[0]}" --head --port="$port" --dashboard-host=127.0.0.1 \
    --dashboard-port="$((port + 1))" --ray-client-server-port="$((port + 2))"
await head_answers
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$head:$port"
done
await all_joined
echo "Ray is up on ${#nodes[@]} nodes. For the dashboard: ssh -L 8265:127.0.0.1:$((port + 1)) ${nodes[0]}"

# In the background, because bash runs no trap while it waits for a command in the foreground.
orch submit "$@" --address "$head:$port" &
driver=$!
out_of_time=false
trap 'out_of_time=true; kill "$driver" 2>/dev/null || true' USR1
trap 'kill "$driver" 2>/dev/null || true' TERM
# A trap cuts `wait` short. The last one has the driver's own exit code.
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" || true
done
code=0
wait "$driver" || code=$?

if $out_of_time && ((code != 0 && ${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
