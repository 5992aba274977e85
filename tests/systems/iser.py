"""qemu-img, with libiscsi, writes and reads a LUN of tgtd over iSER."""

import os
import random
import subprocess
from pathlib import Path

from host import expect, find_number, need, wait_until

TARGET, INITIATOR = "iqn.2026-01.test:target", "iqn.2026-01.test:initiator"
LUN_BYTES = 32 << 20
LARGEST = 256 << 10  # libiscsi 1.19 refuses longer iSER transfers, on any adapter


def start_target(host):
    def administer(*arguments):
        return subprocess.run(["tgtadm", *map(str, arguments)], stdout=host.log,
                              stderr=host.log).returncode == 0

    os.environ["TGT_IPC_SOCKET"] = str(host.directory / "socket")
    with open("lun", "wb") as lun:
        lun.truncate(LUN_BYTES)
    host.start("tgtd", "-f", "--iser", "pool_sz_mb=128")
    wait_until(lambda: administer("--op", "show", "--mode", "sys"), "tgtd answers")
    for step in [("--op", "new", "--mode", "target", "-T", TARGET),
                 ("--op", "new", "--mode", "logicalunit", "--lun", 1, "-b", host.directory / "lun"),
                 ("--op", "bind", "--mode", "target", "-I", "ALL"),
                 # Unlike its TCP login, tgtd's iSER login wants the initiator listed by name too.
                 ("--op", "bind", "--mode", "target", "--initiator-name", INITIATOR)]:
        expect(administer("--lld", "iscsi" if host.tcp else "iser", "--tid", 1, *step),
               f"tgtadm refused {step}")


def image_options(host):
    lun = {"driver": "iscsi", "transport": "tcp" if host.tcp else "iser", "lun": 1,
           "portal": "127.0.0.1:3260", "target": TARGET, "initiator-name": INITIATOR}
    return ",".join([f"driver=blkdebug,max-transfer={LARGEST}",
                     *(f"image.{name}={value}" for name, value in lun.items())])


def measure(host, image):
    def rate(size, count, *more):
        output = host.call("qemu-img", "bench", *more, "-s", size, "-c", count, "-d", 16,
                           "--image-opts", image)
        return count / find_number(r"^Run completed in (\S+) seconds", output)

    host.report("read", rate(LARGEST, 4000) * LARGEST / 1e9)
    host.report("write", rate(LARGEST, 4000, "-w") * LARGEST / 1e9)
    host.report("small", rate(4096, 120000))


def run(host):
    need("tgtd", "qemu-img")
    start_target(host)
    content = random.Random(1).randbytes(LUN_BYTES)
    Path("in").write_bytes(content)
    image = image_options(host)
    host.call("qemu-img", "convert", "-n", "-f", "raw", "in", "--target-image-opts", image,
              traffic=True)
    expect(Path("lun").read_bytes() == content, "the LUN differs from what was written")
    host.call("qemu-img", "convert", "--image-opts", image, "-O", "raw", "out", traffic=True)
    expect(Path("out").read_bytes() == content, "what was read differs from the LUN")
    if host.measuring:
        measure(host, image)
