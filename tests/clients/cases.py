"""The programs, their commands, and what each must print."""

import dataclasses
import filecmp
import random
from typing import Callable, Optional


@dataclasses.dataclass
class Case:
    """One test. Commands and env may use {ip}, {own}, {port}, {tmp}, {dev} and {gid}.

    {ip} is the server's address, and {own} that of the end that runs the command.
    Text in [brackets] is dropped if it uses --dev or --gid and that option
    was not given. The same goes for a whole env entry.
    """

    name: str
    server: Optional[str]  # None: the client is the whole test
    client: str
    expect: str  # regex for the client's output
    server_expect: Optional[str] = None  # None: as expect; "": anything
    reject: Optional[str] = None  # regex for errors that leave the status at 0
    tcp: bool = False  # the server is ready once it listens on TCP {port}
    listens: bool = True  # otherwise, on rdma_cm's {port}, unless this is False
    port: int = 0  # for a program whose port is fixed
    forever: bool = False  # the server never exits, and must outlive the client
    env: dict = dataclasses.field(default_factory=dict)
    needs: tuple = ()  # programs besides the first word of each command
    prepare: Optional[Callable] = None  # (tmp, ip), for the address of each end
    verify: Optional[Callable] = None  # (tmp), raises Failure
    racy: bool = False  # it can fail while it shuts down, unless each end has a CPU
    known_race: Optional[str] = None  # regex for the whole of the one failure that earns a rerun
    by_lid: bool = False  # it cannot run on an Ethernet port


class Failure(Exception):
    pass


POSITIVE = r"(?=[\d.]*[1-9])[\d.]+"  # a number other than zero


def pingpong(name, kind, args=""):
    # -c only prints its verdict; the exit status stays 0.
    command = f"ibv_{kind}_pingpong [-d {{dev}}] [-g {{gid}}] -p {{port}} -n 20 -c {args}"
    return Case(name, command, command + " {ip}", r"^20 iters in ",
                reject="invalid data", tcp=True)


def perftest(name, args="", size=None, **more):
    """The program is the part of the name before any dash."""
    program = name.split("-")[0]
    _, verb, kind = program.split("_")
    cm = "-R" in args.split()
    if verb == "atomic":
        size = 8
    else:
        size = size or (64 if kind == "lat" else 16384)
        args += f" -s {size}"
    gid = "" if cm else "[-x {gid}]"
    command = f"{program} [-d {{dev}}] {gid} -p {{port}} -F -n 32 {args}"
    silent_server = kind == "lat" and verb in ("read", "atomic")
    return Case(name, command, command + " {ip}",
                rf"^ *{size}\s+{POSITIVE}\s+\S+\s+\S+\s+{POSITIVE}",
                server_expect="remote address" if silent_server else None,
                tcp=not cm, **more)


def qperf(test, cm=False):
    # The server forks for each test, and the closing "quit" makes it exit.
    args = "-cm1" if cm else "[-i {dev}]"
    if test.endswith("_bw"):
        args += " -m 4096"  # at 64 KiB a slow device completes nothing in time
    return Case(f"qperf-{test}" + "-cm" * cm, "qperf -lp {port}",
                f"qperf {{ip}} -lp {{port}} -t 1 -to 20 {args} {test} quit",
                rf"^{test}:\n\s+(latency|bw|msg_rate)\s+=\s+{POSITIVE}",
                server_expect="", reject="mismatch|failed", tcp=True,
                by_lid=not cm)


def rping(name, args=""):
    common = f"-a {{ip}} -p {{port}} -C 10 -V -v {args}"
    return Case(name, "rping -s " + common, "rping -c " + common,
                "ping data: rdma-ping-9:", reject="data mismatch")


def cm_example(name, args, expect, server_args="", **more):
    """The librdmacm examples whose server takes -b and whose client takes -s."""
    command = f"{name.split('-')[0]} -p {{port}} {args}"
    return Case(name, f"{command} {server_args} -b {{ip}}", command + " -s {ip}", expect,
                **more)


def stream(name, args="", **more):
    return cm_example(name, f"-T verify -S 16384 -C 10 -I 2 {args}",
                      r"^custom\s+16k\s+10\s+2\s", reject="verification failed", **more)


def make_file(tmp, ip):
    (tmp / "original").write_bytes(random.Random(1).randbytes(1_000_003))


def compare_files(tmp):
    copy = tmp / "copy"
    if not copy.exists() or not filecmp.cmp(tmp / "original", copy, shallow=False):
        raise Failure("the copy differs from the original")


# UCX sets up its RC connections over UD; ":aux" allows that but no data.
UCX_TLS = {"rc": "rc_verbs,ud_verbs:aux", "ud": "ud_verbs"}


def ucx_env(transport):
    return {"UCX_TLS": UCX_TLS[transport], "UCX_NET_DEVICES": "{dev}:1",
            "UCX_IB_GID_INDEX": "{gid}"}


def ucx(test, transport, size):
    return Case(f"ucx-{test}-{transport}", "ucx_perftest -p {port}",
                f"ucx_perftest {{ip}} -p {{port}} -t {test} -s {size} -n 20 -w 2",
                r"^Final:\s+20\s", server_expect="Accepted connection",
                reject=r"UCX\s+ERROR", tcp=True, env=ucx_env(transport))


# rxm destroys a QP when it is disconnected, and with it any completion that it has not yet polled.
def fabric(name, provider, endpoint, size, domain="{dev}", env=()):
    command = f"fi_pingpong -p '{provider}' -e {endpoint} [-d {domain}] -c -I 10 -S {size}"
    return Case(name, command + " -B {port}", command + " -P {port} {ip}",
                r"^\S+\s+10\s+=10\s", reject="corrupt", tcp=True,
                env=dict(env, FI_VERBS_GID_IDX="{gid}"), racy=endpoint == "rdm")


def netpipe(name, mca, **more):
    return Case(name, None,
                "mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2"
                f" -H localhost:2 --mca oob_tcp_if_include lo {mca}"
                " NPopenmpi -i -n 3 -l 1024 -u 262144 -o {tmp}/np.out",
                r"^ *\d+: +262144 bytes .*Integrity check passed",
                reject="Integrity check failed", needs=("NPopenmpi",), **more)


def netpipe_ucx(transport):
    # Open MPI turns UCX down for all but Mellanox devices unless told "any".
    return netpipe(f"mpi-ucx-{transport}",
                   "--mca pml ucx --mca btl self"
                   " --mca pml_ucx_tls any --mca pml_ucx_devices any",
                   env=ucx_env(transport))


def fio(verb, server_args="", client_args="", server_expect="err= 0"):
    command = "fio --name=job --thread --ioengine=rdma --port={port} --bs=16k --size=512k"
    return Case(f"fio-{verb}", f"{command} --rw=read {server_args}",
                f"{command} --rw=write --hostname={{ip}} --verb={verb} {client_args}",
                r"(?s)err= 0.*io=512KiB", server_expect=server_expect)


def make_dat_conf(tmp, ip):
    (tmp / f"dat-{ip}.conf").write_text(
        f'cma u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{ip} 0" ""\n')


def dtest(name, args=""):
    command = f"dtest -P cma -B 10 -b 4096 {args}"
    return Case(name, command + " -s", command + " -h {ip}", r"DAPL Test Complete\. PASSED",
                reject=r"ERR:|FAILED", env={"DAT_OVERRIDE": "{tmp}/dat-{own}.conf"},
                tcp=True, port=15828, prepare=make_dat_conf)


CM_DONE = r"(?s)data transfers complete.*return status 0"
MCKEY = "mckey -m 239.255.77.1 -b {own} -C 10 -S 100"
XSRQ = "ibv_xsrq_pingpong [-d {dev}] [-g {gid}] -p {port} -m 1024 -n 5"
FEW_PEERS = {"FI_UNIVERSE_SIZE": "4"}  # rxm sizes its CQ by this
FIO_VERIFY = "--verify=crc32c --verify_state_save=0 --verify_fatal=1"

GROUPS = {
    "verbs": [
        Case("ibv_devinfo", None, "ibv_devinfo -v [-d {dev}]", r"state:\s+PORT_ACTIVE"),
        pingpong("rc_pingpong", "rc"),
        pingpong("rc_pingpong-events", "rc", "-e"),
        pingpong("rc_pingpong-newpost", "rc", "-N"),
        pingpong("rc_pingpong-large", "rc", "-s 262144"),
        pingpong("uc_pingpong", "uc"),
        pingpong("uc_pingpong-events", "uc", "-e"),
        pingpong("ud_pingpong", "ud", "-s 1024"),
        pingpong("ud_pingpong-events", "ud", "-s 1024 -e"),
        pingpong("srq_pingpong", "srq", "-q 4"),
        pingpong("srq_pingpong-events", "srq", "-q 4 -e"),
        *(perftest(f"ib_{verb}_{kind}")
          for verb in ("write", "read", "send", "atomic") for kind in ("lat", "bw")),
        perftest("ib_atomic_lat-cas", "-A CMP_AND_SWAP"),
        *(perftest(f"ib_{test}-uc", "-c UC")
          for test in ("write_lat", "write_bw", "send_lat", "send_bw")),
        perftest("ib_send_lat-ud", "-c UD"),
        perftest("ib_send_bw-ud", "-c UD", size=1024),
        perftest("ib_send_lat-events", "-e"),
        perftest("ib_send_lat-srq", "--use-srq"),
        perftest("ib_send_bw-srq", "--use-srq"),
        *(perftest(f"ib_{verb}_bw-{variant}", args)
          for variant, args in (("q8", "-q 8"), ("bidir", "-b"), ("list16", "-l 16"))
          for verb in ("write", "read", "send", "atomic")),
        *(qperf(test) for test in (
            "rc_lat", "rc_bw", "rc_rdma_write_poll_lat", "rc_rdma_read_bw", "ud_lat",
            "ver_rc_fetch_add", "ver_rc_compare_swap")),
    ],
    "cm": [
        rping("rping"),
        rping("rping-large", "-S 60000"),
        rping("rping-ownqp", "-q"),
        cm_example("ucmatose", "-c 4 -C 10", CM_DONE),
        cm_example("ucmatose-migrate", "-C 10 -m", CM_DONE),
        # udaddy has a fixed port; its -p means something else.
        Case("udaddy", "udaddy -C 10 -b {ip}", "udaddy -C 10 -s {ip}", CM_DONE, port=7174),
        Case("rdma_client", "rdma_server -s {ip} -p {port}", "rdma_client -s {ip} -p {port}",
             r": end 0$"),
        *(perftest(f"ib_{test}-cm", "-R")
          for test in ("write_bw", "read_bw", "send_bw", "send_lat", "atomic_lat")),
        *(qperf(test, cm=True) for test in (
            "rc_lat", "rc_bw", "rc_rdma_write_poll_lat", "rc_rdma_read_bw",
            "ver_rc_fetch_add", "ver_rc_compare_swap")),
        cm_example("cmtime", "-c 8", r"^connect +: +" + POSITIVE, server_expect="",
                   reject="(?i)error|fail", forever=True),
        stream("rstream"),
        # Only the server polls: a client that does takes POLLHUP for a failure, data unread or not.
        stream("rstream-async", server_args="-T async"),
        stream("rstream-blocking", "-T blocking"),
        stream("riostream"),
        Case("rcopy", "rcopy -p {port}", "rcopy {tmp}/original {ip}:{tmp}/copy -p {port}",
             "1000003 bytes in", server_expect="", forever=True,
             prepare=make_file, verify=compare_files),
        # The client waits 1 ms for each echo, and deregisters its buffers before it ends its QP.
        cm_example("udpong", "-T echo -S 512 -C 100", r"^custom\s+512\s+200\s",
                   server_expect="", forever=True, listens=False, by_lid=True, racy=True,
                   known_race=r"client wrote forbidden: anyverbs: error\[recv-key-unknown\][^;]*"),
        Case("mckey", MCKEY, MCKEY + " -s", CM_DONE, listens=False),
    ],
    "middleware": [
        *(ucx(test, transport, size) for transport in UCX_TLS for test, size in (
            ("tag_lat", 8), ("tag_bw", 65536), ("ucp_put_bw", 16384), ("ucp_get", 16384))),
        fabric("fi-msg", "verbs", "msg", 16384),
        fabric("fi-rdm", "verbs;ofi_rxm", "rdm", 1024, env=FEW_PEERS),
        fabric("fi-rdm-large", "verbs;ofi_rxm", "rdm", 262144, env=FEW_PEERS),
        fabric("fi-rdm-untuned", "verbs;ofi_rxm", "rdm", 1024),
        fabric("fi-dgram", "verbs", "dgram", 512, domain="{dev}-dgram"),
        netpipe_ucx("rc"),
        netpipe_ucx("ud"),
        netpipe("mpi-openib",
                "--mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1"
                " --mca btl_openib_warn_no_device_params_found 0"
                " --mca btl_openib_warn_default_gid_prefix 0"
                " [--mca btl_openib_if_include {dev}] [--mca btl_openib_gid_index {gid}]",
                by_lid=True),
        fio("write"),
        fio("read"),
        # fio asks for no RNR retries, so the server posts all 32 receives first.
        fio("send", FIO_VERIFY + " --iodepth=32", FIO_VERIFY + " --do_verify=0",
            server_expect=None),
        dtest("dtest"),
        dtest("dtest-verify", "-W -D"),
    ],
    "xrc": [
        Case("xsrq_pingpong", XSRQ, XSRQ + " {ip}", "^success$", tcp=True),
        *(perftest(f"ib_{test}-xrc", "-c XRC")
          for test in ("write_bw", "read_bw", "send_bw", "send_lat", "atomic_bw")),
    ],
}
