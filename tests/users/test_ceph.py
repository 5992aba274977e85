"""Usage: test_ceph.py [--rdma-cm]

A Ceph cluster of one monitor and two OSDs, with every connection over RDMA. The daemons start as
root and drop it. Objects must come back equal, and anyverbs must have nothing to say.
"""

import json
import os
import pwd
import random
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

HERE = Path.cwd()
DATA = HERE / "data"
MONITOR = "v2:127.0.0.1:3300"
SIZES = [1, 4097, (128 << 10) + 1, 32 << 20]
USER = pwd.getpwnam("nobody")


def write_configuration(cluster, rdma_cm):
    settings = {
        "fsid": cluster, "mon_host": MONITOR, "ms_bind_msgr1": "false",
        "public_addr": "127.0.0.1", "cluster_addr": "127.0.0.1", "keyring": "/dev/null",
        **{f"auth_{role}_required": "none" for role in ("cluster", "service", "client")},
        "run_dir": DATA, "crash_dir": DATA, "mon_data": DATA / "mon", "osd_data": DATA / "osd$id",
        "admin_socket": "", "log_file": "", "mon_cluster_log_file": "",
        "osd_objectstore": "memstore", "osd_class_load_list": "", "osd_crush_chooseleaf_type": 0,
        "osd_pool_default_size": 2, "osd_pool_default_pg_autoscale_mode": "off",
        "ms_type": "async+rdma", "ms_async_rdma_polling_us": 0,
        "ms_async_rdma_receive_queue_len": 512, "ms_async_rdma_send_buffers": 256,
        **({"ms_async_rdma_cm": "true", "ms_async_rdma_type": "iwarp"} if rdma_cm else {}),
    }
    lines = [f"{name} = {value}\n" for name, value in settings.items()]
    (HERE / "ceph.conf").write_text("[global]\n" + "".join(lines))
    os.environ["CEPH_CONF"] = str(HERE / "ceph.conf")


class Cluster:
    def __init__(self, log):
        self.log = log
        self.daemons = []

    def call(self, *command):
        return subprocess.run(["anyverbs", "run", *map(str, command)], stdout=subprocess.PIPE,
                              stderr=self.log, check=True, timeout=120).stdout

    def start(self, *command):
        subprocess.run(["chown", "-R", f"{USER.pw_uid}:{USER.pw_gid}", DATA], check=True)
        self.daemons.append(subprocess.Popen(
            ["anyverbs", "run", *map(str, command), "-f", "--setuser", str(USER.pw_uid),
             "--setgroup", str(USER.pw_gid)], stdout=self.log, stderr=self.log))

    def build(self, cluster):
        self.call("monmaptool", "--create", "--fsid", cluster, "--addv", "a", f"[{MONITOR}]", "map")
        self.call("ceph-mon", "-i", "a", "--mkfs", "--monmap", "map")
        self.start("ceph-mon", "-i", "a")
        for number in 0, 1:
            identity = uuid.uuid4()
            (DATA / f"osd{number}").mkdir()
            self.call("ceph", "osd", "new", identity)
            self.call("ceph-osd", "-i", number, "--mkfs", "--osd-uuid", identity, "--no-mon-config")
            self.start("ceph-osd", "-i", number)
        self.call("ceph", "osd", "pool", "create", "pool", 8, 8)

    def check_objects(self):
        for size in SIZES:
            content = random.Random(size).randbytes(size)
            Path("object").write_bytes(content)
            self.call("rados", "-p", "pool", "put", size, "object")
            assert self.call("rados", "-p", "pool", "get", size, "-") == content, size

    def check_daemons(self):
        listing = json.loads(self.call("anyverbs", "ps", "--json"))
        users = {process["pid"] for process in listing["processes"] if process["qps"]}
        for daemon in self.daemons:
            assert daemon.pid in users, f"{daemon.args} has no QP"
            assert f"\nUid:\t{USER.pw_uid}\t" in Path(f"/proc/{daemon.pid}/status").read_text()


def main():
    if not shutil.which("ceph-osd"):
        print("skipped: run tools/install-packages long")
        return 77
    if subprocess.run(["setpriv", f"--reuid={USER.pw_uid}", "true"]).returncode:
        print("skipped: this needs root, to become another user")
        return 77
    identity = uuid.uuid4()
    DATA.mkdir()
    write_configuration(identity, "--rdma-cm" in sys.argv)
    with open("log", "a") as log:
        cluster = Cluster(log)
        try:
            cluster.build(identity)
            cluster.check_objects()
            cluster.check_daemons()
        finally:
            # All stop before any dies, or the rest would rightly report a lost peer.
            for number in signal.SIGSTOP, signal.SIGKILL:
                for daemon in cluster.daemons:
                    daemon.send_signal(number)
            for daemon in cluster.daemons:
                daemon.wait()
            output = Path("log").read_text(errors="replace")
            print(output)
    return int("anyverbs:" in output)


if __name__ == "__main__":
    sys.exit(main())
