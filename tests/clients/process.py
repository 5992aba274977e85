"""One end of a case."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

from cases import Failure


class Process:
    """A child with its output in files.

    It stays in our session: Linux schedules sessions as groups, and a yield does not cross them.
    """

    def __init__(self, role, argv, env, tmp):
        self.role = role
        self.command = shlex.join([f"{key}={text}" for key, text in env.items()] + argv)
        self.files = tmp / f"{role}.out", tmp / f"{role}.err"
        with open(self.files[0], "wb") as out, open(self.files[1], "wb") as err:
            self.child = subprocess.Popen(argv, env={**os.environ, **env}, stdin=subprocess.DEVNULL,
                                          stdout=out, stderr=err, process_group=0)
        self.groups = {self.child.pid}

    def status(self):
        """None while it runs. Leaves it unreaped, so its id stays ours to kill."""
        if self.child.returncode is not None:
            return self.child.returncode
        info = os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if info is None:
            return None
        return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status

    def family(self):
        """(state, process group, CPU ticks) of it and its live descendants."""
        stats = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                stat = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
                if stat and stat[0] != b"Z":
                    stats[int(pid)] = stat
        # mpirun gives each rank a process group of its own.
        members = {pid for pid, stat in stats.items() if int(stat[2]) in self.groups}
        self.groups |= {pid for pid, stat in stats.items()
                        if int(stat[1]) in members and int(stat[2]) == pid}
        return [(stat[0], int(stat[2]), int(stat[11]) + int(stat[12]))
                for stat in stats.values() if int(stat[2]) in self.groups]

    def listens_on_tcp(self, port):
        with contextlib.suppress(OSError):
            return any(re.search(rf":{port:04X} 0+:0000 0A ", table.read_text())
                       for table in Path(f"/proc/{self.child.pid}/net").glob("tcp*"))
        return False

    def stop(self):
        if self.child.returncode is not None:
            return
        for sig in signal.SIGTERM, signal.SIGKILL:
            for group in {self.child.pid} | {group for _, group, _ in self.family()}:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, sig)
            if wait_for(lambda: not self.family(), time.monotonic() + 2):
                break
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(2)

    def stderr(self):
        return self.files[1].read_text(errors="replace")

    def output(self):
        return self.files[0].read_text(errors="replace") + "\n" + self.stderr()

    def failure(self, what):
        """A Failure that quotes the line most likely to explain it."""
        lines = [" ".join(line.split()) for line in self.output().splitlines()
                 if re.search(r"\w", line)]
        errors = [line for line in lines if re.search(
            r"(?i)error|fail|unable|no such|couldn't|cannot|not (found|support)", line)]
        hint = errors[:1] or lines[-1:]
        return Failure(": ".join([f"{self.role} {what}"] + hint)[:150])

    def exit_failure(self):
        status = self.status()
        return self.failure(f"exited with {status}" if status >= 0
                            else f"died of signal {-status}")


def wait_for(condition, deadline):
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
