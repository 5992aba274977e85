"""`anyverbs run --summary` and `--require-traffic`."""

import os
import re
import socket
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["AV_BUILD_DIR"])
TRAFFIC = str(BUILD / "tests/cli/traffic")
NOTHING = "0 requests of 0 B, 0 receives of 0 B, 0 errors"


def start(*arguments, **options):
    return subprocess.Popen(["anyverbs", "run", "--quiet", *arguments], text=True,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)


def finish(process):
    with process:
        try:
            return process.communicate(timeout=60)[1], process.returncode
        finally:
            process.kill()


def run(*arguments):
    return finish(start(*arguments))


def pair(server, caller):
    ends = socket.socketpair()
    with ends[0], ends[1]:
        processes = [start(*command, stdin=end) for command, end in zip((server, caller), ends)]
    return [finish(process) for process in processes]


def line(text):
    return f"anyverbs: summary: {text}\n"


class Summary(unittest.TestCase):
    def test_exact_counts(self):
        self.assertEqual(run("--summary", TRAFFIC, "connect", "write", "send", "fail"),
                         (line("1 process, 2 QPs, 17 requests of 1 MiB (100% mapped), "
                               "1 receive of 100 B, 1 error"), 0))

    def test_nothing(self):
        self.assertEqual(run("--summary", "sh", "-c", "exit 7"),
                         (line(f"0 processes, 0 QPs, {NOTHING}"), 7))
        self.assertEqual(list(Path.cwd().glob("anyverbs-run-*")), [])

    def test_children_count_even_if_they_are_killed(self):
        script = '"$0" connect write fork connect write die; "$0" connect write'
        self.assertIn("3 processes, 6 QPs, 48 requests of 3 MiB",
                      run("--summary", "sh", "-c", script, TRAFFIC)[0])

    def test_a_program_that_dies_by_a_signal(self):
        output, status = run("--summary", "--require-traffic", TRAFFIC, "connect", "send", "die")
        self.assertEqual(status, -9)
        self.assertIn("1 request of 100 B", output)

    def test_the_share_follows_the_way(self):
        for way, share in ("mapped", 100), ("attach", 0), ("copy", 0):
            with self.subTest(way):
                caller = pair(["--memory", way, TRAFFIC, "serve"],
                              ["--memory", way, "--summary", TRAFFIC, "call"])[1]
                self.assertIn(f"17 requests of 1 MiB ({share}% mapped)", caller[0])

    def test_nested_runs(self):
        script = 'anyverbs run --summary "$0" connect write; anyverbs run "$0" connect send'
        inner, outer = run("--summary", "sh", "-c", script, TRAFFIC)[0].splitlines()
        self.assertIn("1 process, 2 QPs, 16 requests", inner)
        self.assertIn("2 processes, 4 QPs, 17 requests", outer)

    def test_scif(self):
        output, status = run("--summary", "--require-traffic",
                             os.environ["AV_SOURCE_DIR"] + "/examples/scif-transfer/run-example")
        self.assertEqual(status, 0, output)
        self.assertRegex(output, r"4 processes, 0 QPs, \d+ requests of 19 MiB")

    def test_env_refuses(self):
        result = subprocess.run(["anyverbs", "env", "--summary"], capture_output=True, text=True)
        self.assertEqual(result.returncode, 2)
        self.assertIn("--summary", result.stderr)


class RequireTraffic(unittest.TestCase):
    def test_without_traffic(self):
        for steps, reason in [([], "no process opened the device"),
                              (["open"], "the device was opened, but"),
                              (["connect"], "QPs were created, but"),
                              (["connect", "fail"], "every request failed")]:
            with self.subTest(steps):
                output, status = run("--require-traffic", TRAFFIC, *steps)
                self.assertEqual(status, 1)
                self.assertRegex(output, rf"\Aanyverbs: error: --require-traffic: {reason}.*\n\Z")

    def test_with_traffic(self):
        self.assertEqual(run("--require-traffic", "--check", TRAFFIC, "connect", "send"), ("", 0))

    def test_the_failure_of_the_program_wins(self):
        self.assertEqual(run("--require-traffic", "sh", "-c", "exit 77")[1], 77)

    def test_a_target_that_posts_nothing(self):
        for steps in ["serve"], ["fork", "serve", "linger", "die"]:
            with self.subTest(steps):
                server = pair(["--summary", "--require-traffic", TRAFFIC, *steps],
                              [TRAFFIC, "call"])[0]
                self.assertEqual(server, (line(f"1 process, 1 QP, {NOTHING}; it served the "
                                               "requests of other programs"), 0))

    def test_traffic_of_another_run_does_not_count(self):
        with start(TRAFFIC, "connect", "write", "linger") as other:
            self.assertEqual(run("--require-traffic", TRAFFIC, "connect")[1], 1)
            other.kill()


class Wire(unittest.TestCase):
    def test_between_two_hosts(self):
        script = """ip link add near type veth peer name far && ip link set near up &&
            ip address add 192.0.2.1/24 dev near && mount -t tmpfs none /run &&
            ip netns add far && ip link set far netns far && ip -n far link set far up &&
            ip -n far address add 192.0.2.2/24 dev far"""
        subprocess.run(script, shell=True, check=True)
        counted = ["anyverbs", "run", "--summary", "--require-traffic"]
        server, caller = pair(
            ["ip", "netns", "exec", "far", *counted, "--net", "far", "--fabric", "far", TRAFFIC,
             "serve"], [*counted, "--net", "near", TRAFFIC, "call"])
        self.assertEqual((server[1], caller[1]), (0, 0), server[0] + caller[0])
        self.assertTrue(re.search(r"17 requests of .* \(0% mapped, 100% on the wire\)", caller[0]))


if __name__ == "__main__":
    unittest.main()
