"""--suppress: what a line matches, the ready line, and bad files."""

import re
import subprocess
import unittest

from test_commands import SAMPLE, Case, anyverbs, read_report


class Suppress(Case):
    def check(self, content, *steps, program=SAMPLE):
        path = self.directory / "known.supp"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return anyverbs("run", "--check", "--suppress", path, "--report", self.report, program,
                        *(steps or ["scribble"]))

    def test_ready_line__suppresses_its_finding(self):
        stripped = self.directory / "my [odd] program"
        subprocess.run(["strip", "-o", stripped, SAMPLE], check=True)
        for program in stripped, SAMPLE.with_name("diag_sample_O0"), SAMPLE:
            found = self.check("", program=program)
            line, = re.findall(r"^  suppress: (.*)$", found.stderr, re.M)
            self.assertEqual(found.returncode, 1)
            self.assertEqual(read_report(self.report)[-1]["suppress"], line)
            self.report.unlink()
            hidden = self.check(line, program=program)
            self.assertEqual((hidden.returncode, hidden.stderr), (0, ""))
            self.assertEqual(read_report(self.report), [])
        self.assertEqual(line, f"buffer-changed function=transfer object={SAMPLE.name}")

    def test_line__matches_only_if_all_its_parts_do(self):
        for line, status in {
            "buffer-changed": 0, "buffer-*": 0, "* function=trans*": 0,
            "* object=diag_sample_O?": 0, "* file=sample.c": 0,
            "* file=diag/sample.c function=transfer": 0,
            "leak": 1, "* function=trans": 1, "* file=ample.c": 1,
            "* function=transfer object=libucp.so*": 1, "# buffer-changed": 1,
        }.items():
            self.assertEqual(self.check(line).returncode, status, line)

    def test_caller__matches_when_the_message_names_it(self):
        program = SAMPLE.with_name("diag_sample_O0")
        for function, shown in ("set_up", True), ("main", False):
            stderr = self.check(f"* function={function}", "bad-key", program=program).stderr
            self.assertEqual("error[rkey-" in stderr, shown)

    def test_repeats__are_not_counted(self):
        self.assertEqual(self.check("buffer-changed", *["scribble", "write"] * 3).stderr, "")

    def test_file__as_people_save_it(self):
        text = "\ufeff# known\r\n\r\n \t\r\nleak\r\n  buffer-changed\tfunction=transfer # meant\r\n"
        result = self.check(text)
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_bad_line__is_pointed_at(self):
        for content, message in {
            "leak\n\nbufer-changed\n": r':3:1: "bufer-changed" .* did you mean "buffer-changed"\?',
            "leak:libucp.so": r":1:1: .* write CODE \[function=NAME\]",
            "function=main": r":1:1: .* write CODE",
            "leak  fn=main\r\n": r':1:7: "fn=main" is not one of function=NAME',
            "leak main": r':1:6: "main" is not one of',
            "leak function= main": r':1:6: "function=" needs a name',
            "leak file=a file=b": r':1:13: "file=b" repeats its key',
            "\033[2Jx": r':1:1: "\\x1b',
            "leak".encode("utf-16"): ": it is not text in UTF-8",
        }.items():
            result = self.check(content)
            self.assertEqual(result.returncode, 2, content)
            self.assertRegex(result.stderr, rf"\Aanyverbs: error: .*known.supp{message}.*\n\Z")

    def test_missing_file__is_an_error(self):
        result = anyverbs("run", "--suppress", self.directory / "absent", "true")
        self.assertEqual(result.returncode, 2)
        self.assertIn("absent: No such file", result.stderr)


if __name__ == "__main__":
    unittest.main()
