# yaml-language-server: $schema=stream.schema.json
# Companies House events from Kafka: addresses flattened, marked with errors and warnings, and sent on.
# To try it on the generated sample, whose lines are a key, a tab and a value:
#   kcat -P -b $BROKERS -t companies -K '\t' -l config/sample/companies/events.tsv
#   alluvium run config/companies.yaml --trigger once
name: address
source:
  kafka:
    bootstrap_servers: ${BROKERS}
    topics: [companies]
    starting_offsets: earliest
    metadata: true
format:
  json: {}
schema: >-
  data struct<
    company_number: string, company_name: string, sic_codes: array<string>,
    registered_office_address: struct<address_line_1: string, address_line_2: string, care_of: string,
      country: string, locality: string, po_box: string, postal_code: string, region: string>,
    service_address: struct<address_line_1: string, address_line_2: string, country: string,
      locality: string, postal_code: string, region: string>>,
  event struct<published_at: string, timepoint: long, type: string>
steps:
  - flatten: {column: data}
  - flatten: {column: registered_office_address}
  - flatten: {column: service_address, prefix: service_}
  - flatten: {column: event, prefix: event_}
  - derive:
      sic_codes: coalesce(array_to_string(sic_codes, ','), '')
  - check:
      on_error: keep
      rules:
        - {rule: postcode, columns: [postal_code]}
        - {rule: not_null, columns: [address_line_1, postal_code], level: warning}
        - rule: regex
          columns: [address_line_1, address_line_2]
          pattern: '(?i)\b[A-Z]{1,2}[0-9][A-Z0-9]? ?[0-9][A-Z]{2}\b'
          negate: true
          code: check_postcode_in_address
          level: warning
output_mode: update
sinks:
  - kafka:
      bootstrap_servers: ${BROKERS}
      topic: ch-address
      key: _key
      where: _key is not null
  - console: {}
checkpoint: ${CHECKPOINT:-../target/companies-checkpoint}
trigger: {interval: 5m}
