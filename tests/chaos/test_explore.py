"""`anyverbs explore` and the value of --chaos, as a user meets them."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
BUILD = Path(os.environ["AV_BUILD_DIR"])
EXAMPLES = BUILD / "examples/bin"
AWKWARD = "it's \"$(touch pwned)\" `touch pwned`; \\ *\n-x\x1b[2J é"

WATCHPOINTS = not subprocess.call([BUILD / "tests/chaos/has_watchpoints"])

# Each example's two lines, by a text that each contains, and a part of its cure.
RACES = {
    "read_then_write": ("RDMA_READ", "RDMA_WRITE", "add IBV_SEND_FENCE to the WRITE"),
    "forward": ("RDMA_READ", "RDMA_WRITE", "add IBV_SEND_FENCE to the WRITE"),
    "read_then_release": ("RDMA_READ", "WR_SEND", "add IBV_SEND_FENCE to the SEND"),
    "flag_on_other_qp": ("POST(qp", "POST(cured", "post both on one QP"),
    "relaxed_flag": ("relaxed->data, WORDS", "flag());\n\tawait",
                     "region without IBV_ACCESS_RELAXED_ORDERING"),
    "reused_source": ("POST(qp", WATCHPOINTS and "= 43", "wait for the completion"),
    "result_used_early": ("POST(qp", WATCHPOINTS and "count = ", "before its result is used"),
    "cpu_and_adapter_atomics": ("POST(qp", WATCHPOINTS and "__atomic_fetch_add",
                                "by RDMA atomics alone"),
}


def call(*argv, **options):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=100,
                          stdin=subprocess.DEVNULL, **options)


def line_of(example, text):
    source = (SOURCE / f"examples/races/{example}.c").read_text()
    return f"{example}.c:{source.count(chr(10), 0, source.index(text)) + 1}"


class Case(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def explore(self, *arguments, **options):
        return call("anyverbs", "explore", *arguments, cwd=self.directory, **options)

    def replay(self, finding):
        return call("bash", "-c", finding.stdout.partition("To replay it:\n")[2],
                    cwd=self.directory)

    def assert_refused(self, result, text):
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertRegex(result.stderr, r"\Aanyverbs: error[^\n\x1b]+\n\Z")
        self.assertIn(text, result.stderr)


class Examples(Case):
    def examine(self, name):
        finding = self.explore("--trace", f"{name}.pftrace", EXAMPLES / name)
        replays = [self.replay(finding).returncode for _ in range(10)]
        return finding, replays, self.explore("--runs", "5", EXAMPLES / name, "cured")

    def test_explore__names_the_lines_and_the_cure_of_each(self):
        self.assertEqual({path.stem for path in SOURCE.glob("examples/races/*.c")},
                         {"pair", *RACES})
        with ThreadPoolExecutor(2) as pool:
            for name, (finding, replays, cured) in zip(RACES, pool.map(self.examine, RACES)):
                with self.subTest(name):
                    *texts, cure = RACES[name]
                    self.assertEqual(finding.returncode, 1, finding.stderr)
                    headline = finding.stdout.partition("\n")[0]
                    self.assertEqual(set(re.findall(r"\w+\.c:\d+", headline)),
                                     {line_of(name, text) for text in texts if text})
                    self.assertIn(cure, finding.stdout)
                    self.assertGreaterEqual(replays.count(1), 9, finding.stdout)
                    self.assertIn(f"{name}.c".encode(),
                                  (self.directory / f"{name}.pftrace").read_bytes())
                    self.assertEqual(cured.returncode, 0, cured.stdout)

    def test_readme__shows_a_real_finding(self):
        finding = self.explore(EXAMPLES / "read_then_write").stdout
        readme = " ".join((SOURCE / "README.md").read_text().split())
        for line in finding.splitlines()[:3]:
            self.assertIn(" ".join(line.split()), readme)


class Findings(Case):
    def test_report__gets_the_finding_alone(self):
        report = self.directory / "report"
        report.write_text('{"earlier":1}\n')
        finding = self.explore("--report", report, "--jobs", "3", EXAMPLES / "forward")
        earlier, found = map(json.loads, report.read_text().splitlines())
        self.assertEqual((earlier, found["code"], found["finding"]), ({"earlier": 1}, "race", True))
        self.assertIn(found["replay"], finding.stdout)
        self.assertIn("the copy is stale", found["output"])
        liberty, = found["liberties"]
        self.assertEqual((liberty["operation"], liberty["passed_by"]), ("READ", "WRITE"))
        self.assertTrue((self.directory / found["trace"]).stat().st_size)

    def test_replay__keeps_the_options_and_each_word(self):
        script = 'printf %s "$1" >word; printf "\\033[2J"; exec "$0"'
        finding = self.explore("--memory", "copy", "--quiet", "sh", "-c", script,
                               EXAMPLES / "forward", AWKWARD)
        self.assertIn("anyverbs run --memory copy --quiet --chaos ", finding.stdout)
        self.assertNotIn("\x1b", finding.stdout)
        (self.directory / "word").unlink()
        self.assertEqual(self.replay(finding).returncode, 1)
        self.assertEqual((self.directory / "word").read_text(), AWKWARD)
        self.assertFalse((self.directory / "pwned").exists())

    def test_two_liberties__are_both_kept(self):
        finding = self.explore("sh", "-c", '"$0" || "$1"', EXAMPLES / "forward",
                               EXAMPLES / "reused_source")
        self.assertRegex(finding.stdout, r"only when .*reused_source\.c.*, and .*forward\.c")
        self.assertEqual(self.replay(finding).returncode, 1)

    def test_hang__is_found_and_leaves_no_process(self):
        script = '"$0" || { sleep 100 & echo $! >>pids; wait; }'
        finding = self.explore("--timeout", "1", "--kinds", "early-gather", "sh", "-c", script,
                               EXAMPLES / "forward")
        self.assertEqual(finding.returncode, 1)
        self.assertIn("the command hangs only when the WRITE", finding.stdout)
        for pid in (self.directory / "pids").read_text().split():
            self.assertFalse(Path("/proc", pid).exists())

    def test_failure_without_a_liberty__is_not_blamed_on_the_device(self):
        finding = self.explore("sh", "-c", '"$0" cured; test -z "$ANYVERBS_CHAOS"',
                               EXAMPLES / "forward")
        self.assertEqual(finding.returncode, 1)
        self.assertIn("keeps perfect order", finding.stdout)

    def test_check__fails_a_run_too(self):
        result = self.explore("--check", "sh", "-c", '"$0" || printf x >>"$ANYVERBS_FINDINGS"',
                              EXAMPLES / "reused_source")
        self.assertRegex(result.stdout + result.stderr, r"--check made \d+ finding")
        self.assertNotEqual(result.returncode, 0)


class Runs(Case):
    def test_runs__have_their_own_seeds_and_fabrics(self):
        result = self.explore("--runs", "3", "--seed", "7", "--kinds", "all", "sh", "-c",
                              'echo "$ANYVERBS_FABRIC $ANYVERBS_CHAOS" >>runs')
        fabrics, _, seeds = zip(*(line.partition(" ") for line in
                                  (self.directory / "runs").read_text().splitlines()))
        self.assertEqual((result.returncode, seeds), (0, ("", "7,all", "8,all", "9,all")))
        self.assertEqual(len(set(fabrics)), 4)
        self.assertFalse(any(Path(fabric).parent.exists() for fabric in fabrics))
        self.assertIn("does the command use RDMA?", result.stderr)

    def test_command__must_pass_without_chaos(self):
        result = self.explore("sh", "-c", "echo broken; exit 3")
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertRegex(result.stderr, r"ended with status 3\n.*broken")
        self.assertIn("cannot run", self.explore("no-such-program").stderr)

    def test_interrupt__ends_the_runs(self):
        pid_file = self.directory / "pid"
        with subprocess.Popen(["anyverbs", "explore", "sh", "-c",
                               'sleep 100 & echo $! >new; mv new pid; wait'],
                              cwd=self.directory) as process:
            deadline = time.monotonic() + 30
            while not pid_file.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            process.terminate()
        self.assertEqual(process.returncode, -signal.SIGTERM)
        self.assertFalse(Path("/proc", pid_file.read_text().strip()).exists())


class BadInput(Case):
    def test_explore__bad_options(self):
        for arguments, text in [
                ([], "no command"), (["--runs", "0", "true"], '"0"'),
                (["--jobs", "257", "true"], "1 to 256"), (["--seed", "-1", "true"], '"-1"'),
                (["--timeout", "nan", "true"], '"nan"'), (["--kinds", "late", "true"], '"late"'),
                (["--fabric", "f", "true"], "its own"), (["--chaos", "1", "true"], "--seed"),
                (["--report", "/", "true"], "cannot write")]:
            with self.subTest(arguments):
                self.assert_refused(self.explore(*arguments), text)

    def test_chaos__points_at_the_mistake(self):
        for value, text in [
                ("x", '"x": the seed'), ("all", '"all": the seed'), ("-1", '"-1"'),
                ("1.5", '"1.5"'), (str(2**64), "below 2^64"),
                ("1,late-sampel", "did you mean late-sample?"), ("1,all,\x1b[2J", "\\x1b[2J"),
                ("1,resend@", "a place"), ("1,resend=5", "such as 20ms"), ("1,resend=2s", "to 1s"),
                ("1,-resend@a.c:1", "as a whole"), ("1,resend@" + "x" * 400, "too long"),
                ("1" + ",resend=1ms" * 257, "at most 256")]:
            with self.subTest(value):
                self.assert_refused(call("anyverbs", "run", "--chaos", value, "true"), text)

    def test_variable__is_checked_by_the_library_too(self):
        result = call("anyverbs", "run", "env", "ANYVERBS_CHAOS=1,x", EXAMPLES / "forward")
        self.assertEqual(result.returncode, 1)
        self.assertIn('--chaos: "x"', result.stderr)


class Values(Case):
    def fails(self, value):
        return call("anyverbs", "run", "--chaos", value, EXAMPLES / "forward").returncode == 1

    def test_rule__needs_all_of_its_labels(self):
        line = line_of("forward", "RDMA_READ")
        self.assertTrue(self.fails(f"1,early-gather@{line}=100ms"))
        self.assertTrue(self.fails(f" 1 , early-gather@READ@{line}=100ms,\r\n"))
        self.assertFalse(self.fails(f"1,early-gather@{line}0=100ms"))
        self.assertFalse(self.fails(f"1,early-gather@{line}@WRITE=100ms"))

    def test_kinds__can_be_left_out(self):
        seed = next(seed for seed in range(1, 21) if self.fails(str(seed)))
        self.assertFalse(self.fails(f"{seed},-early-gather,-late-sample,-torn-read"))
        self.assertFalse(self.fails(f"{seed},none"))

    def test_kinds__are_each_in_the_help_and_the_manual(self):
        kinds = re.findall(r'\{"([a-z-]+)", \'([ABC])\'\}',
                           (SOURCE / "src/diag/chaos/liberty.c").read_text())
        text = call("anyverbs", "explore", "--help").stdout
        self.assertGreater(len(kinds), 20)
        for kind, letter in kinds:
            self.assertRegex(text, rf"\s{kind}[,.\s]")
            self.assertIn(f"| `{kind}` | {letter} |", (SOURCE / "docs/races.md").read_text())


if __name__ == "__main__":
    unittest.main()
