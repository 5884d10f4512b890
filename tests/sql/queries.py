"""Generates random queries, each in Catchment's dialect and as a batch query for DuckDB."""

from dataclasses import dataclass

from .expressions import Sql, expand_template, format_sql, generate_expression, join_sql
from .tables import (
    BOOLEAN,
    DECIMAL,
    DOUBLE,
    INTEGER,
    STREAM_COLUMNS,
    STREAM_NAMES,
    STRING,
    TABLE_COLUMNS,
    TIMESTAMP,
    TYPES,
)

WINDOW_COLUMNS = ["window_start", "window_end"]
NO_SQL = format_sql("")
ARRAY = "ARRAY"
WITHOUT_NULLS = "list_filter(coalesce({}, []), lambda item: item IS NOT NULL)"


@dataclass(frozen=True)
class Aggregate:
    template: str | tuple[str, str]
    # None stands for the type of its argument.
    result_type: str | None
    # An expression around the call and its FILTER, for DuckDB.
    duckdb_wrapper: str = "{}"


UNORDERED_AGGREGATES = [
    Aggregate("COUNT(*)", INTEGER),
    Aggregate("COUNT(<same>)", INTEGER),
    Aggregate("COUNT(DISTINCT <same>)", INTEGER),
    Aggregate(("COUNT_DISTINCT(<same>)", "count(DISTINCT {})"), INTEGER),
    Aggregate("SUM(<integer>)", INTEGER),
    Aggregate("SUM(DISTINCT <integer>)", INTEGER),
    Aggregate("SUM(<double>)", DOUBLE),
    Aggregate("SUM(<decimal>)", DECIMAL),
    Aggregate("AVG(<integer>)", DOUBLE),
    Aggregate("AVG(<double>)", DOUBLE),
    Aggregate("AVG(DISTINCT <double>)", DOUBLE),
    Aggregate("AVG(<decimal>)", DOUBLE),
    Aggregate("MIN(<any>)", None),
    Aggregate("MAX(<any>)", None),
    Aggregate("BOOL_AND(<boolean>)", BOOLEAN),
    Aggregate("BOOL_OR(<boolean>)", BOOLEAN),
    Aggregate("MEDIAN(<double>)", DOUBLE),
    Aggregate(("PERCENTILE(<integer>, 0.9)", "quantile_cont({}, 0.9)"), DOUBLE),
    Aggregate(("TOPK(<same>, 3)", "list({0} ORDER BY {0} DESC)"), ARRAY, f"{WITHOUT_NULLS}[:3]"),
    Aggregate(("TOPKDISTINCT(<same>, 3)", "list(DISTINCT {})"), ARRAY, f"list_reverse_sort({WITHOUT_NULLS})[:3]"),
]
# These go by event time, then partition, then offset. That leaves ties between the two streams of a union.
AGGREGATES = UNORDERED_AGGREGATES + [
    Aggregate(("FIRST_VALUE(<any>)", "any_value({} ORDER BY event_time, event_id)"), None),
    Aggregate(("LAST_VALUE(<any>)", "any_value({} ORDER BY event_time DESC, event_id DESC)"), None),
    Aggregate(("COLLECT_LIST(<same>)", "list({} ORDER BY event_time, event_id)"), ARRAY, WITHOUT_NULLS),
    Aggregate(("LISTAGG(<string>, '/')", "string_agg({}, '/' ORDER BY event_time, event_id)"), STRING),
    Aggregate("MAX_BY(event_time, event_id % 7 * 100 + event_id)", TIMESTAMP),
    Aggregate("MIN_BY(event_id, quantity * 100 + event_id)", INTEGER),
]


@dataclass(frozen=True)
class Query:
    sql: Sql
    # Whether a later row replaces an earlier one with the same record key.
    is_updating: bool = False


def qualify_columns(alias, columns):
    return {f"{alias}.{name}": column_type for name, column_type in columns.items()}


def generate_condition(random, columns):
    """Generates a condition that many rows satisfy, since an empty result would check little."""
    condition = generate_expression(random, columns, BOOLEAN, random.randint(1, 3))
    row_id = next(name for name in columns if name.endswith("event_id"))
    return format_sql(random.choice(["{0}", "({0} OR {1} % 3 = 0)", "({0} IS NOT FALSE)"]), condition, row_id)


def generate_where(random, columns):
    return format_sql(" WHERE {}", generate_condition(random, columns)) if random.random() < 0.4 else NO_SQL


def generate_select_list(random, columns, depth=3):
    expressions = [generate_expression(random, columns, random.choice(TYPES), depth) for _ in range(3)]
    return join_sql(", ", [format_sql("{} AS value_{}", sql, index) for index, sql in enumerate(expressions)])


def generate_projection(random, source):
    """Generates a query with the columns of a stream, of which two are computed."""
    items = {name: format_sql(name) for name in STREAM_COLUMNS}
    for name in random.sample(list(STREAM_COLUMNS)[2:], 2):
        items[name] = format_sql("{} AS {}", generate_expression(random, STREAM_COLUMNS, STREAM_COLUMNS[name], 1), name)
    where = generate_where(random, STREAM_COLUMNS)
    return format_sql("SELECT {} FROM {} AS source{}", join_sql(", ", list(items.values())), source, where)


def generate_source(random):
    """Generates a stream's name, or nested subqueries with the same columns."""
    if random.random() < 0.7:
        return format_sql(random.choice(STREAM_NAMES))
    return format_sql("({})", generate_projection(random, generate_source(random)))


def generate_union(random):
    return join_sql(" UNION ALL ", [generate_projection(random, name) for name in STREAM_NAMES])


def generate_named_source(random):
    """Returns a WITH clause, which may be empty, and the name of a relation with the columns of a stream."""
    draw = random.random()
    if draw < 0.65:
        return NO_SQL, random.choice(STREAM_NAMES)
    definition = generate_union(random) if draw < 0.75 else generate_projection(random, generate_source(random))
    return format_sql("WITH events AS ({}) ", definition), "events"


def format_window(source, size, slide=None):
    """Formats TUMBLE, or HOP if there is a `slide`. Both numbers are seconds."""
    function, intervals = ("HOP", [slide, size]) if slide else ("TUMBLE", [size])
    arguments = ", ".join(f"INTERVAL '{seconds}' SECOND" for seconds in intervals)
    slide = slide or size
    return Sql(
        f"TABLE({function}(TABLE {source}, DESCRIPTOR(event_time), {arguments}))",
        f"""(SELECT * EXCLUDE (step), epoch_ms((epoch_ms(event_time) // {slide * 1000} - step) * {slide * 1000})
            AS window_start, window_start + INTERVAL {size} SECOND AS window_end
            FROM {source}, range({size // slide}) AS steps(step))""",
    )


def generate_fixed_window(random, source):
    seconds = random.choice([7, 10, 30, 60])
    return format_window(source, *random.choice([[seconds], [seconds * random.randint(2, 3), seconds]]))


def format_session(source, gap, keys):
    """Formats SESSION. Rows at most `gap` seconds apart share a session, which ends `gap` after its last row."""
    partition = f" PARTITION BY ({', '.join(keys)})" if keys else ""
    group = ", ".join(keys or ["NULL"])
    return Sql(
        f"TABLE(SESSION(TABLE {source}{partition}, DESCRIPTOR(event_time), INTERVAL '{gap}' SECOND))",
        f"""(SELECT *, min(event_time) OVER session AS window_start,
                max(event_time) OVER session + INTERVAL {gap} SECOND AS window_end
            FROM (SELECT *, count(*) FILTER (is_first) OVER (PARTITION BY {group} ORDER BY event_time) AS number
                FROM (SELECT *, event_time - lag(event_time) OVER (PARTITION BY {group} ORDER BY event_time)
                    > INTERVAL {gap} SECOND AS is_first FROM {source}))
            WINDOW session AS (PARTITION BY {group}, number))""",
    )


def generate_aggregate(random, aggregates, result_types=(*TYPES, ARRAY)):
    aggregate = random.choice([entry for entry in aggregates if entry.result_type in (None, *result_types)])
    argument_type = random.choice([name for name in result_types if name != ARRAY])
    call = expand_template(random, aggregate.template, STREAM_COLUMNS, argument_type, 1)
    if random.random() < 0.3:
        call = format_sql("{} FILTER (WHERE {})", call, generate_condition(random, STREAM_COLUMNS))
    return format_sql("{}", call, duckdb=aggregate.duckdb_wrapper)


def generate_keys(random):
    return random.sample(["account_id", "category", "is_paid"], random.choice([0, 1, 1, 2]))


def generate_grouping(random, with_clause, source, keys, window_columns):
    """Generates SELECT … GROUP BY over `source`, which may read `with_clause`, with an optional HAVING."""
    aggregates = UNORDERED_AGGREGATES if "UNION ALL" in with_clause.catchment else AGGREGATES
    items = [format_sql("{} AS key_{}", key, index) for index, key in enumerate(keys)] + window_columns
    items += [format_sql("{} AS value_{}", generate_aggregate(random, aggregates), index) for index in range(4)]
    operands = [generate_aggregate(random, aggregates, [INTEGER]) for _ in range(3)]
    items.append(format_sql("COALESCE({}, -1) + {} AS combined", *operands[:2]))
    group_by = format_sql(" GROUP BY {}", join_sql(", ", keys + window_columns)) if keys + window_columns else NO_SQL
    having = format_sql(" HAVING {} {}", operands[2], random.choice(["> 0", "<> 2", "% 2 = 0", "IS NOT NULL"]))
    return format_sql("SELECT {} FROM {}{}{}", join_sql(", ", items), source, group_by, random.choice([having, NO_SQL]))


def generate_computed_keys(random):
    keys = generate_keys(random)
    if random.random() < 0.4:
        value_type = random.choice(TYPES)
        column = random.choice([name for name in STREAM_COLUMNS if STREAM_COLUMNS[name] == value_type])
        # The column keeps the key from being a constant, which GROUP BY may take for a position.
        operand = generate_expression(random, STREAM_COLUMNS, value_type, 1)
        keys.append(format_sql("LEAST({}, {})", column, operand))
    return keys


def generate_filter_query(random):
    select_list, where = generate_select_list(random, STREAM_COLUMNS, 4), generate_where(random, STREAM_COLUMNS)
    return Query(format_sql("SELECT event_id, {} FROM {} AS e{}", select_list, generate_source(random), where))


def generate_union_query(random):
    union = generate_union(random)
    outer_query = format_sql("SELECT {} FROM ({}) AS e", generate_select_list(random, STREAM_COLUMNS), union)
    return Query(random.choice([union, outer_query]))


def generate_running_query(random):
    with_clause, name = generate_named_source(random)
    source = format_sql("{}{}", name, generate_where(random, STREAM_COLUMNS))
    grouping = generate_grouping(random, with_clause, source, generate_computed_keys(random), [])
    return Query(format_sql("{}{}", with_clause, grouping), is_updating=True)


def generate_distinct_query(random):
    keys = generate_computed_keys(random) or ["note"]
    items = join_sql(", ", [format_sql("{} AS key_{}", key, index) for index, key in enumerate(keys)])
    source = format_sql("{} AS e{}", generate_source(random), generate_where(random, STREAM_COLUMNS))
    return Query(format_sql("SELECT DISTINCT {} FROM {}", items, source))


def generate_window_query(random):
    with_clause, name = generate_named_source(random)
    source = format_sql("{}{}", generate_fixed_window(random, name), generate_where(random, STREAM_COLUMNS))
    grouping = generate_grouping(random, with_clause, source, generate_computed_keys(random), WINDOW_COLUMNS)
    template = random.choice(["{}{}", "{}{}", "{}SELECT * FROM ({}) AS totals WHERE value_0 IS NOT NULL"])
    return Query(format_sql(template, with_clause, grouping))


def generate_session_query(random):
    with_clause, name = generate_named_source(random)
    keys = generate_keys(random)
    source = format_session(name, random.choice([2, 5, 20]), keys)
    grouping = generate_grouping(random, with_clause, source, keys, WINDOW_COLUMNS)
    # A row of one partition may extend a session that has closed, which writes a correction.
    return Query(format_sql("{}{}", with_clause, grouping), is_updating=True)


def generate_top_n_query(random):
    """Ranks the rows of a window, or its groups. The last sort key is unique, so there are no ties."""
    source = generate_fixed_window(random, random.choice(STREAM_NAMES))
    partition = ["window_start", "window_end"]
    if random.random() < 0.5:
        partition += generate_keys(random)
        unique_key, sort_key = "event_id", random.choice(["quantity", "score", "amount", "note", "due_time"])
    else:
        unique_key, sort_key = "account_id", "total"
        aggregate = generate_aggregate(random, AGGREGATES, [INTEGER, STRING])
        group = "window_start, window_end, account_id"
        source = format_sql("(SELECT {0}, {1} AS total FROM {2} GROUP BY {0}) AS totals", group, aggregate, source)
    directions = [f"{random.choice(['ASC', 'DESC'])} NULLS {random.choice(['FIRST', 'LAST'])}" for _ in range(2)]
    order = f"{sort_key} {directions[0]}, {unique_key} {directions[1]}"
    rank = f"ROW_NUMBER() OVER (PARTITION BY {', '.join(partition)} ORDER BY {order})"
    template = random.choice(
        ["SELECT * FROM (SELECT {}, {} AS row_rank FROM {}) AS ranked WHERE row_rank {}"] * 2
        + ["SELECT {0} FROM {2} QUALIFY {1} {3}"]
    )
    items = ", ".join([*partition, unique_key, sort_key])
    return Query(format_sql(template, items, rank, source, random.choice(["= 1", "<= 2", "< 4"])))


def generate_join(random, left, right, right_columns, condition, join_type, *, is_right_filter=False):
    """Generates a join of the relations `left` and `right`, whose aliases are `l` and `r`.

    With `is_right_filter`, a further condition in ON reads only the right side.
    """
    columns = qualify_columns("l", STREAM_COLUMNS) | qualify_columns("r", right_columns)
    if random.random() < 0.3:
        filter_columns = qualify_columns("r", right_columns) if is_right_filter else columns
        condition = format_sql("{} AND {}", condition, generate_condition(random, filter_columns))
    items = format_sql("l.event_id, r.event_time AS right_time, {}", generate_select_list(random, columns, 2))
    where = generate_where(random, columns)
    return Query(
        format_sql("SELECT {} FROM {} AS l {} JOIN {} AS r ON {}{}", items, left, join_type, right, condition, where)
    )


def generate_table_join_query(random):
    """Joins the table's last version of each row, or the version at the record's time."""
    versions = "SELECT *, lead(event_time) OVER (PARTITION BY id ORDER BY event_time) AS end_time FROM accounts"
    key_condition = random.choice(["r.id = l.account_id", "l.quantity = r.id", "r.id = l.quantity % 4"])
    if random.random() < 0.5:
        table, version_condition = "accounts", "r.end_time IS NULL"
    else:
        table = "accounts FOR SYSTEM_TIME AS OF l.event_time"
        version_condition = "r.event_time <= l.event_time AND l.event_time < coalesce(r.end_time, 'infinity')"
    right, condition = Sql(table, f"({versions})"), Sql(key_condition, f"{key_condition} AND {version_condition}")
    return generate_join(
        random, generate_source(random), right, TABLE_COLUMNS, condition, random.choice(["INNER", "LEFT"])
    )


def generate_key_condition(random):
    return " AND ".join(f"l.{key} = r.{key}" for key in generate_keys(random) or ["quantity"])


def generate_interval_join_query(random):
    before, after = (f"INTERVAL '{random.choice([0, 1, 5, 30])}' SECOND" for _ in range(2))
    time_condition = random.choice(
        [
            f"r.event_time BETWEEN l.event_time - {before} AND l.event_time + {after}",
            f"l.event_time BETWEEN r.event_time AND r.event_time + {after}",
            f"r.event_time >= l.event_time - {before} AND r.event_time < l.event_time + INTERVAL '3' SECOND",
            f"l.event_time + {before} > r.event_time - INTERVAL '2' SECOND AND l.event_time <= r.event_time + {after}",
        ]
    )
    left, right = random.sample(STREAM_NAMES, 2)
    if random.random() < 0.3:
        left, right = (format_sql("({})", generate_projection(random, name)) for name in (left, right))
    condition = f"{generate_key_condition(random)} AND {time_condition}"
    # RIGHT and FULL are refused here, and so is a LEFT JOIN with a further condition on its left side.
    join_type = random.choice(["INNER", "LEFT"])
    return generate_join(random, left, right, STREAM_COLUMNS, condition, join_type, is_right_filter=join_type == "LEFT")


def generate_window_join_query(random):
    size = random.choice([7, 10, 30])
    left, right = (
        format_sql("(SELECT * FROM {})", format_window(name, size)) for name in random.sample(STREAM_NAMES, 2)
    )
    condition = f"{generate_key_condition(random)} AND l.window_start = r.window_start AND l.window_end = r.window_end"
    return generate_join(
        random, left, right, STREAM_COLUMNS, condition, random.choice(["INNER", "LEFT", "RIGHT", "FULL"])
    )


GENERATOR_WEIGHTS = {
    generate_filter_query: 7,
    generate_union_query: 1,
    generate_running_query: 2,
    generate_distinct_query: 1,
    generate_window_query: 3,
    generate_session_query: 1,
    generate_top_n_query: 1,
    generate_table_join_query: 1,
    generate_interval_join_query: 2,
    generate_window_join_query: 1,
}


def generate_queries(random, query_count):
    generators = [generator for generator, weight in GENERATOR_WEIGHTS.items() for _ in range(weight)]
    return [generators[index % len(generators)](random) for index in range(query_count)]
