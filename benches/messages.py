"""How trips lie in a topic."""

import json

from trips import COLUMNS

TOPIC = "trips"
AVRO_TYPES = {"timestamp": {"type": "long", "logicalType": "timestamp-micros"}}
AVRO_FIELDS = [{"name": name, "type": ["null", AVRO_TYPES.get(kind, kind)]} for name, kind in COLUMNS.items()]
AVRO_SCHEMA = json.dumps({"type": "record", "name": "Trip", "fields": AVRO_FIELDS})
# Confluent's serializers put a zero byte and the schema's id before each message.
AVRO_FRAME = b"\0" + (1).to_bytes(4)
