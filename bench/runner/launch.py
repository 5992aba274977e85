"""Starts programs: pinned, unprivileged and bounded in time.

The runner itself is root in private network and mount namespaces, so a probe may make network
namespaces with `ip netns add` and name them in a Command.
"""

import contextlib
import functools
import itertools
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Iterator, Optional, Sequence

from runner.model import Failure, Probe

BUILD = Path(os.environ.get("AV_BUILD_DIR", "build"))
CPUS = sorted(os.sched_getaffinity(0))
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
TIMEOUT = 60
TURN = 0.01


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cpu: Optional[int] = None  # the first or second of our CPUs; None leaves it unpinned
    netns: Optional[str] = None
    env: dict[str, str] = field(default_factory=dict)


def device(*options: str) -> list[str]:
    """The prefix that gives a program the device."""
    return [str(BUILD / "bin/anyverbs"), "run", *options, "--"]


@functools.cache
def can_drop_root() -> bool:
    """False if we are root only in a user namespace, or the build is closed to other users."""
    trial = [*AS_NOBODY, "test", "-x", str(BUILD / "bin/anyverbs")]
    return subprocess.run(trial, stderr=subprocess.DEVNULL).returncode == 0


def full_argv(command: Command) -> list[str]:
    argv = ["ip", "netns", "exec", command.netns] if command.netns else []
    if can_drop_root():
        argv += AS_NOBODY
    if command.cpu is not None:
        argv += ["taskset", "-c", str(CPUS[command.cpu % len(CPUS)])]
    return [*argv, "env", *(f"{k}={v}" for k, v in command.env.items()), *command.argv]


@dataclass
class Process:
    command: Command
    child: "subprocess.Popen[bytes]"
    log: IO[bytes]

    def output(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), size, 0).decode(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"{shlex.join(self.command.argv)} {what}:\n{self.output()[-1500:]}")

    def finish(self, timeout: float = TIMEOUT) -> str:
        try:
            status = self.child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self.failure(f"took more than {timeout:g} s") from None
        if status != 0:
            raise self.failure(f"exited with status {status}")
        return self.output()

    def wait_for_listener(self, port: int) -> None:
        listening = re.compile(rf":{port:04X} 0+:0000 0A ")
        deadline = time.monotonic() + TIMEOUT
        while self.child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
            with contextlib.suppress(OSError):
                tables = Path(f"/proc/{self.child.pid}/net").glob("tcp*")
                if any(listening.search(table.read_text()) for table in tables):
                    return
        raise self.failure(f"did not listen on port {port}")


@contextlib.contextmanager
def started(command: Command) -> Iterator[Process]:
    """On leaving, the command and its children are gone."""
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(full_argv(command), stdin=subprocess.DEVNULL, stdout=log,
                                 stderr=log, process_group=0)
        try:
            yield Process(command, child, log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def run(command: Command, timeout: float = TIMEOUT) -> str:
    with started(command) as process:
        return process.finish(timeout)


def run_pair(server: Command, client: Command, port: int) -> str:
    """Starts the client once the server listens on a TCP port; returns the client's output."""
    with started(server) as listener:
        listener.wait_for_listener(port)
        output = run(client)
        listener.finish()
        return output


def take_turns(teams: Sequence[Sequence[Process]]) -> None:
    """Each team runs alone for a moment, until all have ended. One that has keeps its turn."""
    def signal_team(team: Sequence[Process], number: int) -> None:
        for process in team:
            if process.child.poll() is None:
                os.killpg(process.child.pid, number)

    deadline = time.monotonic() + TIMEOUT
    for team in teams:
        signal_team(team, signal.SIGSTOP)
    for team in itertools.cycle(teams):
        running = [process for one in teams for process in one if process.child.poll() is None]
        if not running:
            return
        if time.monotonic() > deadline:
            raise running[0].failure(f"took more than {TIMEOUT} s")
        signal_team(team, signal.SIGCONT)
        time.sleep(TURN)
        signal_team(team, signal.SIGSTOP)


def run_pairs_in_turns(pairs: Sequence[tuple[Command, Command, int]]) -> list[str]:
    """As run_pair, but the pairs share the same seconds, and so the machine's changes of speed."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(started(server)) for server, _, _ in pairs]
        for server, (_, _, port) in zip(servers, pairs):
            server.wait_for_listener(port)
        clients = [stack.enter_context(started(client)) for _, client, _ in pairs]
        take_turns(list(zip(servers, clients)))
        for server in servers:
            server.finish()
        outputs = [client.finish() for client in clients]
    return outputs


def read_values(output: str) -> dict[str, float]:
    lines = re.findall(r"^(\w+) (-?[\d.]+(?:e[-+]?\d+)?)(?: .*)?$", output, re.MULTILINE)
    return {name: float(value) for name, value in lines}


def program(path: str, *arguments: str, options: Optional[Sequence[str]] = (),
            env: Optional[dict[str, str]] = None, timeout: float = TIMEOUT) -> Probe:
    """A program of the build tree that pins itself and prints lines of `name value [unit]`.

    It runs under `anyverbs run OPTIONS`, or by itself if options is None.
    """
    def probe() -> dict[str, float]:
        prefix = [] if options is None else device(*options)
        return read_values(run(Command([*prefix, str(BUILD / path), *arguments], env=env or {}),
                               timeout))
    return probe
