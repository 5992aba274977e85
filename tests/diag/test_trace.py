"""--trace, with real programs at both ends."""

import os
import socket
import time
import unittest
from collections import Counter
from pathlib import Path

from perfetto import read_trace
from test_commands import SAMPLE, SOURCE, Case, anyverbs, background, reach_wait


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def listens_on(port):
    tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    return any(f":{port:04X} " in line and " 0A " in line for line in tables.splitlines())


def named(slices, name):
    return [each for each in slices if each.name == name]


class Trace(Case):
    def setUp(self):
        super().setUp()
        self.trace = self.directory / "run.pftrace"

    def trace_sample(self, *arguments):
        anyverbs("run", "--trace", self.trace, *arguments)
        return read_trace(self.trace)

    def trace_pingpong(self, *arguments):
        with background("--trace", self.trace, *arguments, "-n", 50) as server:
            wait_until(lambda: listens_on(18515))
            client = anyverbs("run", "--trace", self.trace, *arguments, "-n", 50, "127.0.0.1")
            self.assertEqual((client.returncode, server.wait(30)), (0, 0), client.stderr)
        return read_trace(self.trace)

    def test_request__has_its_line_its_values_and_its_poll(self):
        lines = (SOURCE / "tests/diag/sample.c").read_text().splitlines()
        line = next(n for n, text in enumerate(lines, 1) if "the site" in text)
        slices = self.trace_sample(SAMPLE, "write")
        write, = named(slices, "RDMA WRITE")
        self.assertEqual(write.place, f"sample.c:{line}")
        self.assertEqual(write.process, f"{SAMPLE.name} on {socket.gethostname()}")
        self.assertRegex(write.track, r"^QP 0x[0-9a-f]{6} \(RC, anyverbs0\)$")
        self.assertEqual(write.details["bytes"], 4096)
        self.assertEqual(write.details["remote"] - write.details["local"], 4096)
        self.assertEqual([each.name for each in write.arrows], ["request polled"])
        self.assertLessEqual(write.end, write.arrows[0].start)
        self.assertLess(abs(write.start / 1e9 - time.time()), 60)
        self.assertEqual([each.name for each in slices if each.track == write.track],
                         ["created", "INIT", "RTR", "RTS", "RDMA WRITE", "destroyed"])

    def test_failure__is_marked_and_explained_even_when_quiet(self):
        slices = self.trace_sample("--quiet", SAMPLE, "bad-key")
        self.assertEqual(named(slices, "IBV_WC_REM_ACCESS_ERR")[0].parent.name, "RDMA WRITE")
        message, = [each for each in slices if each.name.startswith("error[rkey-")]
        self.assertEqual(message.track, "messages")
        self.assertIn("rkey", message.details["cause"])

    def test_asynchronous_event__is_marked(self):
        event, = named(self.trace_sample("--fault", "break", SAMPLE, "write"), "IBV_EVENT_QP_FATAL")
        self.assertEqual(event.track, "asynchronous events")

    def test_held_request__shows_its_moments(self):
        slices = self.trace_sample("--fault", "delay=20ms", SAMPLE, "write")
        starts, = named(slices, "starts")
        self.assertGreaterEqual(starts.start - starts.parent.start, 20e6)

    def test_arrows__lead_from_each_send_to_its_receive(self):
        for transport in "rc", "uc", "ud", "srq":
            with self.subTest(transport):
                self.trace.unlink(missing_ok=True)
                slices = self.trace_pingpong(f"ibv_{transport}_pingpong")
                sends = named(slices, "sent" if transport == "uc" else "SEND")
                self.assertGreaterEqual(len(sends), 100)
                pairs = [(send, end) for send in sends for end in named(send.arrows, "received")]
                self.assertEqual(len(pairs), len(named(slices, "received")))
                self.assertGreaterEqual(len(pairs), 100)
                self.assertTrue(all(send.pid != end.pid for send, end in pairs))

    def test_arrows__cross_the_wire_between_named_hosts(self):
        script = """for t in rc ud; do
                ibv_${t}_pingpong -g 1 -n 20 -s 100 &
                until ss -Hltn | grep -q :18515; do sleep 0.02; done
                ssh host1 ibv_${t}_pingpong -g 1 -n 20 -s 100 host0 && wait $! || exit
            done"""
        result = anyverbs("cluster", "--wire", "--trace", self.trace, "sh", "-c", script)
        self.assertEqual(result.returncode, 0, result.stderr)
        arrows = [(send.process, end.process) for send in named(read_trace(self.trace), "SEND")
                  for end in named(send.arrows, "received")]
        self.assertEqual(Counter(arrows), {
            (f"ibv_{transport}_pingpong on host{host}",
             f"ibv_{transport}_pingpong on host{1 - host}"): 20
            for transport in ("rc", "ud") for host in (0, 1)})

    def test_rdma_cm__shows_its_events(self):
        with background("--trace", self.trace, "rping", "-s", "-a", "127.0.0.1", "-C", 2) as server:
            self.assertEqual(anyverbs("wait", 7174).returncode, 0)
            anyverbs("run", "--trace", self.trace, "rping", "-c", "-a", "127.0.0.1", "-C", 2)
            server.wait(30)
        events = [each.name for each in read_trace(self.trace)
                  if each.track == "rdma_cm" and each.pid == server.pid]
        self.assertEqual(events[:4], ["CONNECT_REQUEST", "CONNECT_REQUEST taken",
                                      "ESTABLISHED", "ESTABLISHED taken"])

    def test_killed_process__loses_nothing(self):
        with background("--trace", self.trace, SAMPLE, *["write"] * 300, "wait") as process:
            reach_wait(process)
        self.assertEqual(len(named(self.trace_sample(SAMPLE, "write"), "RDMA WRITE")), 301)

    def test_processes_killed_at_any_moment__leave_it_readable(self):
        for _ in range(5):
            size = self.trace.stat().st_size if self.trace.exists() else 0
            with background("--trace", self.trace, SAMPLE, "stream") as one, \
                    background("--trace", self.trace, SAMPLE, "stream") as two:
                wait_until(lambda: self.trace.exists() and self.trace.stat().st_size > size + 60000)
            self.assertEqual((one.returncode, two.returncode), (-9, -9))
        last, = named(self.trace_sample(SAMPLE, "no-receive"), "SEND")
        self.assertIsNotNone(last.end)

    def test_forked_child__has_its_own_process(self):
        writes = named(self.trace_sample(SAMPLE, "write", "fork", "write"), "RDMA WRITE")
        self.assertEqual(len({each.pid for each in writes}), 2)
        self.assertEqual(len(writes), 3)

    def test_other_files__are_refused_and_left_alone(self):
        for content in b"notes\n", bytes(4096):
            self.trace.write_bytes(content)
            result = anyverbs("run", "--trace", self.trace, "true")
            self.assertEqual((result.returncode, self.trace.read_bytes()), (2, content))
            self.assertIn("something other than a trace", result.stderr)
        for path in os.devnull, self.directory:
            self.assertEqual(anyverbs("run", "--trace", path, "true").returncode, 2)


if __name__ == "__main__":
    unittest.main()
