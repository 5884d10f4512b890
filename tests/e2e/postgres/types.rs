//! Values on their way to a column and back.

use super::*;

/// Most of these numbers have more digits than a float holds.
const RECORD: &str = r#"{"exponent":1.0e3,"whole":9007199254740993.0,"long":-12345678901234567890.012345678900,"price":12345678901234567890.10}"#;

/// A column's type, a Bloblang query of [`RECORD`], the server's text for it, and the JSON that a query gives.
const ROUND_TRIPS: &[[&str; 4]] = &[
    ["smallint", "-32768", "-32768", "-32768"],
    ["integer", "this.exponent", "1000", "1000"],
    ["integer", "5000000.0", "5000000", "5000000"],
    ["bigint", "9223372036854775807", "9223372036854775807", "9223372036854775807"],
    ["bigint", "this.whole", "9007199254740993", "9007199254740993"],
    ["numeric", "this.long", "-12345678901234567890.012345678900", "-12345678901234567890.012345678900"],
    ["numeric", r#""0.00000012""#, "0.00000012", "0.00000012"],
    ["numeric", "100000000", "100000000", "100000000"],
    ["numeric(6, 2)", "0", "0.00", "0.00"],
    ["numeric", r#""NaN""#, "NaN", r#""NaN""#],
    ["real", "0.1", "0.1", "0.1"],
    ["double precision", "0.1 + 0.2", "0.30000000000000004", "0.30000000000000004"],
    ["double precision", r#""-Infinity""#, "-Infinity", r#""-Infinity""#],
    ["boolean", "true", "t", "true"],
    ["text", r#""é\\'$1""#, r"é\'$1", r#""é\\'$1""#],
    ["text", "null", "", "null"],
    ["varchar(9)", r#"{"a":1}"#, r#"{"a":1}"#, r#""{\"a\":1}""#],
    ["bytea", r#""5c7800ff".decode("hex")"#, r"\x5c7800ff", r#""XHgA/w==""#],
    [
        "jsonb",
        r#"{"a":[this.price,null]}"#,
        r#"{"a": [12345678901234567890.10, null]}"#,
        r#"{"a":[12345678901234567890.10,null]}"#,
    ],
    ["json", r#""[1,2]""#, "[1,2]", "[1,2]"],
    ["jsonb", r#""a".format_json()"#, r#""a""#, r#""a""#],
    [
        "uuid",
        r#""A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11""#,
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#,
    ],
    [
        "timestamptz",
        r#""1969-12-31T23:59:59.999999+02:00".ts_parse("2006-01-02T15:04:05Z07:00")"#,
        "1969-12-31 21:59:59.999999+00",
        r#""1969-12-31T21:59:59.999999Z""#,
    ],
    ["timestamp", r#""2027-01-04T10:00:00+02:00""#, "2027-01-04 08:00:00", r#""2027-01-04T08:00:00Z""#],
    ["timestamp", r#""infinity""#, "infinity", r#""infinity""#],
    ["date", r#""1999-12-31""#, "1999-12-31", r#""1999-12-31""#],
    ["time", r#""24:00:00""#, "24:00:00", r#""24:00:00""#],
    ["interval", r#""P14M-3DT-0.5S""#, "1 year 2 mons -3 days -00:00:00.5", r#""P14M-3DT-0.5S""#],
    ["inet", r#""10.0.0.1""#, "10.0.0.1", r#""10.0.0.1""#],
    ["cidr", r#""10.0.0.0/8""#, "10.0.0.0/8", r#""10.0.0.0/8""#],
    ["mood", r#""calm""#, "calm", r#""calm""#],
    ["mood[]", r#"["calm",null]"#, "{calm,NULL}", r#"["calm",null]"#],
    ["text[]", r#"["NULL","a,\"}\\",""]"#, r#"{"NULL","a,\"}\\",""}"#, r#"["NULL","a,\"}\\",""]"#],
    ["integer[]", "[[1,2,3],[4,5,6]]", "{{1,2,3},{4,5,6}}", "[[1,2,3],[4,5,6]]"],
    ["numeric[]", "[]", "{}", "[]"],
    ["bytea[]", r#"["00".decode("hex")]"#, r#"{"\\x00"}"#, r#"["AA=="]"#],
    ["jsonb[]", r#"[[1],{"a":2}]"#, r#"{[1],"{\"a\": 2}"}"#, r#"[[1],{"a":2}]"#],
    ["blob", r#""\\x""#, r"\x5c78", r#""XHg=""#],
];

#[test]
fn values_keep_their_meaning_through_an_insert_a_select_and_another_insert() {
    let names: Vec<_> = (0..ROUND_TRIPS.len()).map(|index| format!("c{index}")).collect();
    let definitions: Vec<_> = names.iter().zip(ROUND_TRIPS).map(|(name, case)| format!("{name} {}", case[0])).collect();
    let server = Postgres::start(&format!(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN blob AS bytea;
         CREATE TABLE first ({}); CREATE TABLE second (LIKE first);",
        definitions.join(", ")
    ));
    let format_insert = |table: &str, values: Vec<String>| {
        let mapping = serde_json::Value::from(format!("root = [{}]", values.join(", ")));
        format!("sql_insert: {{CONNECTION, table: {table}, columns: [{}], args_mapping: {mapping}}}", names.join(", "))
    };
    let read_value = |(name, case): (&String, &[&str; 4])| match case[1] {
        // A string would be taken for JSON text.
        r#""a".format_json()"# => format!("this.0.{name}.format_json()"),
        _ => format!("this.0.{name}"),
    };
    let steps = [
        format_insert("first", ROUND_TRIPS.iter().map(|case| case[1].to_owned()).collect()),
        "sql_select: {CONNECTION, table: first, columns: ['*']}".to_owned(),
        format_insert("second", names.iter().zip(ROUND_TRIPS).map(read_value).collect()),
    ];
    let job = create_job(&server, &steps.join(", "));
    job.send("in", [RECORD]);
    job.drain();
    assert_eq!(list_fault_messages(&job), [""; 0]);

    let expected: Vec<_> = ROUND_TRIPS.iter().map(|case| case[2]).collect();
    for table in ["first", "second"] {
        assert_eq!(server.run_sql(&format!("TABLE {table}"))[0].split('|').collect::<Vec<_>>(), expected, "{table}");
    }
    let members: Vec<_> =
        names.iter().zip(ROUND_TRIPS).map(|(name, case)| format!(r#""{name}":{}"#, case[3])).collect();
    let [output] = job.read_exactly("out");
    // `jsonb` has its own spacing, which a value that is not edited keeps.
    assert_eq!(output.text().replace(' ', ""), format!("[{{{}}}]", members.join(",")));
}

#[test]
fn a_value_that_would_be_changed_faults_the_record() {
    let server =
        Postgres::start("CREATE TABLE t (i integer, d date, ts timestamptz, b bytea, v varchar(2), a integer[])");
    let job = create_job(
        &server,
        "sql_insert: {CONNECTION, table: t, columns: [i, d, ts, b, v, a], \
         args_mapping: 'root = [this.i, this.d, this.ts, this.b, this.v, this.a]'}",
    );
    let cases = [
        (r#"{"i":1.5}"#, "SQLSTATE 22P02"),
        (r#"{"i":1.00000000000000000001}"#, "SQLSTATE 22P02"),
        (r#"{"i":2147483648}"#, "SQLSTATE 22003"),
        (r#"{"d":"2027-01-04T10:00:00Z"}"#, r#"argument 2 does not fit the type "date": it has a time of day"#),
        (r#"{"ts":20270104}"#, "expected a timestamp, a date or a string, found a number"),
        (r#"{"b":1}"#, "expected bytes or a string, found a number"),
        (r#"{"v":"abc"}"#, "SQLSTATE 22001"),
        (r#"{"v":"a\u0000"}"#, "SQLSTATE 22021"),
        (r#"{"a":[[1],[2,3]]}"#, "SQLSTATE 22P02"),
        (r#"{"a":[[[[[[[1]]]]]]]}"#, "more than 6 dimensions"),
    ];
    job.send("in", cases.map(|(record, _)| record));
    assert_eq!(job.drain().counts("store"), [0, 0, cases.len() as u64]);
    list_fault_messages(&job).iter().zip(cases).for_each(|(message, (_, expected))| assert_has(message, &[expected]));
    assert_eq!(server.run_sql("SELECT count(*) FROM t"), ["0"]);
}
