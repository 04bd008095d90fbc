"""The columns of a bike trip, and what makes one valid."""

COLUMNS = {
    "ride_id": "string",
    "rideable_type": "string",
    "started_at": "timestamp",
    "ended_at": "timestamp",
    "start_station_name": "string",
    "start_station_id": "string",
    "end_station_name": "string",
    "end_station_id": "string",
    "start_lat": "double",
    "start_lng": "double",
    "end_lat": "double",
    "end_lng": "double",
    "member_casual": "string",
}
STATION = "struct<name: string, id: string, lat: double, lng: double>"
NESTED_COLUMNS = {
    "ride_id": "string",
    "rideable_type": "string",
    "started_at": "timestamp",
    "ended_at": "timestamp",
    "start_station": STATION,
    "end_station": STATION,
    "member_casual": "string",
    "tags": "array<string>",
}
PARTITION_BY = ["rideable_type"]
IS_VALID = "end_station_id is not null and ended_at > started_at and member_casual in ('member', 'casual')"


def column_types(typed: bool) -> dict[str, str]:
    return COLUMNS if typed else dict.fromkeys(COLUMNS, "string")
