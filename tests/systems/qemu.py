"""Live migration of a guest that keeps changing its memory."""

import filecmp
import json
import mmap
import random
import socket
from pathlib import Path

from host import TIMEOUT, expect, need, wait_until

MEMORY, FILLED_FROM = 128 << 20, 16 << 20
COUNTER = 0x20000

# For ever, in real mode: increment the first byte of each page from 64 KiB to 576 KiB.
BOOT_SECTOR = bytes.fromhex(
    "fa"        # cli
    "b80010"    # start: mov ax, 0x1000
    "8ed8"      # page:  mov ds, ax
    "fe060000"  # inc byte [0]
    "050001"    # add ax, 0x100
    "3d0090"    # cmp ax, 0x9000
    "72f2"      # jb page
    "e2fe"      # loop $
    "ebeb"      # jmp start
).ljust(510, b"\0") + b"\x55\xaa"


class Machine:
    def __init__(self, host, name, *options):
        self.process = host.start(
            "qemu-system-x86_64", "-accel", "tcg", "-m", MEMORY >> 20, "-nodefaults",
            "-name", f"{name},debug-threads=on", "-display", "none",
            "-drive", "file=boot,format=raw,snapshot=on",
            "-device", f"loader,file=filling,addr={FILLED_FROM},force-raw=on",
            "-qmp", f"unix:{name},server=on,wait=off", *options, traffic=True)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT)
        wait_until(lambda: connection.connect_ex(name) == 0 or self.process.poll() is not None,
                   "QEMU answers")
        self.monitor = connection.makefile("rw")
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        arguments = {name.replace("_", "-"): value for name, value in arguments.items()}
        try:
            print(json.dumps({"execute": command, "arguments": arguments}), file=self.monitor,
                  flush=True)
            answer = next((reply for reply in map(json.loads, self.monitor)
                           if "return" in reply or "error" in reply), {})
        except OSError as error:
            answer = {"error": error}
        expect("return" in answer, f"QEMU's answer to {command} is {answer}")
        return answer["return"]

    def await_guest(self):
        def counter():
            return self.ask("human-monitor-command", command_line=f"xp /1bx {COUNTER}")

        before = counter()
        wait_until(lambda: counter() != before, "the guest runs")

    def save_memory(self, name):
        self.ask("pmemsave", val=0, size=MEMORY, filename=name)
        return name


def warm_free_memory():
    """A hypervisor takes free pages back, and their next use then costs more than the migration."""
    with mmap.mmap(-1, 2 * MEMORY, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for at in range(0, len(memory), mmap.PAGESIZE):
            memory[at] = 1


def migrate(host, source, target):
    def outcome():
        state = source.ask("query-migrate")
        return state if state["status"] in ("completed", "failed") else None

    if "pin-all" in host.variants:
        for machine in source, target:
            machine.ask("migrate-set-capabilities",
                        capabilities=[{"capability": "rdma-pin-all", "state": True}])
    uri = f"{'tcp' if host.tcp else 'rdma'}:127.0.0.1:4444"
    source.ask("migrate-set-parameters", max_bandwidth=1 << 40)
    target.ask("migrate-incoming", uri=uri)
    source.ask("migrate", uri=uri)
    state = wait_until(outcome, "the migration ends", interval=0.1)
    expect(state["status"] == "completed", f"the migration failed: {state.get('error-desc')}")
    wait_until(lambda: target.ask("query-status")["status"] != "inmigrate", "the target is ready")
    host.report("time", state["total-time"])


def run(host):
    need("qemu-system-x86_64")
    Path("boot").write_bytes(BOOT_SECTOR)
    Path("filling").write_bytes(random.Random(1).randbytes(MEMORY - FILLED_FROM))
    target = Machine(host, "target", "-S", "-incoming", "defer")
    source = Machine(host, "source")
    source.await_guest()
    if host.measuring:
        warm_free_memory()
    migrate(host, source, target)
    expect(filecmp.cmp(source.save_memory("sent"), target.save_memory("received"), shallow=False),
           "the guest's memory differs after the migration")
    target.ask("cont")
    target.await_guest()
    for machine in source, target:
        machine.ask("quit")
        host.finish(machine.process)
