#!/bin/sh
# Use this in place of mpiexec, to run a job as if on two machines: two new network namespaces, joined only by a
# virtual cable. The ranks alternate between them. It needs Linux and root, and leaves nothing behind.
#
#   tools/two_namespaces.sh -n 2 python examples/distributed.py
#
# REAL_MPIEXEC names MPICH's or Open MPI's mpiexec. CABLE_REPORT names a file that gets the cable's byte counts.
set -eu
self=$(realpath "$0") near=192.0.2.1 far=192.0.2.2 own="--net --uts --ipc --mount"

if [ -n "${FAR_PID:-}" ]; then  # mpiexec calls this in place of ssh: [OPTIONS] HOST COMMAND
    while [ "${1#-}" != "$1" ]; do shift; done
    [ "$1" = $far ] && enter="nsenter --target $FAR_PID $own --wd=." || enter=
    shift
    exec $enter sh -c "$*"
fi
[ -n "${IS_NEAR:-}" ] || IS_NEAR=1 exec unshare $own "$self" "$@"

unshare $own sleep infinity >/dev/null 2>&1 &
export FAR_PID=$!
trap '[ -z "${CABLE_REPORT:-}" ] || ip -s link show cable >>"$CABLE_REPORT"; kill $FAR_PID' EXIT
until [ "$(readlink /proc/$FAR_PID/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
ip link add name cable type veth peer name cable netns $FAR_PID
# MPICH looks for network devices in /sys, which shows those of the namespace that mounted it.
set_up='mount -t sysfs sysfs /sys && hostname $0 && ip address add $0/24 dev cable && ip link set cable up && ip link set lo up'
sh -c "$set_up" $near
nsenter --target $FAR_PID $own sh -c "$set_up" $far
# The kernel may take a second to call the link up, and until then MPICH does not use it.
wait_for_link='until grep -q up /sys/class/net/cable/operstate; do sleep 0.05; done'
sh -c "$wait_for_link"
nsenter --target $FAR_PID $own sh -c "$wait_for_link"

mpiexec=${REAL_MPIEXEC:-mpiexec}
if "$mpiexec" --version | grep -q "Open MPI"; then
    "$mpiexec" --host $near,$far --map-by node:oversubscribe --bind-to none --mca plm_ssh_agent "$self" \
        --mca pml ob1 --mca btl self,sm,tcp "$@"
else
    UCX_TLS=self,tcp FI_PROVIDER=tcp "$mpiexec" -hosts $near,$far -iface cable -launcher rsh -launcher-exec "$self" "$@"
fi
