"""Daemons that drop root, groups and strangers. It needs a root that can become other users."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["AV_BUILD_DIR"])
# A copy that every user can run, wherever the checkout is.
PREFIX = Path.cwd() / "prefix"
ANYVERBS = str(PREFIX / "bin/anyverbs")
DAEMON = str(PREFIX / "bin/users_daemon")
ALICE, BOB, STRANGER, TEAM = 60001, 60002, 60003, 60010


def setUpModule():
    shutil.copytree(BUILD / "bin", PREFIX / "bin")
    shutil.copytree(BUILD / "lib/anyverbs", PREFIX / "lib/anyverbs", symlinks=True)
    shutil.copy(BUILD / "tests/users/users_daemon", DAEMON)
    subprocess.run(["chmod", "-R", "a+rX", PREFIX], check=True)
    os.environ.pop("ANYVERBS_FABRIC")
    os.umask(0o077)


def as_user(user, *groups):
    return ["setpriv", f"--reuid={user}", f"--regid={user}",
            f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"]


def run(*options):
    return [ANYVERBS, "run", *options, "--"]


def daemon(steps):
    return [DAEMON, *steps.split()]


def call(*command, **options):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, timeout=60,
                          stderr=subprocess.STDOUT, **options)


class Case(unittest.TestCase):
    def setUp(self):
        subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
        self.addCleanup(subprocess.run, ["umount", "-l", "/dev/shm"], check=True)
        self.closed = Path(tempfile.mkdtemp())
        self.open = Path(tempfile.mkdtemp())
        self.open.chmod(0o1777)

    def start(self, command, **options):
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE,
                                   stderr=subprocess.STDOUT, text=True, **options)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def pair(self, first, second):
        """Both must succeed. Returns what they printed."""
        ends = socket.socketpair()
        with ends[0], ends[1]:
            processes = [self.start(command, stdin=end)
                         for command, end in zip((first, second), ends)]
        output = "".join(process.communicate(timeout=60)[0] for process in processes)
        self.assertFalse(any(process.returncode for process in processes), output)
        return output

    def expect_silent_pair(self, first, second):
        self.assertEqual(self.pair(first, second), "")

    def expect_refusal(self, command, text):
        result = call(*command, "ibv_devinfo")
        self.assertEqual(result.returncode, 2, result.stdout)
        self.assertIn(text, result.stdout)

    def places(self):
        """The default fabric, one that we make, one that the user made, one behind a closed door"""
        return [[], ["--fabric", self.open / "fabric"], ["--fabric", tempfile.mkdtemp()],
                ["--fabric", self.closed / "fabric"]]


class DroppingRoot(Case):
    def test_before_and_after_opening(self):
        for place in self.places():
            for steps in ("setuid={} sysfs xrcd talk", "sysfs open setuid={} sysfs xrcd talk",
                          "open setresuid={} fork talk", "close seteuid={} talk",
                          "syscall={} talk"):
                with self.subTest(place=place, steps=steps):
                    self.expect_silent_pair([*run(*place), *daemon(steps.format(ALICE))],
                                            [*run(*place), *daemon(steps.format(BOB))])

    def test_one_end_stays_root(self):
        for options in [], ["--link", "roce"]:
            self.expect_silent_pair([*run(*options), *daemon(f"setuid={ALICE} talk")],
                                    [*run(*options), *daemon("talk")])

    def test_while_connected(self):
        for way in "mapped", "attach", "copy":
            with self.subTest(way):
                self.expect_silent_pair(
                    [*run("--memory", way), *daemon(f"talk setuid={ALICE} talk")],
                    [*run("--memory", way), *daemon(f"talk setuid={BOB} talk")])

    def test_then_closing_descriptors_and_clearing_the_environment(self):
        self.expect_silent_pair([*run(), *daemon(f"clearenv syscall={ALICE} close talk")],
                                [*run(), *daemon("talk")])

    def test_before_exec(self):
        for place in self.places():
            with self.subTest(place):
                self.expect_silent_pair([*run(*place), *as_user(ALICE), *daemon("talk")],
                                        [*run(*place), *as_user(BOB), *run(), *daemon("talk")])

    def test_under_env(self):
        for place in self.places():
            with self.subTest(place):
                shell = ["sh", "-c", call(ANYVERBS, "env", *place).stdout + 'exec "$@"', "sh"]
                self.expect_silent_pair([*shell, *as_user(ALICE), *daemon("talk")],
                                        [*shell, *daemon(f"open setuid={BOB} talk")])

    def test_in_a_new_network_namespace(self):
        script = ('ip link set lo up; "$@" rping -s -C 3 -V -p 7000 & "$0" wait 7000 && '
                  'rping -c -a 127.0.0.1 -C 3 -V -p 7000 && wait $!')
        result = call(*run(), "unshare", "--net", "sh", "-c", script, ANYVERBS, *as_user(ALICE))
        self.assertEqual(result.returncode, 0, result.stdout)

    def test_output_files_stay_writable(self):
        report, capture = self.closed / "report", self.closed / "capture"
        result = call(*run("--report", report, "--pcap", capture, "--check"), *as_user(ALICE),
                      *daemon("scribble"))
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertIn("made 1 finding", result.stdout)
        self.assertTrue(json.loads(report.read_text().splitlines()[0])["finding"])
        self.assertGreater(capture.stat().st_size, 4096)

    def test_the_summary_counts_other_users(self):
        counted = run("--summary", "--require-traffic")
        output = self.pair([*counted, *as_user(ALICE), *daemon("talk")],
                           [*counted, *daemon(f"setuid={BOB} talk")])
        self.assertRegex(output, r"\A(anyverbs: summary: 1 process, 1 QP, [1-9].*\n){2}\Z")

    def test_a_directory_of_the_user_keeps_its_mode(self):
        self.assertEqual(call(*run("--fabric", self.closed), "ibv_devinfo").returncode, 0)
        self.assertEqual(self.closed.stat().st_mode & 0o777, 0o700)

    def test_out_of_reach_is_explained(self):
        result = call(*run("--fabric", self.closed / "fabric"),
                      *daemon(f"setuid={ALICE} close open"))
        self.assertNotEqual(result.returncode, 0)
        self.assertIn(f"uid {ALICE} cannot reach the fabric directory", result.stdout)


class Groups(Case):
    def test_members_reach_each_other(self):
        own = self.open / "own"
        own.mkdir()
        os.chown(own, ALICE, ALICE)
        common = self.open / "common"
        common.mkdir()
        os.chown(common, 0, TEAM)
        common.chmod(0o2770)
        for place in [], ["--fabric", self.open / "new"], ["--fabric", own], ["--fabric", common]:
            with self.subTest(place):
                launch = run("--group", TEAM, *place)
                call(*as_user(ALICE, TEAM), *launch, "true", check=True)
                self.expect_silent_pair([*as_user(ALICE, TEAM), *launch, *daemon("xrcd talk")],
                                        [*as_user(BOB, TEAM), *launch, *daemon("sysfs xrcd talk")])

    def test_first_members_start_at_once(self):
        launch = run("--group", TEAM)
        self.expect_silent_pair([*as_user(ALICE, TEAM), *launch, *daemon("talk")],
                                [*as_user(BOB, TEAM), *launch, *daemon("talk")])

    def test_by_name_and_with_a_daemon_outside_the_group(self):
        launch = run("--group", "daemon")
        self.expect_silent_pair([*launch, *daemon(f"setuid={ALICE} talk")],
                                [*as_user(BOB, "daemon"), *launch, *daemon("talk")])

    def test_ps(self):
        call(*as_user(ALICE, TEAM), *run("--group", TEAM), "true", check=True)
        self.start([*as_user(ALICE, TEAM), *run("--group", TEAM), "rping", "-s", "-p", "7000"])
        call(*as_user(BOB, TEAM), ANYVERBS, "wait", "--group", TEAM, 7000, check=True)
        self.assertIn("rping", call(*as_user(BOB, TEAM), ANYVERBS, "ps", "--group", TEAM).stdout)

    def test_refusals(self):
        shared, private = self.open / "shared", self.open / "private"
        call(*as_user(ALICE, TEAM), *run("--group", TEAM, "--fabric", shared), "true", check=True)
        call(*as_user(STRANGER), *run("--fabric", private), "true", check=True)
        self.expect_refusal([*as_user(STRANGER), *run("--group", TEAM)], "not a member")
        self.expect_refusal(run("--group", "no such group"), "name or number of a group")
        self.expect_refusal([*as_user(ALICE, TEAM), *run("--fabric", shared)],
                            f"say --group {TEAM}")
        self.expect_refusal([*as_user(BOB, TEAM), *run("--fabric", shared)], "another user")
        self.expect_refusal([*as_user(BOB), *run("--group", BOB, "--fabric", shared)],
                            "has not shared it")

    def test_a_stranger_cannot_supply_the_fabric(self):
        home = f"/dev/shm/anyverbs-group{TEAM}"
        call(*as_user(STRANGER), *run("--group", STRANGER, "--fabric", home), "true", check=True)
        self.expect_refusal(run("--group", TEAM), f"shared with group {STRANGER}")
        os.chmod(f"{home}/anyverbs-key", 0o644)
        self.expect_refusal([*as_user(BOB, TEAM), *run("--group", TEAM)], "open to other users")


class Network(Case):
    """Each case has an interface, and so a port daemon, of its own."""

    def setUp(self):
        super().setUp()
        self.net = ["--net", "users0"]
        subprocess.run("ip link add users0 type veth peer name users1 && "
                       "ip address add 192.0.2.1/24 dev users0 && ip link set users0 up && "
                       "ip link set users1 up", shell=True, check=True)
        self.addCleanup(subprocess.run, ["ip", "link", "delete", "users0"], check=True)

    def serve(self, command, *options):
        self.start([*command, "rping", "-s", "-p", "7000"])
        call(ANYVERBS, "wait", *options, 7000, check=True)

    def test_daemons_that_drop_root(self):
        launch = run(*self.net, "--fabric", self.closed / "fabric")
        self.expect_silent_pair([*launch, *daemon(f"setuid={ALICE} talk")],
                                [*launch, *as_user(BOB), *daemon("talk")])

    def test_members_of_a_group(self):
        launch = run(*self.net, "--group", TEAM)
        self.serve([*as_user(ALICE, TEAM), *launch], "--group", TEAM)
        self.expect_silent_pair([*as_user(BOB, TEAM), *launch, *daemon("talk")],
                                [*launch, *daemon("talk")])

    def test_a_stranger_is_refused(self):
        self.serve(run(*self.net))
        # With a key of its own it trusts root's daemon, which must then do the refusing.
        for options in [], ["--group", STRANGER]:
            result = call(*as_user(STRANGER), *run(*self.net, *options), *daemon("open"))
            self.assertNotEqual(result.returncode, 0)
            self.assertIn("another user's anyverbs has it", result.stdout)


class Strangers(Case):
    def test_a_message_to_another_user_fails_and_is_explained(self):
        for first in run(), [*as_user(ALICE), *run()]:
            output = self.pair([*first, *daemon("miss")],
                               [*as_user(STRANGER), *run(), *daemon("miss")])
            self.assertEqual(output.count("probably in another fabric"), 2, output)
            self.assertIn(f"uid {STRANGER}", output)

    def test_nothing_shows_the_key(self):
        for options in [], ["--fabric", self.open / "fabric"], ["--group", TEAM]:
            with self.subTest(options):
                server = self.start([*run(*options), *as_user(ALICE), "rping", "-s", "-p", "7000"])
                call(ANYVERBS, "wait", *options, 7000, check=True)
                key = call(*run(*options), "printenv", "ANYVERBS_FABRIC_KEY").stdout.strip()[-32:]
                self.assertRegex(key, "^[0-9a-f]{32}$")
                seen = call(*as_user(STRANGER), "sh", "-c",
                            f"find /dev/shm {self.open}; cat /dev/shm/*/anyverbs-key "
                            f"{self.open}/*/anyverbs-key /proc/net/unix /proc/{server.pid}/environ;"
                            f"ls -l /proc/{server.pid}/fd", errors="replace").stdout
                self.assertIn("anyverbs-member-", seen)
                self.assertNotIn(key, seen)
                told = call(*run(*options), "sh", "-c", 'realpath /sys/class/infiniband/*; '
                            '"$0" wait 1 --timeout 0', ANYVERBS).stdout
                self.assertNotIn(key, told)

    def test_a_wrong_key_admits_nobody(self):
        fabric = self.open / "fabric"
        call(*run("--fabric", fabric), "ibv_devinfo", check=True)
        self.expect_refusal([*as_user(STRANGER), "env", f"ANYVERBS_FABRIC_KEY=0:{'0' * 32}",
                             *run("--fabric", fabric)], "belongs to another user")


if __name__ == "__main__":
    if call(*as_user(ALICE), "true").returncode:
        print("skipped: this needs root, to become other users")
        sys.exit(77)
    unittest.main()
