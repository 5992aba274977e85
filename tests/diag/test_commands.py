"""Explanations, reports and the viewing commands, as a user meets them."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
BUILD = Path(os.environ["AV_BUILD_DIR"])
SAMPLE = BUILD / "tests/diag/diag_sample_O2"
PORT = "/sys/class/infiniband/anyverbs0/ports/1"


def anyverbs(*arguments, text="", **variables):
    return subprocess.run(["anyverbs", *map(str, arguments)], env={**os.environ, **variables},
                          capture_output=True, text=True, input=text, timeout=60)


@contextlib.contextmanager
def background(*arguments, **variables):
    with subprocess.Popen(["anyverbs", "run", *map(str, arguments)], text=True,
                          env={**os.environ, **variables}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield process
        finally:
            process.kill()


def reach_wait(process):
    for line in process.stdout:
        if line == "waiting\n":
            return
    raise AssertionError("the sample ended")


def on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    subprocess.run(["anyverbs", *map(str, arguments)], stdout=theirs, stderr=theirs, timeout=60,
                   env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables})
    output = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return output


def read_report(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Case(unittest.TestCase):
    def setUp(self):
        self.directory = Path(tempfile.mkdtemp())
        self.report = self.directory / "report.jsonl"
        os.environ["ANYVERBS_FABRIC"] = str(self.directory / "fabric")


class Messages(Case):
    def test_site__with_and_without_optimisation_now_and_later(self):
        lines = (SOURCE / "tests/diag/sample.c").read_text().splitlines()
        line = next(n for n, text in enumerate(lines, 1) if "the site" in text)
        for level in ("O0", "O2"):
            for mistake in ("bad-key", "no-receive"):
                sample = SAMPLE.with_name(f"diag_sample_{level}")
                stderr = anyverbs("run", sample, mistake).stderr
                self.assertRegex(stderr, rf"\n  at:    transfer \(sample.c:{line}\)")

    def test_site__of_a_stripped_program(self):
        subprocess.run(["strip", "-o", self.directory / "bare", SAMPLE], check=True)
        stderr = anyverbs("run", self.directory / "bare", "bad-key").stderr
        self.assertRegex(stderr, r"\n  at:    bare\+0x[0-9a-f]+\n")

    def test_site__in_cxx(self):
        for flags in ["-g", "-O0"], ["-g", "-O2"], ["-O0", "-static-libstdc++"]:
            program = self.directory / "cxx"
            subprocess.run(["c++", *flags, SOURCE / "tests/diag/sample.cpp", "-o", program,
                            "-libverbs"], check=True)
            self.assertRegex(anyverbs("run", program).stderr,
                             r"\n  at:    storage::messenger::Connection::create_queue \(.*\), "
                             r"called from storage::messenger::Worker<>::start<> \(")

    def test_repeats__are_counted_at_exit(self):
        stderr = anyverbs("run", "--report", self.report, SAMPLE, *["busy"] * 50).stderr
        self.assertEqual(stderr.count("warning[in-use]"), 1)
        self.assertIn("note[in-use]: 49 more like this: ibv_dealloc_pd was refused", stderr)
        self.assertEqual([entry.get("repeats") for entry in read_report(self.report)], [None, 49])

    def test_probe__is_shown_only_if_the_program_fails(self):
        self.assertEqual(anyverbs("run", SAMPLE, "probe").stderr, "")
        self.assertIn("note[unsupported]: ibv_create_qp failed with EOPNOTSUPP",
                      anyverbs("run", SAMPLE, "probe", "fail").stderr)

    def test_colour__only_on_a_terminal(self):
        self.assertNotIn("\x1b", anyverbs("run", SAMPLE, "bad-key", TERM="xterm").stderr)
        self.assertIn("\x1b[1;31merror[", on_terminal("run", SAMPLE, "bad-key"))
        self.assertNotIn("\x1b", on_terminal("run", SAMPLE, "bad-key", NO_COLOR="1"))

    def test_report__from_many_quiet_processes(self):
        program = self.directory / 'a"b\\\n\x1b[2J'
        shutil.copy(SAMPLE, program)
        result = anyverbs("run", "--quiet", "--report", self.report, "sh", "-c",
                          'for i in $(seq 16); do "$0" bad-key & done; wait', program)
        self.assertEqual(result.stderr, "")
        entries = read_report(self.report)
        self.assertEqual(len({entry["pid"] for entry in entries}), 16)
        for entry in entries:
            self.assertEqual((entry["program"], entry["severity"], entry["code"]),
                             (program.name, "error", "rkey-unknown"))
            self.assertEqual((entry["values"]["key"], entry["values"]["length"]), ("0x0", 4096))
            self.assertEqual(entry["stack"][0]["function"], "transfer")

    def test_check__only_a_bug_fails_the_run(self):
        clean = anyverbs("run", "--check", SAMPLE, "write")
        self.assertEqual((clean.returncode, clean.stderr), (0, ""))
        self.assertEqual(anyverbs("run", SAMPLE, "scribble").returncode, 0)
        self.assertEqual(anyverbs("run", "--check", "--quiet", SAMPLE, "scribble").returncode, 1)
        leaky = anyverbs("run", "--check", SAMPLE, "leave")
        self.assertEqual(leaky.returncode, 0)
        self.assertIn("warning[leak]", leaky.stderr)
        self.assertIn("1 PD, 1 memory region, 1 CQ, 1 QP", leaky.stderr)

    def test_fault__a_bad_spec_is_pointed_at(self):
        result = anyverbs("run", "--fault", "delay,fail:op=wirte", "echo", "ran")
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("\n  delay,fail:op=wirte\n                ^~~~~\n", result.stderr)

    def test_causes__each_of_the_device_is_provoked_by_a_test(self):
        tests = "".join(path.read_text() for path in (SOURCE / "tests").glob("*/*")
                        if path.suffix in (".c", ".py"))
        for area in ("device", "check"):
            causes = (SOURCE / f"src/cause/{area}.def").read_text()
            codes = re.findall(r'^AV_CAUSE\(\w+, "(.*?)"', causes, re.M)
            self.assertEqual([c for c in codes if not re.search(rf'["[]{c}["\]]', tests)], [])


class Explain(Case):
    def test_status__in_every_form(self):
        expected = anyverbs("explain", "12").stdout
        self.assertIn("IBV_WC_RETRY_EXC_ERR (12)", expected)
        self.assertIn("peer-exited", expected)
        self.assertNotIn("rkey-range", expected)
        for form in ("IBV_WC_RETRY_EXC_ERR", "retry_exc_err", "0xc",
                     "Failed status transport retry counter exceeded (12) for wr_id 2"):
            self.assertEqual(anyverbs("explain", *form.split()).stdout, expected)
        self.assertIn("(13)", anyverbs("explain", "-", text="RNR retry counter exceeded\n").stdout)

    def test_code__alone_or_in_a_message(self):
        expected = anyverbs("explain", "rkey-unknown").stdout
        self.assertIn("IBV_WC_REM_ACCESS_ERR (10)", expected)
        message = anyverbs("run", SAMPLE, "bad-key").stderr
        self.assertEqual(anyverbs("explain", "-", text=message).stdout, expected)

    def test_unknown(self):
        for word, text in [("rkey-rnage", 'did you mean "rkey-range"'), ("99", "no code"),
                           ("", "no code"), ("\x1b[2J" * 9999, "\\x1b[2J")]:
            result = anyverbs("explain", word)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(text, result.stderr)

    def test_page__is_current(self):
        self.assertTrue(
            anyverbs("explain", "--markdown").stdout == (SOURCE / "docs/errors.md").read_text(),
            "run: anyverbs explain --markdown >docs/errors.md")


class Views(Case):
    def processes(self):
        return json.loads(anyverbs("ps", "--json").stdout)["processes"]

    def test_ps__nothing(self):
        self.assertEqual(self.processes(), [])
        self.assertIn("No process", anyverbs("ps").stdout)

    def test_ps__objects_and_trouble(self):
        with background(SAMPLE, "write", "write", "no-receive", "wait") as sample:
            reach_wait(sample)
            process, = self.processes()
            text = anyverbs("ps").stdout
        qp, region = process["qps"][0], process["regions"][0]
        self.assertEqual(process["pid"], sample.pid)
        self.assertEqual(qp["peer"], {"qp": qp["number"], "pid": sample.pid, "host": None})
        self.assertEqual((qp["state"], qp["errors"], qp["last_cause"], qp["sent_bytes"]),
                         ("ERR", 1, "no-receive", 8192))
        self.assertGreater(qp["rnrs"], 0)
        self.assertEqual(process["tolerances"]["late-receive"], 1)
        self.assertEqual((region["length"], region["way"]), (65536, "mapped"))
        self.assertRegex(text, rf"0x{qp['number']:06x} +RC +ERR .* 0/4 +0/4 +1 .*no-receive\n")

    def test_ps__flushed_receives_do_not_wait(self):
        with background(SAMPLE, "receive", "receive", "wait", "bad-key", "wait") as sample:
            reach_wait(sample)
            self.assertRegex(anyverbs("ps").stdout, r" RTS .* 0/\d+ +2/\d+ ")
            sample.stdin.write("\n")
            sample.stdin.flush()
            reach_wait(sample)
            self.assertRegex(anyverbs("ps").stdout, r" ERR .* 0/\d+ +0/\d+ ")

    def test_ps__the_way_follows_the_option(self):
        with background("--memory", "copy", SAMPLE, "wait") as sample:
            reach_wait(sample)
            self.assertEqual(self.processes()[0]["regions"][0]["way"], "copy")

    def test_ps__listeners_and_a_stopped_process(self):
        with background("rping", "-s", "-a", "127.0.0.1", "-p", 7001), \
                background(SAMPLE, "wait") as stopped:
            reach_wait(stopped)
            stopped.send_signal(signal.SIGSTOP)
            self.assertEqual(anyverbs("wait", 7001).returncode, 0)
            found = {process["name"]: process for process in self.processes()}
        self.assertEqual(found.pop("rping")["listeners"][0]["address"], "127.0.0.1:7001")
        self.assertEqual([(p["pid"], p["answered"]) for p in found.values()],
                         [(stopped.pid, False)])

    def test_top__shows_what_happened_between_two_looks(self):
        with background(SAMPLE, "write", "wait", "write", "bad-key", "wait") as sample, \
                background("anyverbs", "top", "--interval", 0.1, "--count", 300) as top:
            reach_wait(sample)
            rows = (line.split() for line in top.stdout if "diag_sample" in line)
            next(row for row in rows if row[3] == "0")
            sample.stdin.write("\n")
            sample.stdin.flush()
            self.assertEqual(next(row for row in rows if row[4] != "0")[5], "KiB")
            self.assertEqual(next(row for row in rows if row[-3] != "0")[0], str(sample.pid))

    def test_top__bad_options(self):
        for options in (["--interval", "0"], ["--interval", "nan"], ["--count", "-1"], ["x"]):
            self.assertEqual(anyverbs("top", *options).returncode, 2)

    def test_counters__of_the_living_and_the_dead(self):
        def read(*names):
            paths = [f"{PORT}/{name}" for name in names]
            return [int(word) for word in anyverbs("run", "cat", *paths).stdout.split()]

        anyverbs("run", SAMPLE, "write", "bad-key")
        with background(SAMPLE, "write", "write", "wait") as sample:
            reach_wait(sample)
            self.assertEqual(read("counters/port_xmit_data", "counters/port_rcv_data",
                                  "hw_counters/req_remote_access_errors"), [3072, 3072, 1])

    def test_doctor(self):
        result = anyverbs("doctor")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertRegex(result.stdout, r"ok +self-test, copy +WRITE of 8 B in [\d.]+ us")
        broken = anyverbs("doctor", "--fabric", "/usr")
        self.assertEqual(broken.returncode, 1)
        self.assertRegex(broken.stdout, r"broken +fabric +/usr\n  cost: .*\n  fix: ")


class OtherPrograms(Case):
    """Each reports an injected failure in its own words."""

    def client_output(self, server, client, fault, **variables):
        with background(*server, **variables):
            for _ in range(1000):
                if re.search(r":1B5A 0+:0000 0A", Path("/proc/net/tcp").read_text()):
                    break
                time.sleep(0.01)
            result = anyverbs("run", "--quiet", "--fault", fault, *client, **variables)
        self.assertNotEqual(result.returncode, 0)
        return result.stdout + result.stderr

    def test_ucx(self):
        command = ["ucx_perftest", "-p", 7002]
        output = self.client_output(
            command, [*command, "127.0.0.1", "-t", "ucp_put_bw", "-s", 65536, "-n", 100],
            "fail=REM_ACCESS_ERR:op=write:min=65536:nth=20", UCX_TLS="rc_verbs,ud_verbs:aux",
            UCX_NET_DEVICES="anyverbs0:1", UCX_HANDLE_ERRORS="none")
        self.assertIn("remote access error", output)

    def test_libfabric(self):
        command = ["fi_pingpong", "-p", "verbs", "-e", "msg", "-I", 100, "-S", 4096]
        output = self.client_output([*command, "-B", 7002], [*command, "-P", 7002, "127.0.0.1"],
                                    "fail=RETRY_EXC_ERR:op=send:nth=20")
        self.assertIn("transport retry counter exceeded", output)


if __name__ == "__main__":
    unittest.main()
