//! Mistakes that `check` finds with no database.

use super::*;

#[test]
fn check_explains_each_mistake_and_hides_the_password() {
    let insert = "table: t, columns: [a], args_mapping: 'root = [1]'";
    let cases = [
        ("sql_raw: {driver: mysql, dsn: 'DSN', query: q}".to_owned(), "the only driver is `postgres`"),
        ("sql_raw: {driver: postgres, dsn: 'DSN?sslmode=on', query: q}".to_owned(), "unknown sslmode"),
        ("sql_raw: {driver: postgres, dsn: 'DSN?colour=red', query: q}".to_owned(), "unknown parameter"),
        ("sql_raw: {CONNECTION}".to_owned(), "this step has no `query`"),
        ("sql_raw: {CONNECTION, query: 'TABLE ${! @t }'}".to_owned(), "cannot come from a record"),
        ("sql_raw: {CONNECTION, query: q, unsafe_dynamic_query: true}".to_owned(), "is not supported"),
        ("sql_raw: {CONNECTION, query: q, batching: {count: 5}}".to_owned(), "cannot be batched"),
        ("sql_raw: {CONNECTION, query: q, init_files: ['*.sql']}".to_owned(), "with no wildcard"),
        ("sql_select: {CONNECTION, table: t, columns: []}".to_owned(), "from 1 to 1600 items"),
        ("sql_select: {CONNECTION, table: t, columns: [a], where: 'a = ?'}".to_owned(), "no `args_mapping`"),
        (format!("sql_insert: {{CONNECTION, {insert}, suffix: 'WHERE a = ?'}}"), "cannot have a placeholder"),
        (format!("sql_insert: {{CONNECTION, {insert}, suffix: 'WHERE a = $1'}}"), "cannot have a placeholder"),
        (format!("sql_insert: {{CONNECTION, {insert}, options: [IGNORE]}}"), "ON CONFLICT DO NOTHING"),
        (format!("sql_insert: {{CONNECTION, {insert}, timeout: 0s}}"), "must be positive"),
    ];
    for (step, expected) in cases {
        let step = step.replace("CONNECTION", "driver: postgres, dsn: 'DSN'");
        let job =
            Job::new(Log::Embedded, &format_topology(&step.replace("DSN", "postgres://app:hunter2@127.0.0.1:1/db")));
        let errors = job.call(&["check", job.file], "").expect(2).stderr;
        assert_has(&errors, &[expected, "job.yaml:5:"]);
        assert!(!errors.contains("hunter2"), "{errors}");
    }
}
