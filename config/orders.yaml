# yaml-language-server: $schema=stream.schema.json
# The sample orders, typed, checked and deduplicated. Two of their records end in the quarantine.
name: orders
source:
  files:
    path: sample/orders
schema: order_id long, ordered_at timestamp, country string, product string, quantity int, price decimal(8,2)
steps:
  - check:
      rules:
        - {rule: not_null, columns: [order_id, ordered_at]}
        - {rule: positive_number, columns: [quantity, price]}
        - {rule: allowed_values, columns: [country], values: [DE, FR], level: warning}
  - dedup: {keys: [order_id]}
  - derive: {total: quantity * price}
sinks:
  - delta:
      path: ${TABLE:-../target/checked-orders}
      partition_by: [country]
trigger: available_now
