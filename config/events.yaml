# yaml-language-server: $schema=stream.schema.json
# The greatest value of each event in each ten-minute window. On its sample it prints two rows:
# (1, 2024-12-10 10:05:00, 60, John) and (2, 2024-12-10 10:03:00, 30, Alice).
name: events
source:
  files:
    path: ${SOURCE:-sample/events}
schema: event_id string, name string, timestamp timestamp, value int
watermark: {column: timestamp, delay: 10m}
steps:
  - aggregate:
      window: 10m
      by: [event_id]
      columns:
        timestamp: max(timestamp)
        value: max(value)
        name: first(name)
  - filter: value is not null and value > 0
  - fill: {name: Unknown}
  - select: [event_id, timestamp, value, name]
output_mode: complete
sinks:
  - console: {}
