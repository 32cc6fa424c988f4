#!/bin/bash
# Runs `reprise run` with this script's arguments on all nodes of a Slurm job. See docs/slurm.md.
#
#     sbatch --nodes 4 --cpus-per-task 16 --mem 64G --time 8:00:00 reprise.sbatch sweep.yaml --out runs/sweep
#
#SBATCH --job-name=reprise
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Without --out, a requeued job still finds its run, since it keeps its id.
export REPRISE_OUT=${REPRISE_OUT:-runs/slurm-$SLURM_JOB_ID}

# Workers get these flags of the run as environment variables.
arguments=("$@")
while (($#)); do
	case $1 in
	--backend | --cache | --kernel | --concurrency) name=${1#--} && export "REPRISE_${name^^}=${2:-}" ;;
	--backend=* | --cache=* | --kernel=* | --concurrency=*) name=${1%%=*} && name=${name#--} && export "REPRISE_${name^^}=${1#*=}" ;;
	--detach* | --temporal*) echo "reprise.sbatch: leave out $1: the job has its own Temporal, and ends with the run" >&2 && exit 2 ;;
	esac
	shift
done

# work runs on each node. It fits a worker into the job's share of the node, and stops it when stdin ends.
# shellcheck disable=SC2317 # srun calls it.
work() {
	local mib=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
	local flags=(--capacity-cpus "$SLURM_CPUS_ON_NODE")
	if ((mib > 0)); then
		# The worker needs memory too, and on the first node so do Temporal and the run.
		local room=$((mib * 9 / 10 - (SLURM_NODEID == 0 ? 768 : 256)))
		if ((room < 512)); then
			echo "reprise.sbatch: $mib MiB on $SLURMD_NODENAME leave no room for episodes; ask for --mem 2G or more" >&2
			exit 2
		fi
		flags+=(--capacity-memory "${room}MiB")
	fi
	exec 3<&0
	(read -r _ <&3 || kill -TERM $$) >/dev/null 2>&1 &
	# Slurm ends a job by signalling all of its processes, so an episode that went on might fail for that.
	exec reprise worker --drain 0 "${flags[@]}" </dev/null 3<&-
}

is_alive() { kill -0 "$1" 2>/dev/null; }

# The key to this job's Temporal is in a folder that all nodes see, and no other user can open.
private=$(mktemp -d "$PWD/.reprise-$SLURM_JOB_ID-XXXXXX")
trap 'rm -rf "$private"' EXIT
stop=
trap 'stop=requeue' USR1
trap 'stop=end' USR2

reprise temporal "$private" &
temporal=$!
until [[ -e $private/address ]]; do
	is_alive $temporal || { wait $temporal && exit 1; } || exit
	sleep 0.2
done
REPRISE_TEMPORAL=$(<"$private/address")
export REPRISE_TEMPORAL REPRISE_TEMPORAL_{CA,CERT,KEY}="$private/key.pem"

reprise run "${arguments[@]}" &
run=$!
# SIGTERM comes to Temporal and the workers too, so the run would wait for them in vain. What it has recorded is safe.
trap 'kill -KILL $run 2>/dev/null || true; exit 1' TERM
exec {keep_working}> >(exec srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole \
	--cpu-bind=none --mpi=none --kill-on-bad-exit=0 --wait=0 --export=ALL --label bash -c "$(declare -f work); work")
workers=$!

while is_alive $run && is_alive $workers && is_alive $temporal && [[ ! $stop ]]; do
	sleep 1
done
trap '' USR1 USR2

# The run goes first, so that it can record what has finished and write its tables.
if is_alive $run; then
	is_alive $workers || echo "reprise.sbatch: every worker has ended" >&2
	is_alive $temporal || echo "reprise.sbatch: Temporal has ended" >&2
	kill -TERM $run || true
else
	stop=
fi
status=0
wait $run || status=$?
exec {keep_working}>&-
while is_alive $workers; do sleep 0.2; done
kill -TERM $temporal 2>/dev/null || true
wait $temporal || true

if [[ $stop == requeue ]] && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < ${REPRISE_REQUEUES:-20})); then
	echo "reprise.sbatch: the time limit is near; requeueing the job, which will resume the run" >&2
	scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
