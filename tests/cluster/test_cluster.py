"""`anyverbs cluster`, its ssh, `link` and `host`, as an unprivileged user meets them."""

import json
import os
import pty
import signal
import subprocess
import time
import unittest
from pathlib import Path

from support import PORTS, Case, call

# A program that holds a connection to host1 open.
RPING = """
ssh -n host1 rping -s >/dev/null 2>&1 &
until_true 'anyverbs ps | grep -q listening'
rping -c -a host1-eth1 >/dev/null 2>&1 &
until_true '[ $(anyverbs ps | grep -c RTS) = 2 ]'
"""


def processes_named(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if word.encode() in path.read_bytes() else []
        except OSError:
            pass
    return found


class Hosts(Case):
    def test_hosts__each_has_its_own_identity(self):
        facts = ("hostname; cat /etc/hostname /proc/sys/kernel/random/boot_id; "
                 "readlink /proc/self/ns/ipc; stat -c %d /dev/shm; cat /sys/class/net/eth*/address "
                 f"/sys/class/infiniband/*/node_guid {PORTS}/lid {PORTS}/gids/0")
        lines = self.lines(f"for h in $(cat $ANYVERBS_HOSTFILE); do ssh $h '{facts}'; done",
                           "--hosts", "3", "--devices", "2")
        self.assertEqual([lines[0::13], lines[1::13]], [["host0", "host1", "host2"]] * 2)
        self.assertEqual(len(set(lines)), 3 * 12)

    def test_user__keeps_uid_files_directory_and_limits(self):
        Path("here").mkdir()
        script = "id -u; pwd; umask; ulimit -Sn; echo $ANYVERBS_HOSTS; ssh host1 touch $PWD/made"
        result = call("sh", "-c", 'cd here; umask 027; ulimit -Sn 300; exec "$@"', "sh",
                      "anyverbs", "cluster", "sh", "-c", script)
        self.assertEqual(result.stdout.split(), [str(os.getuid()), os.path.abspath("here"), "0027",
                                                 "300", "host0,host1"])
        self.assertEqual(Path("here/made").stat().st_uid, os.getuid())

    def test_host__is_not_taken_from_a_copied_environment(self):
        lines = self.lines("""export -p >variables
            ssh host1 'sh -c ". ./variables; ibv_devinfo"' | awk '/port_lid/ { print $2 }'""")
        self.assertEqual(lines, ["2"])

    def test_network__joins_every_address_and_nothing_else(self):
        lines = self.lines("""
            ip -o link | cut -d: -f2 | cut -d@ -f1 | grep -v 'tunl\\|sit\\|gre\\|vti\\|tnl\\|erspan'
            ip route | grep -c via || :
            ssh -n host1 'busybox nc -l -p 7000 >heard' &
            until_true 'echo hello | busybox nc host1-eth1 7000 2>/dev/null'
            wait; cat heard""", "--devices", "2")
        self.assertEqual([line.strip() for line in lines], ["lo", "eth0", "eth1", "0", "hello"])

    def test_sysfs__a_static_program_sees_devices_state_and_counters(self):
        lines = self.lines(f"""
            on_host1() {{ ssh host1 busybox sh -c "'$1'"; }}
            on_host1 'busybox readlink -f /sys/class/infiniband/mlx5_1/device/driver'
            on_host1 'test -c /dev/infiniband/uverbs1 -a -d /sys/devices/system/cpu/cpu0'
            anyverbs link down host1/mlx5_0
            on_host1 'busybox cat {PORTS}/state'
            anyverbs link remove host1/mlx5_0
            on_host1 'echo /sys/class/infiniband/* /dev/infiniband/uverbs*'
            anyverbs link
            anyverbs link restore host1/mlx5_0
            on_host1 'busybox cat {PORTS}/state'
            anyverbs link
            {RPING}
            until_true "on_host1 'busybox cat {PORTS}/counters/port_rcv_data' | grep -qv '^0$'"
            """, "--devices", "2", "--as", "mlx5")
        self.assertEqual(lines, [
            "/sys/bus/pci/drivers/mlx5_core", "1: DOWN", "4: ACTIVE",
            "/sys/class/infiniband/mlx5_1 /dev/infiniband/uverbs1", "host1/mlx5_0 removed",
            "4: ACTIVE", "4: ACTIVE", "Every link is up."])

    def test_crash__ends_the_host_and_restore_boots_another(self):
        lines = self.lines("""
            boot_id() { ssh host1 cat /proc/sys/kernel/random/boot_id; }
            first=$(boot_id)
            ssh -n host1 'touch /dev/shm/file; setsid sleep 91 & touch ready; wait' & victim=$!
            ssh -n host1 'ssh host2 "touch also; sleep 92"' &
            until_true 'test -e ready -a -e also'
            anyverbs host crash host1
            wait $victim || echo $?
            ssh host1 true || echo $?
            ps -eo args | grep '^sleep 9'
            anyverbs link
            anyverbs host restore host1
            test "$first" != "$(boot_id)"
            ssh host1 'ls /dev/shm; ibv_devinfo | grep -c PORT_ACTIVE'""", "--hosts", "3")
        self.assertEqual(lines, ["255", "255", "sleep 92", "host1 crashed", "1"])

    def test_size__more_ports_than_one_bridge_takes(self):
        self.lines("""ssh -n host32 ibv_rc_pingpong -d anyverbs15 -g 1 -n 10 &
            until_true 'ssh host32 ss -ltn | grep -q 18515'
            ibv_rc_pingpong -g 1 -n 10 host32; wait $!""",
                   "--hosts", "33", "--devices", "16", "--wire")


class Ssh(Case):
    def test_ssh__status_streams_directory_and_words(self):
        lines = self.lines("""
            ssh host1 exit 7 || echo $?
            ssh host1 'kill $$' || echo $?
            echo input | ssh -2 -a -x -o BatchMode=yes -l me me@host1 -p22 -- tr a-z A-Z
            echo input | ssh -n 10.0.0.2 wc -c
            echo hostname | ssh host1
            ssh -- host1 echo -n a '"b  c"' '>&2'
            cd /; OTHER=1 ANYVERBS_QUIET=1 ssh localhost 'echo $PWD ${OTHER-no} $ANYVERBS_QUIET'
            """)
        self.assertEqual(lines, ["7", "255", "INPUT", "0", "host1", f"{os.environ['HOME']} no 1"])
        self.assertEqual(self.stderr, "a b  c")

    def test_ssh__a_killed_client_hangs_up_but_a_daemon_stays(self):
        self.lines("""
            ssh host1 'sleep 93 >/dev/null 2>&1 &'
            ssh -n host1 sleep 94 &
            until_true 'pgrep -xf "sleep 94"'
            kill $!
            until_true '! pgrep -xf "sleep 94"'
            pgrep -xf "sleep 93"
            """)

    def test_ssh__refusals(self):
        for words, text in [
            (["host2", "true"], "host0 to host1"), (["10.1.0.1", "true"], "no host"),
            (["-L", "1:host1:2", "host1"], "-L"), ([], "usage"), (["-l"], "value"),
        ]:
            with self.subTest(words):
                self.assert_refused(call("anyverbs", "cluster", "ssh", *words), 255, text)

    def test_terminal__a_shell_and_a_login_have_job_control(self):
        pid, terminal = pty.fork()
        if not pid:
            os.execvpe("anyverbs", ["anyverbs", "cluster"], {**os.environ, "SHELL": "/bin/bash"})
        signal.alarm(60)
        heard = b""
        for keys, awaited in [("echo ${HOSTNAME}_$((6 * 7)); ssh host1\n", "@host1"),
                              ("sh -c 'echo ${0}_runs; exec sleep 95' $HOSTNAME\n", "host1_runs"),
                              ("\x03", "^C"), ("echo status_$?; exit\n", "status_130"),
                              ("", "@host0"), ("exit 5\n", "exit 5")]:
            os.write(terminal, keys.encode())
            while awaited.encode() not in heard:
                heard += os.read(terminal, 4096)
            heard = heard.partition(awaited.encode())[2]
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 5)
        signal.alarm(0)


class Life(Case):
    def start(self, *options):
        """A cluster with a sleeper on each host, and a word that all their command lines have."""
        word = f"{os.getpid()}.{time.monotonic_ns()}"
        script = f"ssh -n host1 'setsid sleep {word} &'; ibv_devinfo >&2; echo; exec sleep {word}"
        launcher = subprocess.Popen(["anyverbs", "cluster", *options, "sh", "-c", script],
                                    stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.addCleanup(launcher.stdout.close)
        launcher.stdout.readline()
        return launcher, word

    def test_end__status_and_signal_are_the_commands(self):
        self.assertEqual(call("anyverbs", "cluster", "sh", "-c", "exit 9").returncode, 9)
        self.assert_refused(call("anyverbs", "cluster", "./absent"), 127, "absent")
        launcher, word = self.start()
        launcher.terminate()
        self.assertEqual((launcher.wait(), processes_named(word)), (-signal.SIGTERM, []))

    def test_end__sigkill_leaves_nothing(self):
        def traces():
            network = os.stat("/proc/self/ns/net").st_ino
            own = Path("/dev/shm").glob(f"anyverbs-{os.getuid()}-net{network}")
            return [*own, *Path().rglob("*"), Path("/proc/self/mountinfo").read_text()]

        before = traces()
        launcher, word = self.start("--wire", "--check", "--summary")
        self.assertGreaterEqual(len(processes_named(word)), 4)
        launcher.kill()
        launcher.wait()
        deadline = time.monotonic() + 20
        while processes_named(word) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual((processes_named(word), traces()), ([], before))

    def test_start__from_a_shell_that_has_the_device(self):
        result = call("anyverbs", "run", "anyverbs", "cluster", "ssh", "host1", "ibv_devinfo")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertRegex(result.stdout, r"port_lid:\s+2\n")

    def test_check__a_finding_on_another_host_fails_the_run(self):
        result = call("anyverbs", "cluster", "--check", "ssh", "host1",
                      'printf x >>"$ANYVERBS_FINDINGS"')
        self.assert_refused(result, 1, "1 finding")

    def test_refused__one_message_says_how_to_allow_namespaces(self):
        result = call("unshare", "--map-current-user", "--keep-caps", "sh", "-c",
                      "echo 0 >/proc/sys/user/max_user_namespaces; exec anyverbs cluster true")
        self.assert_refused(result, 125, "seccomp=unconfined")
        self.assertIn("apparmor_restrict_unprivileged_userns", result.stderr)

    def test_options__bad_values(self):
        inside = ["cluster", "anyverbs"]
        for words, text in [
            (["cluster", "--hosts", "0"], "1 to 256"), (["cluster", "--hosts", "257"], "1 to 256"),
            (["cluster", "--hosts", "2x"], '"2x"'), (["cluster", "--devices", "17"], "1 to 16"),
            (["cluster", "--hosts", "256", "--devices", "5"], "1024"),
            (["cluster", "--net", "lo"], "--wire"), (["cluster", "--fabric", "f"], "its own"),
            (["cluster", "--wire", "--link", "infiniband"], "RoCEv2"),
            (["cluster", "--as", "efa"], "mlx5"), (["cluster", "--report", "."], "--report"),
            ([*inside, "cluster"], "already"), ([*inside, "host", "crash", "host2"], "host1"),
            ([*inside, "link", "down", "anyverbs1"], "anyverbs0"),
            ([*inside, "link", "down", "host01/anyverbs0"], "no host"),
            (["host", "crash", "host1"], "inside"), (["host", "melt", "host1"], '"melt"'),
            (["link", "down"], "one device"), (["link", "down", "eth0"], '"eth0"'),
            (["link", "down", "anyverbs0:3"], "no port"),
            (["link", "remove", "anyverbs0:1"], "whole"),
            (["run", "--net", "lo,,lo", "true"], "missing"),
            (["run", "--net", "lo, lo", "true"], "twice"),
            (["run", "--net", "lo", "--devices", "2", "true"], "names 1"),
        ]:
            with self.subTest(words):
                self.assert_refused(call("anyverbs", *words), 2, text)


class Tools(Case):
    def test_fault__strikes_one_device_of_one_host(self):
        Path("pair").write_text("""ibv_rc_pingpong -d $1 -n 5 >/dev/null 2>&1 &
            until ss -ltn | grep -q 18515; do sleep 0.02; done
            ibv_rc_pingpong -d $1 -n 5 localhost >/dev/null 2>&1; echo $?
            kill $! 2>/dev/null; wait""")
        lines = self.lines("for h in 0 1; do for d in 0 1; do ssh host$h sh pair anyverbs$d; "
                           "done; done",
                           "--devices", "2", "--fault", "fail:host=host1:device=anyverbs1")
        self.assertEqual(lines, ["0", "0", "0", "1"])
        for spec in ("fail:host=host2", "fail:device=anyverbs1"):
            result = call("anyverbs", "cluster", "--fault", spec, "true")
            self.assertEqual(result.returncode, 2)
            self.assertIn("there is no such", result.stderr)

    def test_ps_and_top__name_hosts_and_devices(self):
        for wire in ([], ["--wire"]):
            lines = self.lines(RPING + "anyverbs ps; anyverbs top --count 1 --interval 0.2; "
                               "anyverbs ps --json >listing", "--devices", "2", *wire)
            text = "\n".join(lines)
            self.assertRegex(text, r"pid \d+ rping on host1")
            self.assertRegex(text, r"RTS +anyverbs1 +0x\w+ pid \d+ on host0")
            self.assertRegex(text, r"\d+ +host1 +rping")
            self.assertRegex(text, r"host1/anyverbs1 +up +[1-9]")
            listing = json.loads(Path("listing").read_text())["processes"]
            self.assertEqual(sorted((each["host"], each["qps"][0]["device"]) for each in listing),
                             [("host0", "anyverbs1"), ("host1", "anyverbs1")])

    def test_link__a_program_hears_why_there_is_no_device(self):
        self.lines("anyverbs link remove anyverbs0; ibv_devices")
        self.assertIn("anyverbs link remove", self.stderr)

    def test_lstopo__places_each_device_with_and_without_a_cluster(self):
        for command in ("run", "cluster"):
            result = call("anyverbs", command, "--devices", "2", "--as", "mlx5",
                          "lstopo-no-graphics")
            self.assertRegex(result.stdout,
                             r'(?s)PCI 00a7:01:00.0 \(InfiniBand\)\s+OpenFabrics "mlx5_0"'
                             r'.*PCI 00a7:11:00.0 \(InfiniBand\)\s+OpenFabrics "mlx5_1"')


if __name__ == "__main__":
    unittest.main()
