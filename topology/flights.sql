-- flights.yaml in SQL: the same stages, the same outputs, and faults for the same flights.
--
--   catchment run topology/flights.sql --input flights.raw=topology/flights.jsonl --drain

-- Arithmetic on null gives null, so it takes NOT NULL to fault a flight that has no air time.
-- The fields that no query names need not be declared: `*` passes them on.
CREATE STREAM flights.raw WITH (partitions = 4) (
    carrier string NOT NULL,
    origin string NOT NULL,
    dest string NOT NULL,
    air_time double NOT NULL,
    arr_delay double NOT NULL,
    distance double NOT NULL,
    time_hour string
);

@info(name = 'enrich')
INSERT INTO flights.enriched
SELECT * EXCEPT (time_hour) REPLACE (LOWER(carrier) AS carrier),
    origin || '-' || dest AS route,
    ROUND(distance * 60 / air_time) AS speed_mph,
    arr_delay > 15 AS late
FROM flights.raw;

@info(name = 'errors')
INSERT INTO flights.errors
SELECT * EXCEPT (_error), _error.what AS errMsg, _error.code AS errCode, _error.stage AS errStage
FROM !enrich;
