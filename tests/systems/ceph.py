"""A Ceph cluster of one monitor and two OSDs that keep their objects in memory."""

import json
import os
import pwd
import random
import statistics
import subprocess
import uuid
from pathlib import Path

from host import Missing, expect, find_number, need

MONITOR = "v2:127.0.0.1:3300"
SIZES = [1, 4097, (128 << 10) + 1, 32 << 20]
QUICK_START = {"paxos_propose_interval": 0.05, "ms_initial_backoff": 0.05}
USER = pwd.getpwnam("nobody")


def messenger_settings(host):
    if host.tcp:
        return {"ms_type": "async+posix"}
    rdma_cm = {"ms_async_rdma_cm": "true", "ms_async_rdma_type": "iwarp"}
    # By default each process posts 512 MiB of receives, and spins for 1 ms after a completion.
    return {"ms_type": "async+rdma", "ms_async_rdma_polling_us": 0,
            "ms_async_rdma_receive_queue_len": 512, "ms_async_rdma_send_buffers": 256,
            **(rdma_cm if "rdma-cm" in host.variants else {})}


def write_configuration(host, identity):
    data = host.directory / "data"
    settings = {
        "fsid": identity, "mon_host": MONITOR, "ms_bind_msgr1": "false",
        "public_addr": "127.0.0.1", "cluster_addr": "127.0.0.1", "keyring": "/dev/null",
        **{f"auth_{role}_required": "none" for role in ("cluster", "service", "client")},
        "run_dir": data, "crash_dir": data, "mon_data": data / "mon", "osd_data": data / "osd$id",
        "admin_socket": "", "log_file": "", "mon_cluster_log_file": "", "mon_data_avail_crit": 0,
        "osd_objectstore": "memstore", "memstore_device_bytes": 4 << 30,
        "osd_class_load_list": "", "osd_crush_chooseleaf_type": 0,
        "osd_pool_default_size": 2, "osd_pool_default_pg_autoscale_mode": "off",
        **QUICK_START, **messenger_settings(host),
    }
    data.mkdir()
    lines = [f"{name} = {value}\n" for name, value in settings.items()]
    Path("ceph.conf").write_text("[global]\n" + "".join(lines))
    os.environ["CEPH_CONF"] = str(host.directory / "ceph.conf")


def start_daemon(host, *command):
    if "setuser" in host.variants:
        subprocess.run(["chown", "-R", f"{USER.pw_uid}:{USER.pw_gid}", "data"], check=True)
        command += ("--setuser", USER.pw_uid, "--setgroup", USER.pw_gid)
    host.start(*command, "-f")


def build_cluster(host):
    identity = uuid.uuid4()
    write_configuration(host, identity)
    host.call("monmaptool", "--create", "--fsid", identity, "--addv", "a", f"[{MONITOR}]", "map")
    host.call("ceph-mon", "-i", "a", "--mkfs", "--monmap", "map")
    start_daemon(host, "ceph-mon", "-i", "a")
    for number in 0, 1:
        identity = uuid.uuid4()
        Path(f"data/osd{number}").mkdir()
        host.call("ceph", "osd", "new", identity)
        host.call("ceph-osd", "-i", number, "--mkfs", "--osd-uuid", identity, "--no-mon-config")
        start_daemon(host, "ceph-osd", "-i", number)
    host.call("ceph", "osd", "pool", "create", "pool", 8, 8)


def check_objects(host, sizes):
    for size in sizes:
        content = random.Random(size).randbytes(size)
        Path("object").write_bytes(content)
        host.call("rados", "-p", "pool", "put", size, "object", traffic=True)
        expect(host.call("rados", "-p", "pool", "get", size, "-") == content,
               f"the object of {size} bytes came back changed")


def check_daemons(host):
    listing = json.loads(host.call("anyverbs", "ps", "--json"))
    connected = {process["pid"] for process in listing["processes"] if process["qps"]}
    for daemon in host.daemons:
        expect(daemon.pid in connected, f"{daemon.args} has no QP")
        expect(f"\nUid:\t{USER.pw_uid}\t" in Path(f"/proc/{daemon.pid}/status").read_text(),
               f"{daemon.args} is still root")


def measure(host):
    def bench(*arguments):
        return host.call("rados", "-p", "pool", "bench", *arguments)

    def gigabytes(output):
        return find_number(r"^Bandwidth \(MB/sec\): +(\S+)", output) * (1 << 20) / 1e9

    # The first pass waits for the placement groups, and connects the OSDs. The others overwrite
    # the same objects, or they would mostly measure how fast the machine finds new memory.
    large = [60, "write", "-t", 4, "--no-cleanup", "--max-objects", 128]
    bench(*large)
    rates = [gigabytes(bench(*large, "--reuse-bench")) for _ in range(3)]
    host.report("write", statistics.median(rates))
    host.report("read", gigabytes(bench(2, "rand", "-t", 4)))
    small = bench(2, "write", "-b", 4096, "-t", 8, "--run-name", "small", "--no-cleanup")
    host.report("small", find_number(r"^Average IOPS: +(\S+)", small))


def run(host):
    need("ceph-mon", "ceph-osd", "rados")
    if "setuser" in host.variants and subprocess.run(
            ["setpriv", f"--reuid={USER.pw_uid}", "true"]).returncode:
        raise Missing("this needs root, to become another user")
    build_cluster(host)
    check_objects(host, SIZES[2:3] if host.measuring else SIZES)
    if "setuser" in host.variants and not host.tcp:
        check_daemons(host)
    if host.measuring:
        measure(host)
