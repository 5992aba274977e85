"""`anyverbs run`, `env`, help and completion, as a user meets them."""

import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
BUILD = Path(os.environ["AV_BUILD_DIR"])
AWKWARD = "it's \"$(touch pwned)\" `touch pwned`; \\ *\n-x\x1b[2J é"
FIND = 'printf x >>"$ANYVERBS_FINDINGS"'


def call(*argv, **variables):
    return subprocess.run(argv, env={**os.environ, **variables}, capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=60)


def anyverbs(*arguments, **variables):
    return call("anyverbs", *arguments, **variables)


def seen(variable, *options, **variables):
    return anyverbs("run", *options, "printenv", variable, **variables).stdout[:-1]


def copy_installation(prefix):
    shutil.copytree(BUILD / "bin", prefix / "bin")
    shutil.copytree(BUILD / "lib/anyverbs", prefix / "lib/anyverbs")
    return prefix / "bin/anyverbs"


class Case(unittest.TestCase):
    def assert_refused(self, result, status, text):
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertRegex(result.stderr, r"\Aanyverbs: error[^\n\x1b]+\n\Z")
        self.assertIn(text, result.stderr)


class BadInput(Case):
    def test_main__bad_command(self):
        self.assert_refused(anyverbs(), 2, "no command")
        self.assert_refused(anyverbs("runn"), 2, '"runn"')
        self.assert_refused(anyverbs("help", AWKWARD), 2, "\\x1b[2J")

    def test_options__bad_values(self):
        Path("file").touch()
        Path("open").mkdir()
        Path("open").chmod(0o777)
        for options, text in [
            (["--bogus"], '"--bogus"'), (["-x"], '"-x"'), (["--check=no"], "--check"),
            (["--link", "token-ring"], "infiniband or roce"), (["--memory", "fast"], "mapped"),
            (["--as", "efa"], "mlx5"), (["--node", "-1"], "65535"), (["--node", "65536"], "65535"),
            (["--devices", "0"], "1 to 16"), (["--devices", "17"], "1 to 16"),
            (["--node", "1x"], "65535"), (["--fabric", ""], "needs a value"),
            (["--fabric", "/usr"], "another user"), (["--fabric", "open"], "mode 700"),
            (["--fabric", "file"], "Not a directory"), (["--fabric", "no/parent"], "No such file"),
            (["--net", "absent0"], "absent0"), (["--allow", "127.0.0.0/8"], "without --net"),
            (["--net", "lo", "--allow", "127.0.0.0/33"], "127.0.0.0/33"),
            (["--net", "lo", "--link", "infiniband"], "--net"), (["--fault", "woe"], "woe"),
            (["--pcap", "no/file"], "--pcap"), (["--report", "."], "--report"),
            (["--link", "a", "--memory", "b"], "--link"),
        ]:
            with self.subTest(options):
                self.assert_refused(anyverbs("run", *options, "echo", "ran"), 2, text)
                self.assert_refused(anyverbs("env", *options), 2, text)

    def test_options__missing_or_extra(self):
        self.assert_refused(anyverbs("run", "--link"), 2, "--link needs a value")
        self.assert_refused(anyverbs("run", "--quiet", "--"), 2, "no program")
        self.assert_refused(anyverbs("env", "true"), 2, '"true"')

    def test_settings__bad_variable(self):
        self.assert_refused(anyverbs("run", "true", ANYVERBS_CHECK="maybe"), 2, "ANYVERBS_CHECK")

    def test_run__program_that_cannot_start(self):
        for options in [], ["--check"]:
            self.assert_refused(anyverbs("run", *options, "/absent"), 127, "No such file")
            self.assert_refused(anyverbs("run", *options, "/etc/passwd"), 126, "Permission denied")

    def test_env__full_disk(self):
        self.assert_refused(call("sh", "-c", "anyverbs env >/dev/full"), 1, "No space")


class Run(Case):
    def test_run__arguments_belong_to_the_program(self):
        result = anyverbs("run", "printf", "%s|", "--help", "--", "", AWKWARD)
        self.assertEqual((result.stdout, result.stderr), (f"--help|--||{AWKWARD}|", ""))

    def test_run__keeps_the_pid(self):
        result = call("sh", "-c", "echo $$; exec anyverbs run sh -c 'echo $$'")
        outer, inner = result.stdout.split()
        self.assertEqual(outer, inner)

    def test_run__ends_as_the_program_does(self):
        for options in [], ["--check"]:
            for script, status in ("exit 0", 0), ("exit 42", 42), ("kill $$", -signal.SIGTERM):
                self.assertEqual(anyverbs("run", *options, "sh", "-c", script).returncode, status)

    def test_run__grandchild_has_the_device(self):
        self.assertIn("anyverbs0", anyverbs("run", "sh", "-c", "cd /; ibv_devices; :").stdout)

    def test_run__option_beats_variable(self):
        self.assertEqual(seen("ANYVERBS_MEMORY", "--memory=copy", ANYVERBS_MEMORY="x"), "copy")

    def test_run__relative_paths(self):
        for option in "fabric", "pcap", "report":
            self.assertEqual(seen(f"ANYVERBS_{option.upper()}", f"--{option}", option),
                             str(Path.cwd() / option))

    def test_run__keeps_an_existing_report(self):
        Path("earlier").write_text("{}\n")
        self.assertEqual(anyverbs("run", "--report", "earlier", "true").returncode, 0)
        self.assertEqual(Path("earlier").read_text(), "{}\n")

    def test_preload__appends(self):
        self.assertEqual(seen("LD_PRELOAD", LD_PRELOAD="libm.so.6 libdl.so.2"),
                         "libm.so.6:libdl.so.2:" + seen("LD_PRELOAD"))

    def test_preload__check_watches_the_heap_first(self):
        entries = seen("LD_PRELOAD", "--check", LD_PRELOAD="libm.so.6").split(":")
        self.assertEqual([Path(entry).name for entry in entries[:3]],
                         ["libanyverbs-heap.so", "libm.so.6", "libanyverbs.so"])

    def test_preload__nested_run_adds_nothing(self):
        self.assertEqual(seen("LD_PRELOAD", "anyverbs", "run"), seen("LD_PRELOAD"))

    def test_preload__moved_installation_behind_a_link(self):
        prefix = Path.cwd() / "moved"
        Path("link").symlink_to(copy_installation(prefix))
        entries = seen("LD_PRELOAD", "./link", "run").split(":")
        self.assertEqual({Path(entry).parent for entry in entries}, {prefix / "lib/anyverbs"})
        (prefix / "lib/anyverbs/libibverbs.so.1").unlink()
        self.assert_refused(call("./link", "run", "true"), 2, "libibverbs.so.1")

    def test_preload__path_that_the_loader_would_split(self):
        command = copy_installation(Path.cwd() / "two words")
        self.assert_refused(call(command, "run", "true"), 2, "without spaces")


class Check(Case):
    def test_check__finding_in_a_child_that_is_ignored(self):
        result = anyverbs("run", "--check", "sh", "-c", f"({FIND}; {FIND}); exit 0")
        self.assert_refused(result, 1, "2 findings")
        self.assertEqual(list(Path.cwd().glob("anyverbs-run-*")), [])

    def test_check__failure_of_the_program_wins(self):
        self.assertEqual(anyverbs("run", "--check", "sh", "-c", f"{FIND}; exit 7").returncode, 7)

    def test_check__finding_under_a_nested_run(self):
        script = f"anyverbs run sh -c '{FIND}' 2>/dev/null; exit 0"
        self.assert_refused(anyverbs("run", "--check", "sh", "-c", script), 1, "1 finding")

    def signalled(self, number):
        script = "trap 'echo caught; exit 9' TERM; echo; for i in $(seq 600); do sleep .1; done"
        variables = {**os.environ, "TMPDIR": tempfile.mkdtemp()}
        with subprocess.Popen(["anyverbs", "run", "--check", "sh", "-c", script], text=True,
                              stdout=subprocess.PIPE, env=variables) as launcher:
            launcher.stdout.readline()
            launcher.send_signal(number)
            return launcher.communicate(timeout=30)[0], launcher.returncode

    def test_check__forwards_signals(self):
        self.assertEqual(self.signalled(signal.SIGTERM), ("caught\n", 9))

    def test_check__killed_launcher_takes_the_program_along(self):
        self.assertEqual(self.signalled(signal.SIGKILL), ("", -signal.SIGKILL))


class Env(Case):
    def test_env__awkward_text_stays_text(self):
        for shell in "sh", "bash":
            script = 'eval "$(anyverbs env --report "$1")" && printenv ANYVERBS_REPORT'
            result = call(shell, "-c", script, shell, AWKWARD)
            self.assertEqual(result.stdout, f"{Path.cwd()}/{AWKWARD}\n")
        self.assertFalse(Path("pwned").exists())

    def test_env__gives_the_device(self):
        result = call("sh", "-c", 'eval "$(anyverbs env --link roce)"; ibv_devinfo')
        self.assertRegex(result.stdout, r"link_layer:\s+Ethernet")

    def test_export_to_github__options_are_not_evaluated(self):
        result = call(SOURCE / "packaging/export-to-github", "--link roce\n--report $(id)",
                      GITHUB_ENV="github")
        self.assertEqual(result.returncode, 0, result.stderr)
        entries = re.findall(r"(\w+)<<(.+)\n(.*)\n\2\n", Path("github").read_text())
        values = {name: value for name, _, value in entries}
        self.assertEqual(values["ANYVERBS_LINK"], "roce")
        self.assertEqual(values["ANYVERBS_REPORT"], f"{Path.cwd()}/$(id)")
        self.assertEqual(values["LD_PRELOAD"], seen("LD_PRELOAD"))


class Help(Case):
    def test_version(self):
        self.assertRegex(anyverbs("--version").stdout, r"\Aanyverbs \d+\.\d+\.\d+\n\Z")

    def test_help__each_command_has_help_and_a_manual(self):
        commands = re.findall(r"^  ([a-z]+) ", anyverbs("--help").stdout, re.MULTILINE)
        self.assertEqual(sorted(commands),
                         ["cluster", "doctor", "env", "explain", "explore", "host", "link", "proxy",
                          "ps", "run", "top", "wait"])
        for command in commands:
            with self.subTest(command):
                text = anyverbs(command, "--help").stdout
                self.assertRegex(text, rf"\AUsage: anyverbs {command}.*\n\n\w")
                self.assertLessEqual(max(map(len, text.splitlines())), 80)
                self.assertIn(f"anyverbs-{command}(1)", manual("anyverbs"))
                for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
                    self.assertIn(option, manual(f"anyverbs-{command}"))

    def test_completion(self):
        script = ('source "$0"; COMP_WORDS=(anyverbs "$@"); COMP_CWORD=$#; _anyverbs anyverbs;'
                  'echo "${COMPREPLY[*]}"')
        for words, expected in [
            (["ru"], "run"), (["run", "--me"], "--memory"), (["env", "--link", "r"], "roce"),
            (["run", "--memory", "=", "c"], "copy"), (["run", "--check", "--qu"], "--quiet"),
            (["run", "--link", "roce", "ibv_devin"], "ibv_devinfo"),
            (["run", "--", "ibv_devin"], "ibv_devinfo"), (["run", "true", "--me"], ""),
            (["explain", "rkey-ra"], "rkey-range"), (["help", "do"], "doctor"),
        ]:
            with self.subTest(words):
                result = call("bash", "-c", script, SOURCE / "packaging/completion.bash", *words)
                self.assertEqual(set(result.stdout.split()), set(expected.split()))


@functools.cache
def manual(name):
    return call("man", "--nh", "-l", BUILD / f"share/man/man1/{name}.1", LC_ALL="C",
                MANWIDTH="500").stdout


if __name__ == "__main__":
    unittest.main()
