"""What `anyverbs cluster` costs: to start, when idle, for each host, and in latency."""

import os
import re
import time
from pathlib import Path

from runner.launch import BUILD, CPUS, TIMEOUT, Command, Process, run, started
from runner.model import Failure, Figure, Probe, Row, Table, at_most
from runner.tools import LATENCY

DEVICES = 4
IDLE_SECONDS = 3
# The kernel frees the last cluster's namespaces in the background.
SETTLE_SECONDS = 3
# Each host must then show all its devices up.
WORK = f"""echo ready; read -r _ <"$0"
for host in $(cat $ANYVERBS_HOSTFILE); do
    test "$(ssh -n $host ibv_devinfo | grep -c PORT_ACTIVE)" = {DEVICES}
done"""


def cluster(hosts: int, script: str, *arguments: str) -> Command:
    return Command([str(BUILD / "bin/anyverbs"), "cluster", f"--hosts={hosts}",
                    f"--devices={DEVICES}", "sh", "-ec", script, *arguments])


def used_kib() -> int:
    """Namespaces and mounts belong to no process, so this is the whole machine's."""
    fields = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return sum(int(fields[name]) for name in ("Slab", "Shmem", "Percpu", "AnonPages", "PageTables"))


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [int(child) for task in tasks for child in (task / "children").read_text().split()]
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    return own + sum(map(cpu_seconds, children))


def await_ready(process: Process) -> None:
    deadline = time.monotonic() + TIMEOUT
    while "ready" not in process.output():
        if process.child.poll() is not None or time.monotonic() > deadline:
            raise process.failure("did not start")
        time.sleep(0.001)


def life(hosts: int) -> Probe:
    def probe() -> dict[str, float]:
        gate = Path(f"gate-{time.monotonic_ns()}").absolute()
        os.mkfifo(gate)
        gate.chmod(0o666)
        time.sleep(SETTLE_SECONDS)
        memory, begun = used_kib(), time.monotonic()
        with started(cluster(hosts, WORK, str(gate))) as process:
            await_ready(process)
            seconds, memory = time.monotonic() - begun, used_kib() - memory
            cpu = cpu_seconds(process.child.pid)
            time.sleep(IDLE_SECONDS)
            cpu = cpu_seconds(process.child.pid) - cpu
            gate.write_text("\n")
            process.finish()
        return {"start": seconds, "idle": 100 * cpu / IDLE_SECONDS,
                "time": 1000 * seconds / hosts, "memory": memory / hosts}
    return probe


def write_latency(label: str, server: str) -> Figure:
    test = "ib_write_lat -F -s 8 -n 200000"
    script = f"""ssh -n {server} taskset -c {CPUS[0]} {test} >/dev/null &
        until ssh {server} grep -q :4853 /proc/net/tcp /proc/net/tcp6; do sleep 0.01; done
        taskset -c {CPUS[1 % len(CPUS)]} {test} --output latency {server}"""

    def probe() -> dict[str, float]:
        output = run(cluster(2, script))
        found = re.search(r"^([\d.]+)$", output, re.MULTILINE)
        if not found:
            raise Failure(f"ib_write_lat gave no latency:\n{output}")
        return {"value": float(found[1])}
    return Figure(label, LATENCY, probe)


small, large = life(16), life(128)

TABLES = [
    Table("cluster", [
        Row("cluster-start",
            Figure("Starting 16 hosts with 4 devices each", "s", small, "start", 3),
            targets=[at_most(2)]),
        Row("cluster-idle", Figure("Their CPU when idle", "%", small, "idle", 3),
            targets=[at_most(2)]),
        *(Row(f"cluster-{key}", Figure(f"128 hosts: {key} for each", unit, large, key, 3),
              Figure("16 hosts", unit, small, key, 3), [at_most(2)])
          for key, unit in (("time", "ms"), ("memory", "KiB"))),
        Row("cluster-latency", write_latency("8 B WRITE between two hosts", "host1"),
            write_latency("on one host", "host0"), [at_most(1.2)]),
    ]),
]
