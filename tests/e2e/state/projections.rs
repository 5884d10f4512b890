//! A join's `prepare` and a table's `row`.

use super::*;

fn format_join(prepare: &str) -> String {
    let join =
        format!("with: T.other, within: 5s, into: o, on: {{left: this.k, right: this.id}}, prepare: '{prepare}'");
    format_topology("partitions: 1", &format!("{{join: {{{join}}}}}, {{mapping: root = this.o}}"), "")
}

const PREPARE: &str = r#"if this.v == 0 { deleted() } else { {"id": this.k, "v": this.v * 2} }"#;

fn a_join_stores_and_matches_the_prepared_value(log: Log) {
    let job = Job::new(log, &format_join(PREPARE));
    let invalid = format_event("a", 1, "x");
    job.send("other", [format_event("a", 1, 0), format_event("a", 1, 4), invalid.clone(), format_event("b", 1, 5)]);
    job.send("in", [format_event("a", 2, 0)]);
    job.drain();
    assert_eq!(list_sorted_values(&job, "out"), [r#"{"id":"a","v":8}"#]);
    assert_eq!(job.read_exactly::<1>("!s")[0].original(), invalid.as_bytes());

    job.rewrite(&format_join(&PREPARE.replace("* 2", "* 3")));
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["prepared by"]);
}

fn a_replayed_record_of_a_join_is_prepared_once(log: Log) {
    let job = Job::new(log, &format_join(PREPARE));
    job.send("in", [format_event("a", 1, 0), format_event("b", 900, 0)]);
    job.send("other", [format_event("c", 900, 1)]);
    job.drain();
    job.send("other", [format_event("a", 1, 4)]);
    job.drain();
    // The first replay is refused after the repartition, since its matches have expired. The second resumes there.
    for _ in 0..2 {
        job.faults("replay", &["--all", "--yes"]);
        job.drain();
    }
    let prepared = br#"{"id":"a","v":8}"#;
    let originals = job.read("!s").iter().map(|fault| fault.original()).collect::<Vec<_>>();
    assert_eq!(originals.len(), 3);
    assert_eq!(originals.iter().filter(|original| *original == prepared).count(), 2);
    assert_eq!(list_fault_kinds(&job), ["late"; 3]);
}

const LOOKUP: &str = "{lookup: {table: t, key: this.k, into: row, missing: keep}}, {mapping: 'root = [this.row]'}";

fn a_table_stores_the_result_of_its_row_query(log: Log) {
    let row = "if this.v == 0 { deleted() } else { this.v * 2 }";
    let tables = format!("tables: {{t: {{from: T.other, key: this.k, row: '{row}'}}}}");
    let job = Job::new(log, &(format_topology("", LOOKUP, "") + &tables));
    job.send("other", [format_event("a", 1, 4), format_event("b", 1, "x"), format_event("a", 2, 0)]);
    job.send("in", [format_event("a", 1, 1), format_event("b", 1, 1)]);
    assert_eq!(job.drain().counts("t"), [1, 0, 2]);
    assert_eq!(list_sorted_values(&job, "out"), ["[8]", "[null]"]);
}

#[test]
fn a_file_table_stores_the_result_of_its_row_query() {
    let tables = "tables: {t: {file: t.csv, key: this.id, row: this.size * 2}}";
    let job = Job::new(Log::Embedded, &(format_topology("", LOOKUP, "") + tables));
    job.write("t.csv", "id,size\na,4\n");
    job.send("in", [format_event("a", 1, 1)]);
    job.drain();
    assert_eq!(list_sorted_values(&job, "out"), ["[8]"]);

    job.write("t.csv", "id,size\na,large\n");
    assert_has(&job.try_drain(&[]).expect(1).stderr, &["t.csv", "cannot use this row"]);
}

on_both_logs!(
    a_join_stores_and_matches_the_prepared_value,
    a_replayed_record_of_a_join_is_prepared_once,
    a_table_stores_the_result_of_its_row_query,
);
