"""JSON that is to stay in memory."""

import orjson


def kept_json(value: object) -> bytes:
    # The copy sheds the spare capacity of orjson's buffer.
    return bytes(memoryview(orjson.dumps(value)))
