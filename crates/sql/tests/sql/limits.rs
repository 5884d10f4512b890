//! Large input works or is refused, on a thread's usual stack.

use crate::harness::{evaluate, load, settle};

fn nested(open: &str, close: &str, depth: usize) -> String {
    format!("{}n{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_past_it() {
    let forms = [("(", ")"), ("ABS(", ")"), ("CAST(", " AS int)"), ("CASE WHEN true THEN ", " END"), ("+ ", "")];
    for (open, close) in forms {
        assert_eq!(evaluate(&nested(open, close, 50), r#"{"n":1}"#), "1", "{open}");
        assert_eq!(evaluate(&nested(open, close, 20_000), "{}"), "error: this expression is too complex", "{open}");
        assert!(evaluate(&nested(open, "", 50).replace('n', ""), "{}").starts_with("error: "), "{open}");
    }
}

#[test]
fn chains_work_up_to_their_limit_and_are_refused_past_it() {
    assert_eq!(evaluate(&nested("", " + 1", 120), r#"{"n":1}"#), "121");
    assert_eq!(evaluate(&(nested("n = 0 OR ", "", 900) + " = 1"), r#"{"n":1}"#), "true");
    for link in [" + 1", ".a", "[1]", "::int", " IS NULL", " AT TIME ZONE 'UTC'"] {
        assert!(evaluate(&nested("", link, 1_500), "{}").contains("more than 128 operations deep"), "{link}");
        assert!(evaluate(&nested("", link, 30_000), "{}").starts_with("error: this expression is"), "{link}");
    }
    assert!(evaluate(&format!("CAST(n AS int{})", "[]".repeat(30_000)), "{}").starts_with("error: "));
}

#[test]
fn a_long_list_and_many_statements_load() {
    let list: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    assert_eq!(evaluate(&format!("n IN ({})", list.join(",")), r#"{"n":19999}"#), "true");
    let statements = (0..1_000).map(|n| {
        format!("CREATE FUNCTION f{n}[bloblang] return int {{ root = {n} }}; INSERT INTO s{n} SELECT f{n}() FROM a;")
    });
    let topology = load(&statements.collect::<String>()).unwrap();
    assert_eq!(settle(&topology.stages[999], "{}").unwrap(), r#"{"f999":999}"#);
}

#[test]
fn slow_expressions_are_interrupted_by_the_cpu_limit() {
    for expression in [format!("s ILIKE '%{}b'", "a".repeat(990)), "LTRIM(s, REPEAT('b', 1000000) || 'a')".to_owned()] {
        let sql = format!("@info(cpu_limit = '50ms') INSERT INTO b SELECT {expression} AS x FROM a");
        let stage = load(&sql).unwrap().stages.remove(0);
        let fault = settle(&stage, &format!(r#"{{"s":"{}"}}"#, "a".repeat(10_000_000))).unwrap_err();
        assert!(fault.starts_with("fault timeout: the record took more than 50ms of CPU time"), "{fault}");
    }
}

#[test]
fn function_results_are_limited_in_size() {
    let sum = vec!["CARDINALITY(GENERATE_SERIES(1, 1000000))"; 100].join(" + ");
    for (expression, expected) in [
        ("REGEXP_REPLACE(REPEAT('a', 1000), 'a', REPEAT('b', 200000))", "larger than 128 MiB"),
        ("ARRAY_JOIN(GENERATE_SERIES(1, 1000), REPEAT('b', 200000))", "longer than 128 MiB"),
        ("GENERATE_SERIES(0, 5000000)", "more than 5,000,000 elements"),
        (&sum, "MiB of memory"),
    ] {
        let fault = evaluate(expression, "{}");
        assert!(fault.starts_with("fault") && fault.contains(expected), "{fault}");
    }
}

#[test]
fn a_script_sees_nothing_of_earlier_records_on_any_thread() {
    let sql = "CREATE FUNCTION f[javascript] return long { var n = (n ?? 0) + data[0]; return n; };
        INSERT INTO b SELECT f(n) FROM a;";
    let topology = load(sql).unwrap();
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                (0..3).for_each(|_| assert_eq!(settle(&topology.stages[0], r#"{"n":2}"#).unwrap(), r#"{"f":2}"#))
            });
        }
    });
}

#[test]
fn subqueries_and_views_work_up_to_their_limits_and_are_refused_past_them() {
    let nest = |depth| {
        format!("INSERT INTO b SELECT n FROM {}a{}", "(SELECT n + 1 AS n FROM ".repeat(depth), ")".repeat(depth))
    };
    assert_eq!(settle(&load(&nest(16)).unwrap().stages[0], r#"{"n":0}"#).unwrap(), r#"{"n":16}"#);
    assert!(load(&nest(20_000)).unwrap_err().contains("nested more than 16 levels"));

    let chain = |length: usize, body: &str| {
        let views = (1..=length).map(|n| format!("CREATE VIEW v{n} AS {};", body.replace('#', &format!("v{}", n - 1))));
        load(&format!("{} INSERT INTO b SELECT n FROM v{length}", views.collect::<String>()))
    };
    let plan = chain(32, "SELECT n + 1 AS n FROM #").unwrap();
    assert_eq!(settle(&plan.stages[0], r#"{"n":0}"#).unwrap(), r#"{"n":32}"#);
    assert!(chain(33, "SELECT n FROM #").unwrap_err().contains("more than 32 levels"));
    assert!(chain(30, "SELECT n FROM # UNION ALL SELECT n FROM #").unwrap_err().contains("more than 1000 SELECTs"));
}
