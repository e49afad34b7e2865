"""Reading back an offline W&B run. Its file is a LevelDB log of protobuf records, after a 7-byte header."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER, WHOLE, LAST_PART = 32768, 7, 1, 4


def records(path):
    content, position, payload = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(content):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        payload += content[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (WHOLE, LAST_PART):
            yield Record.FromString(payload)
            payload = b""


def read_run(path):
    """The run's record, and its history as a list of dicts."""
    found = list(records(path))
    history = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in found
        if record.HasField("history")
    ]
    return next(record.run for record in found if record.HasField("run")), history
