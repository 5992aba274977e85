"""Starts the programs of one system, in a scratch directory and with one log."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

TIMEOUT = 90


class Failure(Exception):
    pass


class Missing(Exception):
    """The machine lacks something that the system needs."""


def expect(condition, otherwise):
    if not condition:
        raise Failure(otherwise)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            raise Missing(f"{program} is not installed; see tools/packages.txt")


def wait_until(condition, what, interval=0.02):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        expect(time.monotonic() < deadline, f"waited {TIMEOUT} s until {what}")
        time.sleep(interval)
    return result


class Host:
    """On leaving, the daemons are gone, and any message of anyverbs has become a failure."""

    def __init__(self, arguments):
        self.tcp, self.measuring = arguments.tcp, arguments.measure
        self.options, self.variants = arguments.options, arguments.variant
        self.verbose = arguments.verbose
        self.daemons = []

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp())
        self.directory.chmod(0o755)
        os.chdir(self.directory)
        self.log = open("log", "a")
        return self

    def __exit__(self, kind, *_):
        # All stop before any dies, or the rest would rightly report a lost peer.
        for number in signal.SIGSTOP, signal.SIGKILL:
            for daemon in self.daemons:
                daemon.send_signal(number)
        for daemon in self.daemons:
            daemon.wait()
        self.log.close()
        output = Path("log").read_text(errors="replace")
        shutil.rmtree(self.directory)
        messages = re.findall(r"anyverbs: .*", output)
        if kind or messages or self.verbose:
            print(output[-20000:])
        expect(kind or not messages, f"{len(messages)} messages of anyverbs")

    def argv(self, command, traffic=False):
        """Counting takes time, so a measurement goes without."""
        proof = ["--require-traffic"] if traffic and not self.measuring else []
        prefix = [] if self.tcp else ["anyverbs", "run", *self.options, *proof, "--"]
        argv = [*prefix, *map(str, command)]
        if self.verbose:
            print(shlex.join(argv), flush=True)
        return argv

    def call(self, *command, traffic=False):
        """Returns the output. With `traffic`, the command must move data through the device."""
        argv = self.argv(command, traffic)
        try:
            result = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                    stderr=self.log, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise Failure(f"{shlex.join(argv)} took more than {TIMEOUT} s") from None
        expect(result.returncode == 0, f"{shlex.join(argv)} exited with {result.returncode}: "
               + result.stdout[-2000:].decode(errors="replace"))
        return result.stdout

    def start(self, *command, traffic=False):
        daemon = subprocess.Popen(self.argv(command, traffic), stdin=subprocess.DEVNULL,
                                  stdout=self.log, stderr=self.log)
        self.daemons.append(daemon)
        return daemon

    def finish(self, daemon):
        wait_until(lambda: daemon.poll() is not None, f"{daemon.args} ends")
        expect(daemon.returncode == 0, f"{daemon.args} exited with {daemon.returncode}")

    def report(self, name, value):
        if self.measuring:
            print(name, f"{value:f}", flush=True)


def find_number(pattern, output):
    found = re.search(pattern, output.decode(), re.MULTILINE)
    expect(found, f"no result in: {output[-2000:]}")
    return float(found[1])
