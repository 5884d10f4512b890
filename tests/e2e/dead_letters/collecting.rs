//! A collector of a dead-letter topic.

use super::reading::register_order_schema;
use super::*;
use crate::harness::registry::{Registry, add_prefix};

#[test]
fn the_collector_in_the_manual_flattens_dead_letters_of_any_encoding() {
    let job = create_job(1);
    let topology = blocks(PAGE, "yaml").remove(1).replace("name: errors\n", "").replace("orders.", "T.");
    job.rewrite(&topology);
    let avro = add_prefix(register_order_schema(&job), &[14]);
    let values = [Record::of(avro), Record::of(good(1)), Record::of("oops"), Record::default()];
    fail_records(&job, &values);
    let run = job.try_drain(&["--registry", &Registry::get_shared().url]).expect(0);
    assert_eq!(Summary::of(&run).counts("flatten"), [4, 0, 0]);
    let expected = [r#""id":7"#, r#""id":1,"n":1"#, r#""raw":"oops""#, r#""raw":null"#].iter().zip(0..).map(|(fields, offset)| {
        let message = format!("shop.BadOrder: order {offset} is invalid");
        format!(r#"{{{fields},"msg":"{message}","code":-21,"stage":"sink","name":"shop.BadOrder","source_offset":{offset}}}"#)
    });
    let rows = job.read("errors");
    assert_eq!(texts(&rows), Vec::from_iter(expected));
    assert_eq!(rows[0].headers, []);
}

#[test]
fn a_collector_faults_a_record_on_which_its_convention_fails() {
    let collector = "{from: T.dlq, to: T.errors, dead_letters: true, convention: 'root = this.error'}";
    let job = Job::new(Log::Embedded, &format!("collectors: {{flatten: {collector}}}"));
    job.send("dlq", [r#"{"error":{"message":"bad","code":3,"consumer":"app","value":{"id":1}}}"#, r#"{"error":1}"#]);
    job.drain();
    assert_eq!(texts(&job.read("errors")), [r#"{"id":1,"msg":"bad","code":3,"stage":"app"}"#]);
    assert_has(&job.read("!flatten")[0].fault().envelope.what, &["the convention mapping failed"]);

    job.rewrite(&format!("collectors: {{flatten: {}}}", collector.replace("dead_letters: true, ", "")));
    assert_has(&job.call(&["check", "job.yaml"], "").expect(2).stderr, &["dead_letters: true"]);
}
