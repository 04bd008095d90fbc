"""Seeded synthetic input, made once and cached."""

import csv
import gzip
import hashlib
import itertools
import json
import random
import shutil
import string
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measure import apart
from shapes import QUOTED, WIDE, amount_file
from trips import IS_VALID

SEED = 1

# Shaped after Citi Bike's Jersey City trips: 52 stations to start from and 70 to end at, some far busier than others.
# 5% of rows repeat a recent ride_id, 0.5% have no end station, and 0.04% end as they start.
TRIPS = """
    create macro pick(i, salt, n) as (hash(hash(i) // 2 + salt * 1000 + {seed}) % n)::bigint;
    create macro skewed(i, salt, n) as floor(n * pow(pick(i, salt, 10000) / 10000, 2))::bigint;
    create table stations as
        select s, printf('JC%03d', s) as id,
               ['Grove', 'Newport', 'Hamilton', 'Marin', 'Liberty', 'Essex', 'Brunswick'][s % 7 + 1] || ' ' ||
               ['St', 'Ave', 'Park', 'Pkwy', 'Square', 'PATH', 'Light Rail', 'Place', 'Terminal', 'Gardens'][s // 7 + 1]
                   as name,
               40.7 + pick(s, 1, 10000019) / 200000033 as lat, -74.03 - pick(s, 2, 10000019) / 200000033 as lng
        from range(70) numbers(s);
    create view draws as
        select i, timestamp '2024-01-01' + to_seconds(i // 2) as start, pick(i, 3, 5) < 2 as is_electric,
               case when pick(i, 4, 20) = 0 then greatest(i - 1 - pick(i, 5, 50000), 0) else i end as ride,
               skewed(i, 6, 52) as origin, case when pick(i, 7, 200) > 0 then skewed(i, 8, 70) end as destination
        from range({rows}) numbers(i);
    create table data as
        select i, upper(md5(ride::varchar)[:16]) as ride_id,
               case when is_electric then 'electric_bike' when pick(i, 9, 20) = 0 then 'docked_bike'
                    else 'classic_bike' end as rideable_type,
               start as started_at,
               start + to_seconds(case when pick(i, 10, 2500) = 0 then 0 else 60 + pick(i, 11, 2400) end) as ended_at,
               a.name as start_station_name, a.id as start_station_id,
               b.name as end_station_name, b.id as end_station_id,
               if(is_electric, round(a.lat + pick(i, 12, 99999) / 1e8, 8), round(a.lat, 6)) as start_lat,
               if(is_electric, round(a.lng + pick(i, 13, 99999) / 1e8, 8), round(a.lng, 6)) as start_lng,
               if(b.s % 2 = 0, b.lat, round(b.lat, 6)) as end_lat, if(b.s % 2 = 0, b.lng, round(b.lng, 6)) as end_lng,
               if(pick(i, 14, 10) < 7, 'member', 'casual') as member_casual
        from draws join stations a on a.s = origin left join stations b on b.s = destination order by i;
"""

# A trip with no end station has a null for the whole struct. Each has up to three tags, and an eighth have none.
NEST = """
    alter table data rename to flat;
    create view data as
        select i, ride_id, rideable_type, started_at, ended_at,
               struct_pack(name := start_station_name, id := start_station_id, lat := start_lat, lng := start_lng)
                   as start_station,
               if(end_station_id is null, null,
                  struct_pack(name := end_station_name, id := end_station_id, lat := end_lat, lng := end_lng))
                   as end_station,
               member_casual,
               list_where(['commute', 'promotion', 'app'],
                          [pick(i, 15, 2) = 0, pick(i, 16, 2) = 0, pick(i, 17, 2) = 0]) as tags
        from flat;
"""

# Sixteen characters like a ride_id: in no order, and distinct by their second half.
KEYS = """
    create view data as
        select i, printf('%08X%08X', hash(i + {seed}) % 4294967296, i) as id, i % 1000 as amount
        from range({rows}) numbers(i);
"""


# Every shop occurs, and all through the input, so that no partition can be finished early.
SALES = """
    create view data as
        select i, printf('%016X', hash(i + {seed})) as id, i * 7919 % ({rows} // 100) as shop, i % 1000 as amount
        from range({rows}) numbers(i);
"""


@dataclass(frozen=True)
class Input:
    folder: Path
    rows: int
    # The rows that are valid and distinct.
    clean_rows: int


def trips(cache: Path, rows: int, files: int) -> Input:
    return cached(cache, write_trips, rows, files)


def json_trips(cache: Path, rows: int, files: int) -> Input:
    return cached(cache, write_json_trips, rows, files)


def keys(cache: Path, rows: int, files: int) -> Input:
    return cached(cache, write_keys, rows, files)


def cached(cache: Path, write: Callable[[Path, int, int], int], rows: int, parts: int) -> Input:
    sources = [Path(__file__).with_name(name).read_bytes() for name in ["inputs.py", "shapes.py", "trips.py"]]
    recipe = hashlib.sha256(b"".join(sources)).hexdigest()[:8]
    folder = cache / f"{write.__name__.removeprefix('write_')}-{rows}-{parts}-{recipe}"
    # Written last, so that an interrupted run leaves nothing that looks whole.
    receipt = folder.with_suffix(".json")
    if not (receipt.exists() and folder.exists()):
        print(f"writing {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        receipt.write_text(json.dumps(apart(write, folder, rows, parts)))
    return Input(folder, rows, json.loads(receipt.read_text()))


def write_trips(folder: Path, rows: int, files: int) -> int:
    return write_files(TRIPS, folder, rows, files, f"select count(distinct ride_id) from data where {IS_VALID}")


def write_json_trips(folder: Path, rows: int, files: int) -> int:
    return write_files(TRIPS, folder, rows, files, "select count(*) from data", "json")


def write_nested_trips(folder: Path, rows: int, files: int) -> int:
    return write_files(TRIPS + NEST, folder, rows, files, "select count(*) from data", "json")


def write_keys(folder: Path, rows: int, files: int) -> int:
    return write_files(KEYS, folder, rows, files, "select count(*) from data")


def write_sales(folder: Path, rows: int, files: int) -> int:
    return write_files(SALES, folder, rows, files, "select count(*) from data")


def write_gzip_trips(folder: Path, rows: int, files: int) -> int:
    plain = trips(folder.parent, rows, files)
    for path in plain.folder.iterdir():
        (folder / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), compresslevel=6))
    return plain.clean_rows


def write_repeated_trips(folder: Path, rows: int, times: int) -> int:
    """One file that holds the same trips several times."""
    once = trips(folder.parent, rows // times, files=1)
    with (once.folder / "0000.csv").open("rb") as source, (folder / "0000.csv").open("wb") as target:
        start = target.write(source.readline())
        for _ in range(times):
            source.seek(start)
            shutil.copyfileobj(source, target)
    return once.clean_rows


def write_wide(folder: Path, rows: int, files: int) -> int:
    """Signed numbers of one to nine digits, so that columns range from a few values to nearly all distinct."""
    columns = []
    for number, (name, kind) in enumerate(list(WIDE.items())[1:]):
        limit = 10 ** (number % 9 + 1)
        whole = f"(hash(hash(i) // 2 + {number} + {SEED}) % {limit})::bigint - {limit // 10}"
        columns.append(f"({whole}) / {10 ** (number % 5 + 1)} as {name}" if kind == "double" else f"{whole} as {name}")
    recipe = f"create view data as select i, i as id, {', '.join(columns)} from range({rows}) numbers(i);"
    return write_files(recipe, folder, rows, files, "select count(*) from data")


def write_quoted(folder: Path, rows: int, _files: int) -> int:
    """Prose of made-up words, as unevenly frequent as real ones, with commas, quotes, line breaks and accents."""
    draw = random.Random(SEED)
    words = ["".join(draw.choices(string.ascii_lowercase + "é", k=draw.randint(2, 9))) for _ in range(20_000)]
    marked = ["{}"] * 40 + ["{},"] * 4 + ["{}."] * 3 + ['"{}"', "{}.\n"]
    tokens = [draw.choice(marked).format(word) for word in words]
    weights = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(tokens))))

    def prose(longest: int) -> str:
        return " ".join(draw.choices(tokens, cum_weights=weights, k=draw.randint(2, longest)))

    with (folder / "0000.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(QUOTED)
        writer.writerows([f"post-{number}", draw.choice(words), prose(10), prose(160)] for number in range(rows))
    return rows


def write_amounts(folder: Path, files: int, per_folder: int) -> int:
    """Files of one row each, in numbered folders."""
    for number in range(files):
        parent = folder / f"{number // per_folder:04}"
        if number % per_folder == 0:
            parent.mkdir()
        (parent / f"{number:07}.csv").write_bytes(amount_file(number))
    return files


def write_files(recipe: str, folder: Path, rows: int, files: int, count_clean: str, kind: str = "csv") -> int:
    import duckdb

    database = duckdb.connect()
    database.execute("set enable_progress_bar = false;" + recipe.format(rows=rows, seed=SEED))
    for number in range(files):
        share = f"i >= {rows * number // files} and i < {rows * (number + 1) // files}"
        database.execute(f"copy (select * exclude (i) from data where {share}) to '{folder}/{number:04}.{kind}'")
    return int(database.sql(count_clean).fetchall()[0][0])
