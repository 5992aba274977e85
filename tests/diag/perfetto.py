"""Reads a trace as Perfetto does, and refuses whatever Perfetto would drop or misread."""

from dataclasses import dataclass, field

BEGIN, END, INSTANT = 1, 2, 3


def varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7f) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1


def decode(data):
    """A message as {field number: [values]}."""
    fields, at = {}, 0
    while at < len(data):
        tag, at = varint(data, at)
        assert tag >> 3 and tag & 7 <= 2, f"bad tag {tag} before byte {at}"
        if tag & 7 == 1:
            value, at = int.from_bytes(data[at:at + 8], "little"), at + 8
        else:
            value, at = varint(data, at)
        if tag & 7 == 2:
            value, at = data[at:at + value], at + value
        assert at <= len(data), "a field is cut short"
        fields.setdefault(tag >> 3, []).append(value)
    return fields


def first(fields, number, default=None):
    return fields.get(number, [default])[0]


@dataclass
class Slice:
    name: str
    process: str
    pid: int
    track: str
    start: int
    end: int | None
    place: str
    details: dict
    parent: "Slice | None"
    arrows: list = field(default_factory=list, repr=False)


def read_details(event, interned):
    details = {}
    for detail in map(decode, event.get(4, [])):
        name = first(interned[3, first(detail, 1)], 2).decode()
        number = first(detail, 3, first(detail, 7))
        details[name] = first(detail, 6).decode() if 6 in detail else number
    return details


def read_place(event, interned):
    if 34 not in event:
        return ""
    site = interned[4, first(event, 34)]
    return f"{first(site, 2).decode().rpartition('/')[2]}:{first(site, 4, 0)}"


def read_events(data):
    tracks, sequences, events = {}, {}, []
    for packet in map(decode, decode(data).get(1, [])):
        if 36 in packet:
            continue
        if first(packet, 13) & 1:
            assert first(packet, 10) not in sequences
            sequences[first(packet, 10)] = {}
        interned = sequences[first(packet, 10)]
        for kind, entries in decode(first(packet, 12, b"")).items():
            interned.update({(kind, first(entry, 1)): entry for entry in map(decode, entries)})
        if 60 in packet:
            track = decode(first(packet, 60))
            tracks[first(track, 1)] = track
        if 11 in packet:
            event = decode(first(packet, 11))
            track = tracks[first(event, 11)]
            process = decode(first(tracks[first(track, 5)], 3))
            name = first(interned[2, first(event, 10)], 2) if 10 in event else first(event, 23, b"")
            events.append((event, Slice(
                name.decode(), first(process, 6).decode(), first(process, 1),
                first(track, 2).decode(), first(packet, 8), None, read_place(event, interned),
                read_details(event, interned), None)))
    return sorted(events, key=lambda pair: pair[1].start)


def read_trace(path):
    """The slices and instants in order of time. A slice that never ended has no end."""
    slices, open_slices, flows = [], {}, {}
    for event, this in read_events(path.read_bytes()):
        stack = open_slices.setdefault(first(event, 11), [])
        if first(event, 9) == END:
            stack.pop().end = this.start
            continue
        this.parent = stack[-1] if stack else None
        if first(event, 9) == BEGIN:
            assert not stack, "two requests share a subtrack"
            stack.append(this)
        for flow in event.get(47, []) + event.get(48, []):
            if flow in flows:
                flows.pop(flow).arrows.append(this)
        flows.update({flow: this for flow in event.get(47, [])})
        slices.append(this)
    return slices
