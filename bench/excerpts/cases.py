"""What the README shows: its table, and the plot of workloads beside TCP."""

from runner.model import Excerpt, Pick

OWN = "{label}"
ALIGNED = "a page-aligned buffer"
UCX = "UCX over shared memory"


def on_wire(operation: str, mtu: int) -> Pick:
    return Pick(f"roce-{mtu}-{operation.lower()}-bw", f"RoCEv2 at MTU {mtu}, 64 KiB {operation}")


EXCERPTS = [
    Excerpt("headline", [
        Pick("send-lat", "8 B SEND, one way, polling", UCX),
        Pick("event-lat", "64 B SEND, one way, sleeping"),
        Pick("write-bw", "64 KiB WRITEs", UCX),
        Pick("bandwidth-of-malloc", "64 KiB WRITE to a buffer from `malloc`", ALIGNED),
        Pick("bandwidth-of-*", "64 KiB WRITE to the slowest memory, {label}", ALIGNED),
        Pick("shape-*", "8 B WRITE to the slowest memory, {label}", ALIGNED),
        on_wire("WRITE", 1500),
    ]),
    Excerpt("workloads", title="Speed beside the same work over TCP", picks=[
        *(Pick(name, OWN) for name in [
            "ceph-write", "ceph-read", "ceph-small", "qemu-time", "iser-write", "iser-read",
            "iser-small", "mpich-latency", "mpich-allreduce", "gloo-allreduce"]),
        Pick("epoll-rate", "Key-value server on epoll"),
        *(on_wire(operation, mtu) for mtu in (1500, 9000) for operation in ("WRITE", "READ")),
    ]),
]
