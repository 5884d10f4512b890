"""The queries of the Nexmark benchmark (https://github.com/nexmark/nexmark), each with its equivalent for DuckDB.

docs/nexmark.md lists their differences from the published forms.
"""

from dataclasses import dataclass

from .events import Events


@dataclass(frozen=True)
class Query:
    sql: str
    streams: tuple[str, ...] = ("bid",)
    # DuckDB's query, where it cannot run `sql`.
    expected_sql: str | None = None
    # If not empty, the result has one row for each value of these columns, and DuckDB's query gives every tied row.
    unique_columns: tuple[str, ...] = ()
    # Whether a row replaces the earlier rows with the same record key.
    is_updating: bool = False


def format_window_start(size_ms: int) -> str:
    """DuckDB's expression for the start of a record's tumbling window, in epoch milliseconds."""
    return f"(date_time // {size_ms} * {size_ms})"


def format_tumble(stream: str) -> str:
    return f"TABLE(TUMBLE(TABLE {stream}, DESCRIPTOR(event_time), INTERVAL '10' SECOND))"


def format_price_bands(aggregate: str, name: str) -> str:
    """Four columns: `aggregate` over all bids, and over each of three ranges of price."""
    return f"""{aggregate} AS {name},
        {aggregate} FILTER (WHERE price < 10000) AS low_{name},
        {aggregate} FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_{name},
        {aggregate} FILTER (WHERE price >= 1000000) AS high_{name}"""


DAY = "DATE_FORMAT(event_time, 'yyyy-MM-dd')"
BID_COUNTS = format_price_bands("COUNT(*)", "bids")
DISTINCT_COUNTS = ", ".join(format_price_bands(f"COUNT(DISTINCT {name})", f"{name}s") for name in ("bidder", "auction"))
BID_COLUMNS = "auction, bidder, price, channel, url, event_time, extra"
BIDS_DURING_AUCTION = """auction a, bid b
        WHERE a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires"""
WINNING_BID = f"""
    SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
        auction, bidder, price, bid_date_time, bid_extra
    FROM (
        SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller,
            a.category, a.extra, b.auction, b.bidder, b.price, b.date_time AS bid_date_time, b.extra AS bid_extra,
            ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time ASC) AS price_rank
        FROM {BIDS_DURING_AUCTION}
    ) WHERE price_rank <= 1"""
LAST_BID = f"""
    SELECT {BID_COLUMNS}
    FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY event_time DESC) AS time_rank FROM bid)
    WHERE time_rank <= 1"""
AUCTION_STATISTICS = f"""
    SELECT auction, {DAY} AS bid_day, {BID_COUNTS},
        MIN(price) AS min_price, MAX(price) AS max_price, AVG(price) AS avg_price, SUM(price) AS sum_price
    FROM bid GROUP BY auction, {DAY}"""
CHANNEL_ID = "REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2)"
CHANNEL_IDS = f"""
    SELECT auction, bidder, price, channel,
        CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE {CHANNEL_ID} END AS channel_id
    FROM bid WHERE {CHANNEL_ID} IS NOT NULL OR LOWER(channel) IN ('apple', 'google', 'facebook', 'baidu')"""

QUERIES = {
    "q0": Query("SELECT auction, bidder, price, event_time, extra FROM bid"),
    "q1": Query("SELECT auction, bidder, CAST(0.908 * price AS DECIMAL(23, 3)) AS price, event_time, extra FROM bid"),
    "q2": Query("SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0"),
    "q3": Query(
        """SELECT p.name, p.city, p.state, a.id
        FROM auction AS a INNER JOIN person AS p ON a.seller = p.id
        WHERE a.category = 10 AND (p.state = 'or' OR p.state = 'id' OR p.state = 'ca')""",
        streams=("person", "auction"),
    ),
    "q5": Query(
        """SELECT auction, bid_count, window_end FROM (
            SELECT *, RANK() OVER (PARTITION BY window_start, window_end ORDER BY bid_count DESC) AS count_rank
            FROM (
                SELECT auction, window_start, window_end, COUNT(*) AS bid_count
                FROM TABLE(HOP(TABLE bid, DESCRIPTOR(event_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
                GROUP BY auction, window_start, window_end
            )
        ) WHERE count_rank <= 1""",
        expected_sql=f"""WITH counts AS (
            SELECT auction, count(*) AS bid_count, epoch_ms({format_window_start(2000)} + 2000 * hop) AS window_end
            FROM bid, range(1, 6) AS hops(hop) GROUP BY ALL
        )
        SELECT * FROM counts QUALIFY bid_count = max(bid_count) OVER (PARTITION BY window_end)""",
    ),
    "q7": Query(
        f"""SELECT auction, price, bidder, date_time, extra, window_end FROM (
            SELECT *, RANK() OVER (PARTITION BY window_start, window_end ORDER BY price DESC) AS price_rank
            FROM {format_tumble("bid")}
        ) WHERE price_rank <= 1""",
        expected_sql=f"""SELECT auction, price, bidder, date_time, extra,
            epoch_ms({format_window_start(10_000)} + 10000) AS window_end
        FROM bid QUALIFY price = max(price) OVER (PARTITION BY window_end)""",
    ),
    "q8": Query(
        f"""SELECT p.id, p.name, p.window_start
        FROM (
            SELECT id, name, window_start, window_end FROM {format_tumble("person")}
            GROUP BY id, name, window_start, window_end
        ) p JOIN (
            SELECT seller, window_start, window_end FROM {format_tumble("auction")}
            GROUP BY seller, window_start, window_end
        ) a ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end""",
        streams=("person", "auction"),
        expected_sql=f"""SELECT id, name, epoch_ms({format_window_start(10_000)}) AS window_start FROM person p
        SEMI JOIN auction a ON p.id = a.seller AND p.date_time // 10000 = a.date_time // 10000""",
    ),
    "q9": Query(
        WINNING_BID,
        streams=("auction", "bid"),
        expected_sql=WINNING_BID.replace("ROW_NUMBER()", "RANK()"),
        unique_columns=("id",),
        is_updating=True,
    ),
    "q10": Query(
        f"""SELECT auction, bidder, price, event_time, extra, {DAY} AS bid_day,
            DATE_FORMAT(event_time, 'HH:mm') AS bid_minute
        FROM bid"""
    ),
    "q11": Query(
        """SELECT bidder, COUNT(*) AS bid_count, SESSION_START(event_time, INTERVAL '10' SECOND) AS start_time,
            SESSION_END(event_time, INTERVAL '10' SECOND) AS end_time
        FROM bid GROUP BY bidder, SESSION(event_time, INTERVAL '10' SECOND)""",
        expected_sql="""WITH gaps AS (
            SELECT *, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap_ms FROM bid
        ), sessions AS (
            SELECT *, count(*) FILTER (gap_ms > 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session_index
            FROM gaps
        )
        SELECT bidder, count(*) AS bid_count, min(event_time) AS start_time,
            max(event_time) + to_seconds(10) AS end_time
        FROM sessions GROUP BY bidder, session_index""",
    ),
    "q13": Query(
        """SELECT b.auction, b.bidder, b.price, b.event_time, s.label
        FROM bid AS b JOIN side_input AS s ON MOD(b.auction, 10000) = s.id"""
    ),
    "q14": Query(
        """SELECT auction, bidder, CAST(0.908 * price AS DECIMAL(23, 3)) AS price,
            CASE WHEN HOUR(event_time) >= 8 AND HOUR(event_time) <= 18 THEN 'dayTime'
                WHEN HOUR(event_time) <= 6 OR HOUR(event_time) >= 20 THEN 'nightTime'
                ELSE 'otherTime' END AS time_of_day,
            event_time, extra, count_char(extra, 'c') AS c_count
        FROM bid WHERE 0.908 * bid.price > 1000000 AND 0.908 * bid.price < 50000000"""
    ),
    "q15": Query(
        f"SELECT {DAY} AS bid_day, {BID_COUNTS}, {DISTINCT_COUNTS} FROM bid GROUP BY {DAY}",
        is_updating=True,
    ),
    "q16": Query(
        f"""SELECT channel, {DAY} AS bid_day, MAX(DATE_FORMAT(event_time, 'HH:mm')) AS last_minute,
            {BID_COUNTS}, {DISTINCT_COUNTS}
        FROM bid GROUP BY channel, {DAY}""",
        is_updating=True,
    ),
    "q17": Query(
        AUCTION_STATISTICS,
        # DuckDB's `avg` of integers rounds twice.
        expected_sql=AUCTION_STATISTICS.replace("AVG(price)", "SUM(price)::DOUBLE / COUNT(*)"),
        unique_columns=("auction", "bid_day"),
        is_updating=True,
    ),
    "q18": Query(
        LAST_BID,
        expected_sql=LAST_BID.replace("ROW_NUMBER()", "RANK()"),
        unique_columns=("bidder", "auction"),
        is_updating=True,
    ),
    "q20": Query(
        """SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_date_time, b.extra AS bid_extra,
            a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS auction_date_time, a.expires,
            a.seller, a.category, a.extra AS auction_extra
        FROM bid AS b INNER JOIN auction AS a ON b.auction = a.id WHERE a.category = 10""",
        streams=("auction", "bid"),
    ),
    "q21": Query(
        CHANNEL_IDS,
        # DuckDB's `regexp_extract` gives the empty string where there is no match.
        expected_sql=CHANNEL_IDS.replace(CHANNEL_ID, f"nullif({CHANNEL_ID}, '')"),
    ),
    "q22": Query(
        """SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS directory1,
            SPLIT_INDEX(url, '/', 4) AS directory2, SPLIT_INDEX(url, '/', 5) AS directory3
        FROM bid"""
    ),
}

UNSUPPORTED_QUERIES = {
    "q4": f"""SELECT category, AVG(final_price) AS avg_price FROM (
        SELECT a.category, MAX(b.price) AS final_price FROM {BIDS_DURING_AUCTION} GROUP BY a.id, a.category
    ) GROUP BY category""",
    "q6": f"""SELECT seller,
        AVG(price) OVER (PARTITION BY seller ORDER BY bid_date_time ROWS BETWEEN 10 PRECEDING AND CURRENT ROW)
            AS avg_price
    FROM ({WINNING_BID})""",
    "q12": """SELECT bidder, COUNT(*) AS bid_count, window_start, window_end
    FROM TABLE(TUMBLE(TABLE timed_bid, DESCRIPTOR(processing_time), INTERVAL '10' SECOND))
    GROUP BY bidder, window_start, window_end""",
    "q19": """SELECT * FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS price_rank FROM bid
    ) WHERE price_rank <= 10""",
}


def list_declarations(sql: str, events: Events) -> list[str]:
    """The statements, other than those of the three streams, that the query `sql` depends on."""
    declarations = {
        "side_input": f"""CREATE TABLE side_input (id BIGINT, label STRING, PRIMARY KEY (id) NOT ENFORCED)
            WITH ('connector' = 'filesystem', 'path' = '{events.side_input}', 'format' = 'json')""",
        "count_char": """CREATE FUNCTION count_char[bloblang] RETURN BIGINT {
            root = this.index(0).split(this.index(1)).length() - 1
        }""",
        "timed_bid": "CREATE VIEW timed_bid AS SELECT *, PROCTIME() AS processing_time FROM bid",
    }
    return [statement for name, statement in declarations.items() if name in sql]
