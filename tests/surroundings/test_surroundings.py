"""Containers, sandboxes and debuggers: two residents must work in each, by the expected way."""

import os
import shutil
import signal
import socket
import subprocess
import unittest

PROGRAMS = os.path.join(os.environ["AV_BUILD_DIR"], "tests/surroundings")
RESIDENT = f"{PROGRAMS}/resident"
ANYVERBS = shutil.which("anyverbs")

# What Docker's default profile forbids, of the calls that a library like ours might want.
DOCKER = ("userfaultfd,clone3,io_uring_setup,unshare,setns,mount,kcmp,pidfd_getfd,bpf,keyctl,"
          "process_madvise,perf_event_open,move_pages,mbind,set_mempolicy,get_mempolicy,"
          "open_by_handle_at")
OLD_DOCKER = DOCKER + ",ptrace,process_vm_readv,process_vm_writev"


def refusing(calls):
    return [f"{PROGRAMS}/refuse", calls]


def container(setup, *namespaces):
    """Runs a shell command in new namespaces, and then the program without any capability."""
    return ["unshare", "--map-current-user", "--keep-caps", "--mount", *namespaces, "sh", "-ec",
            f'{setup}\nexec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "sh"]


# Makes both residents inside one container. END is the second's end of the socket.
BOTH = ["bash", "-c", '"$@" <&$END & "$@"; first=$?; wait $! && exit $first', "bash"]
CLOSED = "has closed the device's descriptors"
NO_FABRIC = ["env", "-u", "ANYVERBS_FABRIC"]


def end_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


class Surroundings(unittest.TestCase):
    def start(self, command, **options):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                   text=True, process_group=0, **options)
        self.addCleanup(end_group, process)
        return process

    def expect(self, way, around=(), habit="", tool=(), program=RESIDENT, options=(),
               together=True, remark=None):
        """The device may make the remark, and must otherwise be silent."""
        command = [ANYVERBS, "run", *options, "--", *tool, program, habit]
        first, second = socket.socketpair()
        with first, second:
            if together:
                end = second.fileno()
                processes = [self.start([*around, "env", f"END={end}", *BOTH, *command],
                                        stdin=first, pass_fds=[end])]
            else:
                processes = [self.start([*around, *command], stdin=end) for end in (first, second)]
        output = "".join(process.communicate(timeout=60)[0] for process in processes)
        self.assertFalse(any(process.returncode for process in processes), output)
        self.assertEqual(output.count(f"way: {way}\n"), 2, output)
        for line in output.splitlines():
            if line.startswith("anyverbs:"):
                self.assertTrue(remark and remark in line, output)
        return output

    def expect_diagnosis(self, around, *checks):
        """The doctor finds fault with these checks."""
        output = self.start([*around, ANYVERBS, "doctor"]).communicate(timeout=60)[0]
        for check in checks:
            self.assertRegex(output, rf"(?m)^(?!ok )\w+ +{check}  ")

    def test_nobody_without_home_or_any_variable(self):
        self.assertNotEqual(os.geteuid(), 0)
        self.expect("mapped", [*container("mount -t tmpfs none /dev/shm; cd /"), "env", "-i"])

    def test_docker_seccomp(self):
        self.expect("mapped", refusing(DOCKER))
        self.expect("mapped", refusing(DOCKER), "threaded")
        self.expect_diagnosis(refusing(DOCKER), "with io_uring")

    def test_older_docker_seccomp(self):
        self.expect("mapped", refusing(OLD_DOCKER))
        self.expect("copy", refusing(OLD_DOCKER), "threaded")
        self.expect_diagnosis(refusing(OLD_DOCKER), "with threads", "attach")

    def test_two_containers_share_a_fabric(self):
        """Each is pid 1, with a /dev/shm and a network of its own."""
        around = container("mount -t tmpfs none /dev/shm", "--pid", "--fork", "--mount-proc",
                           "--kill-child", "--net", "--ipc")
        fabric = ["--fabric", os.path.abspath("volume")]
        self.expect("mapped", around, options=fabric, together=False)
        self.expect("copy", around, options=[*fabric, "--memory", "attach"], together=False)

    def test_small_dev_shm(self):
        """Each resident registers 96 MiB."""
        self.expect("mapped", [*container("mount -t tmpfs -o size=64m none /dev/shm"), *NO_FABRIC],
                    "large")

    def test_fabric_on_overlayfs(self):
        """As in a container's /tmp. A mapping does not keep such a file open."""
        self.expect("mapped", container("""mkdir -p layers; mount -t tmpfs none layers; cd layers
                                           mkdir lower upper work merged
                                           mount -t overlay none merged \\
                                               -o lowerdir=lower,upperdir=upper,workdir=work
                                           export ANYVERBS_FABRIC=$PWD/merged/fabric"""))

    def test_read_only_root(self):
        def around(shm):
            return [*container(f"""mkdir -p root; mount --rbind / root
                                   mount -o remount,bind,ro root
                                   mount --rbind root/tmp root/tmp
                                   mount -o remount,bind,ro root/tmp
                                   mount -t tmpfs -o {shm} none root/dev/shm
                                   test ! -w root/tmp -a ! -w root/var/tmp
                                   exec unshare --root=root "$@" """), *NO_FABRIC]

        self.expect("mapped", around("rw"))
        self.expect_diagnosis(around("ro"), "fabric")

    def test_few_descriptors(self):
        self.expect("mapped", ["prlimit", "--nofile=24"])
        self.expect_diagnosis(["prlimit", "--nofile=24"], "descriptors")

    def test_program_closes_all_descriptors_after_listing_devices(self):
        self.expect("mapped", habit="close-early")

    def test_program_closes_all_descriptors_between_uses(self):
        self.expect("mapped", habit="close-between", remark=CLOSED)

    def test_program_closes_all_descriptors_while_connected(self):
        self.expect("mapped", habit="close-late", remark=CLOSED)
        self.expect("attach", habit="close-late", options=["--memory", "attach"], remark=CLOSED)

    def test_program_forks_and_execs(self):
        self.assertEqual(self.expect("mapped", habit="fork").count("PORT_ACTIVE"), 4)

    def expect_each_way(self, **arguments):
        for way in "mapped", "attach", "copy":
            with self.subTest(way):
                self.expect(way, options=["--memory", way], **arguments)

    def test_address_sanitizer(self):
        self.expect_each_way(program=f"{RESIDENT}_address")

    def test_thread_sanitizer(self):
        self.expect_each_way(program=f"{RESIDENT}_thread",
                             around=["env", "TSAN_OPTIONS=atexit_sleep_ms=0"])

    def test_gdb(self):
        """It would stop at any signal, and the program would then not finish."""
        self.expect("mapped", tool=["gdb", "-nx", "-batch", "-return-child-result",
                                    "--readnever", "-ex", "run", "--args"])

    def test_valgrind(self):
        """It has no restartable sequences, so a program under it maps no pages of its peer."""
        tool = ["valgrind", "-q", "--leak-check=full", "--show-leak-kinds=definite"]
        self.assertNotRegex(self.expect("attach", tool=tool), r"==\d+==")


if __name__ == "__main__":
    unittest.main()
