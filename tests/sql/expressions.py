"""Generates typed random expressions, each in Catchment's dialect and in DuckDB's."""

import re
from dataclasses import dataclass

from .tables import BOOLEAN, DECIMAL, DOUBLE, INTEGER, STRING, TIMESTAMP, TYPES, VALUE_GENERATORS


@dataclass(frozen=True)
class Sql:
    catchment: str
    duckdb: str


def format_sql(template, *arguments, duckdb=None):
    """Formats `template` in each dialect. `duckdb` replaces the template for DuckDB."""
    pairs = [argument if isinstance(argument, Sql) else Sql(str(argument), str(argument)) for argument in arguments]
    return Sql(
        template.format(*(pair.catchment for pair in pairs)),
        (template if duckdb is None else duckdb).format(*(pair.duckdb for pair in pairs)),
    )


def join_sql(separator, parts):
    return format_sql(separator.join("{}" for _ in parts), *parts)


# `<name>` in a template is an operand: a random expression of that type, or one of these choices. `<any>` is the
# template's own type, and `<same>` is one random type. A pair has DuckDB's template second, with numbered operands.
OPERAND_TYPES = {
    "integer": INTEGER,
    "double": DOUBLE,
    "decimal": DECIMAL,
    "string": STRING,
    "boolean": BOOLEAN,
    "timestamp": TIMESTAMP,
}
OPERAND_CHOICES = {
    "comparison": ["=", "<>", "!=", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "not": ["", "NOT "],
    "sign": ["+", "-"],
    "factor": ["-3", "-1", "0", "2", "7"],
    "count": ["0", "1", "2", "3", "5"],
    "position": ["1", "2", "3", "5"],
    "pattern": ["'%'", "''", "'_'", "'a%'", "'%b'", "'%a%b%'", "'a_b'", "'_é%'", "'___'", "'A%'", "'%\\'", "'%.%'"],
    "regex": ["^a", "[ab]+", ".$", "\\d", "(?i)é", "a|,"],
    "separator": ["','", "'a'", "' '", "'é'", "'ab'"],
    "unit": ["SECOND", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR"],
    "field": ["YEAR", "QUARTER", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND", "DOY", "DOW"],
}

GENERIC_TEMPLATES = [
    "CASE WHEN <boolean> THEN <any> ELSE <any> END",
    "CASE WHEN <boolean> THEN <any> WHEN <boolean> THEN <any> END",
    "CASE <same> WHEN <same> THEN <any> ELSE <any> END",
    "IF(<boolean>, <any>, <any>)",
    "COALESCE(<any>, <any>, <any>)",
    "IFNULL(<any>, <any>)",
    "NULLIF(<any>, <any>)",
    "GREATEST(<any>, <any>)",
    "LEAST(<any>, <any>, <any>)",
]
NUMBER_TEMPLATES = ["(<any> <sign> <any>)", "(<any> <sign> <integer> * <factor>)", "(- <any>)", "ABS(<any>)"]

# The differences are those of docs/sql-expressions.md. Overflow, division by zero and negative counts are faults, so
# numbers are small, no divisor is 0 and no count is negative. A cast to an integer truncates, UPPER maps `ß`
# to `SS`, and SUBSTRING counts 0 as 1.
TEMPLATES = {
    BOOLEAN: [
        *["(<same> <comparison> <same>)"] * 4,
        "(<integer> <comparison> <double>)",
        "(<decimal> <comparison> <integer>)",
        *["(<boolean> AND <boolean>)", "(<boolean> OR <boolean>)", "(NOT <boolean>)"] * 2,
        "(<boolean> OR NOT <boolean> AND <boolean>)",
        "(<same> IS <not>NULL)",
        "(<boolean> IS <not>TRUE)",
        "(<boolean> IS <not>FALSE)",
        "(<same> <not>IN (<same>, <same>, <same>))",
        "(<same> <not>BETWEEN <same> AND <same>)",
        "(<string> <not>LIKE <pattern>)",
        "(<string> <not>ILIKE <pattern>)",
        "(<string> LIKE (<string> || '%'))",
        "(<string> LIKE '%!%' ESCAPE '!')",
        "STARTS_WITH(<string>, <string>)",
        "ENDS_WITH(<string>, <string>)",
        "CONTAINS(<string>, <string>)",
        ("REGEXP_LIKE(<string>, '<regex>')", "REGEXP_MATCHES({0}, '{1}')"),
    ],
    INTEGER: [
        *NUMBER_TEMPLATES,
        "(<integer> % NULLIF(<integer>, 0))",
        ("DIV(<integer>, NULLIF(<integer>, 0))", "({0} // NULLIF({1}, 0))"),
        ("SIGN(<integer>)", "SIGN({0})::BIGINT"),
        ("CAST(<double> AS BIGINT)", "TRUNC({0})::BIGINT"),
        ("CAST(<decimal> AS BIGINT)", "TRUNC({0})::BIGINT"),
        "CAST(CAST(<integer> AS STRING) AS BIGINT)",
        "TRY_CAST(<string> AS BIGINT)",
        "LENGTH(<string>)",
        "POSITION(<string> IN <string>)",
        "EXTRACT(<field> FROM <timestamp>)",
        ("TIMESTAMPDIFF(<unit>, <timestamp>, <timestamp>)", "date_sub('{0}', {1}, {2})"),
    ],
    DOUBLE: [
        *NUMBER_TEMPLATES,
        "(<double> * <double>)",
        "(<double> / NULLIF(<double>, 0))",
        "(<integer> / NULLIF(<integer>, 0))",
        "CAST(<integer> AS DOUBLE)",
        "CAST(<decimal> AS DOUBLE)",
        "FLOOR(<double>)",
        "CEIL(<double>)",
        "ROUND(<double>)",
        "SQRT(ABS(<double>))",
    ],
    DECIMAL: [
        *NUMBER_TEMPLATES,
        "CAST(<integer> AS DECIMAL(12, 2))",
        "CAST(<decimal> * <decimal> AS DECIMAL(16, 2))",
        "ROUND(<decimal>, 1)",
        "FLOOR(<decimal>)",
    ],
    STRING: [
        "(<string> || <string>)",
        "(<string> || <integer>)",
        "CONCAT(<string>, <integer>, <string>)",
        "CONCAT_WS(<separator>, <string>, <string>)",
        "CAST(<integer> AS STRING)",
        "CAST(<boolean> AS STRING)",
        ("UPPER(<string>)", "UPPER(REPLACE({0}, 'ß', 'SS'))"),
        "LOWER(<string>)",
        "TRIM(<string>)",
        "LTRIM(<string>, <separator>)",
        "RTRIM(<string>)",
        "SUBSTRING(<string>, <position>)",
        ("SUBSTRING(<string>, <count>, <count>)", "SUBSTRING({0}, GREATEST({1}, 1), {2})"),
        "SUBSTRING(<string>, -<position>)",
        "LEFT(<string>, <count>)",
        "RIGHT(<string>, <count>)",
        ("REGEXP_REPLACE(<string>, '<regex>', '-')", "REGEXP_REPLACE({0}, '{1}', '-', 'g')"),
        ("SPLIT_INDEX(<string>, <separator>, <count>)", "SPLIT(NULLIF({0}, ''), {1})[{2} + 1]"),
        "MD5(<string>)",
        ("TO_BASE64(<string>)", "TO_BASE64(ENCODE({0}))"),
        ("DATE_FORMAT(<timestamp>, 'EEE d MMM yyyy hh:mm a')", "STRFTIME({0}, '%a %-d %b %Y %I:%M %p')"),
        "REPLACE(<string>, <string>, <string>)",
        "LPAD(<string>, <count>, <separator>)",
        "RPAD(<string>, <count>, <separator>)",
        "REVERSE(<string>)",
        "REPEAT(<string>, <count>)",
        "SPLIT_PART(<string>, <separator>, <position>)",
    ],
    TIMESTAMP: [
        "(<timestamp> <sign> INTERVAL '<position>' <unit>)",
        ("DATE_TRUNC('<unit>', <timestamp>)", "DATE_TRUNC('{0}', {1})::TIMESTAMP"),
    ],
}
OPERAND_PATTERN = re.compile(r"<(\w+)>")


def generate_literal(random, value_type):
    """DuckDB gets a cast, since it would read 1.5 as a decimal and NULL as an integer."""
    value = VALUE_GENERATORS[value_type](random)
    if random.random() < 0.08:
        text = "NULL"
    elif value_type == STRING:
        text = "'" + value.replace("'", "''") + "'"
    elif value_type == TIMESTAMP:
        text = f"TIMESTAMP '{value.replace('T', ' ').removesuffix('Z')}'"
    elif value_type == DECIMAL:
        text = f"CAST({value} AS {DECIMAL})"
    else:
        text = str(value)
    return Sql(text, f"CAST({text} AS {value_type})")


def expand_template(random, template, columns, value_type, depth):
    """Replaces each operand of `template` with an expression that is at most `depth` deep."""
    catchment_template, duckdb_template = (template, None) if isinstance(template, str) else template
    operand_types = OPERAND_TYPES | {"any": value_type, "same": random.choice(TYPES)}
    operands = [
        random.choice(OPERAND_CHOICES[name])
        if name in OPERAND_CHOICES
        else generate_expression(random, columns, operand_types[name], random.randint(0, depth))
        for name in OPERAND_PATTERN.findall(catchment_template)
    ]
    return format_sql(OPERAND_PATTERN.sub("{}", catchment_template), *operands, duckdb=duckdb_template)


def generate_expression(random, columns, value_type, depth):
    """Generates an expression of `value_type` over `columns`, which maps each name to its type."""
    if depth > 0:
        templates = GENERIC_TEMPLATES if random.random() < 0.25 else TEMPLATES[value_type]
        return expand_template(random, random.choice(templates), columns, value_type, depth - 1)
    names = [name for name, column_type in columns.items() if column_type == value_type]
    if names and random.random() < 0.75:
        return format_sql(random.choice(names))
    return generate_literal(random, value_type)
