"""Real programs between anyverbs and Linux's Soft-RoCE, with each side as the client in turn.

Arguments name cases of tests/clients. The guest runs this same file with --serve,
and takes its orders over the private tap.
"""

import concurrent.futures
import dataclasses
import os
import re
import shlex
import socket
import socketserver
import subprocess
import sys
import tempfile
import time
import xmlrpc.client
import xmlrpc.server
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
OURS, THEIRS, AGENT_PORT = "10.77.0.1", "10.77.0.2", 8000
TIMEOUT = 120
NAMES = ["rc_pingpong", "uc_pingpong", "ud_pingpong", "ib_write_bw",
         "ib_read_bw", "ib_send_bw", "ib_atomic_bw", "ib_atomic_lat-cas", "rping", "ucmatose",
         "udaddy", "sum"]


class Machine:
    """Runs programs on one side."""

    def __init__(self, prefix=()):
        self.prefix, self.started = list(prefix), {}

    def start(self, argv):
        log = tempfile.TemporaryFile()
        child = subprocess.Popen(self.prefix + argv, stdin=subprocess.DEVNULL, stdout=log,
                                 stderr=log)
        self.started[child.pid] = child, log
        return child.pid

    def listens(self, port, tcp):
        if tcp:
            tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
            return f":{port:04X} " in tables
        if self.prefix:
            return subprocess.run(["anyverbs", "wait", str(port)], timeout=TIMEOUT).returncode == 0
        ids = subprocess.check_output(["rdma", "resource", "show", "cm_id"], text=True)
        return bool(re.search(rf"LISTEN.*:{port}\b", ids))

    def finish(self, pid, timeout):
        child, log = self.started.pop(pid)
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            child.kill()
        log.seek(0)
        return child.wait(), re.sub(r"[^ -~\n]", " ", log.read().decode(errors="replace"))


class Agent(socketserver.ThreadingMixIn, xmlrpc.server.SimpleXMLRPCServer):
    request_queue_size = 64


def serve():
    agent = Agent((THEIRS, AGENT_PORT), logRequests=False)
    agent.register_instance(Machine())
    agent.register_function(lambda: agent.shutdown() or 0, "quit")
    agent.serve_forever()


def guest():
    return xmlrpc.client.ServerProxy(f"http://{THEIRS}:{AGENT_PORT}")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def agent_answers():
    with socket.socket() as probe:
        probe.settimeout(0.5)
        return probe.connect_ex((THEIRS, AGENT_PORT)) == 0


def run_case(case, port, we_serve):
    """Returns what went wrong, if anything."""
    ours = Machine(["anyverbs", "run", "--net", "tap0", "--"])
    server, client = (ours, guest()) if we_serve else (guest(), ours)
    port = case.port or port

    def argv(command):
        command = re.sub(r"\[[^]]*{dev}[^]]*\]|[][]", "", command)
        return shlex.split(command.format(ip=OURS if we_serve else THEIRS, port=port, gid=1))

    serving = server.start(argv(case.server))
    wait_until(lambda: server.listens(port, case.tcp))
    asked = client.finish(client.start(argv(case.client)), TIMEOUT)
    served = server.finish(serving, 1 if asked[0] else TIMEOUT)
    server_expect = case.expect if case.server_expect is None else case.server_expect
    for (status, output), expect in (asked, case.expect), (served, server_expect):
        if status or not re.search(expect, output, re.M) or re.search(case.reject or "$^.", output):
            return "client: {}\n{}\nserver: {}\n{}".format(*asked, *served)
    return ""


def run_both_ways(case, port):
    failed = False
    for we_serve in False, True:
        problem = run_case(case, port + we_serve, we_serve)
        print(f"{case.name:20} {'Soft-RoCE' if we_serve else 'anyverbs':10} as client: "
              f"{problem or 'ok'}", flush=True)
        failed |= bool(problem)
    return failed


def for_a_guest(case):
    """An emulated guest can stall for long, and its clock then makes perftest print a rate of 0."""
    if not case.name.startswith("ib_"):
        return case
    more = " -u 20"
    if re.match("ib_(read|atomic)", case.name):
        more += " -o 16"  # perftest would take Soft-RoCE's depth of 128 for both ends
    return dataclasses.replace(case, server=case.server + more, client=case.client + more,
                               expect=r"^ *\d+\s+32\s")


def main(names):
    sys.path.insert(0, str(TESTS / "clients"))
    from cases import GROUPS, Case

    examples = Path(os.environ["AV_BUILD_DIR"], "examples/bin")
    known = {case.name: case for group in GROUPS.values() for case in group}
    known["sum"] = Case("sum", f"{examples}/sum-server {{port}}",
                        f"{examples}/sum-client {{ip}} 19 23 {{port}}", r"19 \+ 23 = 42", "")
    cases = [for_a_guest(known[name]) for name in names]
    subprocess.run(["ip", "-batch", "-"], check=True, text=True, input=(
        f"tuntap add tap0 mode tap\naddress add {OURS}/24 dev tap0\nlink set tap0 up\n"))
    machine = subprocess.Popen([TESTS / "support/rxe-guest", "run", "--tap", "tap0", "--timeout",
                                "500", shlex.join([sys.executable, __file__, "--serve"])])
    try:
        wait_until(lambda: machine.poll() is not None or agent_answers())
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            failed = sum(pool.map(run_both_ways, cases, range(20000, 21000, 2)))
        guest().quit()
        return machine.wait() or failed
    finally:
        machine.terminate()


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1:] == ["--serve"] else main(sys.argv[1:] or NAMES))
