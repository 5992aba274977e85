"""The sum example and `anyverbs wait`, as a user runs them."""

import os
import subprocess
import time
import unittest

EXAMPLES = os.path.join(os.environ["AV_BUILD_DIR"], "examples/bin")
RUNS = int(os.environ.get("SUM_RUNS", 1000))


def anyverbs(*arguments):
    return subprocess.run(["anyverbs", *arguments], capture_output=True, text=True, timeout=60)


def client(*arguments):
    return anyverbs("run", f"{EXAMPLES}/sum-client", *arguments)


class Programs(unittest.TestCase):
    def start(self, *arguments):
        process = subprocess.Popen(["anyverbs", *arguments], stderr=subprocess.PIPE, text=True)
        self.addCleanup(process.kill)
        return process

    def expect_success(self, process):
        self.assertEqual((process.communicate(timeout=60)[1], process.returncode), ("", 0))

    def expect_failure(self, result, status, text):
        self.assertEqual(result.returncode, status)
        self.assertIn(text, result.stderr)

    def add(self, a, b):
        server = self.start("run", f"{EXAMPLES}/sum-server")
        self.assertEqual(anyverbs("wait", "20079").returncode, 0)
        result = client("127.0.0.1", str(a), str(b))
        self.assertEqual((result.stdout, result.stderr), (f"{a} + {b} = {a + b}\n", ""))
        self.assertEqual(result.returncode, 0)
        self.expect_success(server)

    def test_sum__many_runs_in_a_row(self):
        for run in range(RUNS):
            self.add(run << 33, 7 - run)

    def test_sum__extremes(self):
        self.add(10**18, 10**18)
        self.add(-10**18, -10**18)

    def test_sum__bad_numbers(self):
        for text in "12x", "", "1.5", "9" * 30:
            self.expect_failure(client("127.0.0.1", "1", text), 1,
                                "the second number must be a whole number")

    def test_sum__no_server(self):
        self.expect_failure(client("127.0.0.1", "1", "2", "4321"), 1,
                            "no server listens on 127.0.0.1, port 4321")

    def test_sysfs__counters_follow_traffic(self):
        def packets():
            path = "/sys/class/infiniband/anyverbs0/ports/1/counters/port_xmit_packets"
            return int(anyverbs("run", "cat", path).stdout)

        server = self.start("run", f"{EXAMPLES}/sum-server", "5000")
        self.assertEqual(anyverbs("wait", "5000").returncode, 0)
        before = packets()
        self.add(1, 2)
        self.assertGreaterEqual(packets(), before + 2)
        self.assertEqual(client("127.0.0.1", "1", "2", "5000").returncode, 0)
        self.expect_success(server)

    def test_wait__returns_only_for_its_port(self):
        waiters = [self.start("wait", port) for port in ("5000", "5001")]
        time.sleep(0.1)
        self.assertIsNone(waiters[0].poll())
        server = self.start("run", f"{EXAMPLES}/sum-server", "5000")
        self.expect_success(waiters[0])
        self.assertIsNone(waiters[1].poll())
        self.expect_failure(anyverbs("wait", "--fabric", "other", "5000", "--timeout", "0"), 1,
                            "nothing listens")
        server.kill()
        server.communicate()
        self.expect_failure(anyverbs("wait", "5000", "--timeout", "0.05"), 1,
                            "nothing listens on rdma_cm port 5000 after 0.05 s")
        waiters[1].kill()
        waiters[1].communicate()

    def test_wait__bad_arguments(self):
        for arguments in ([], ["0"], ["65536"], ["http"], ["1", "2"], ["1", "--timeout"],
                          ["1", "--timeout", "soon"], ["1", "--timeout=-1"],
                          ["--timeout=nan", "1"]):
            self.expect_failure(anyverbs("wait", *arguments), 2, "anyverbs wait --help")


if __name__ == "__main__":
    unittest.main()
