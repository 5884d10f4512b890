//! Identifiers, counters and the environment.

use catchment_bloblang::{Arena, Env, Mapping, Message, Options};

use crate::{check, map};

#[test]
fn identifiers_have_their_shape_and_do_not_repeat() {
    for (call, shape) in [
        ("uuid_v4()", "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"),
        ("uuid_v7()", "0[0-9a-f]{7}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"),
        ("ksuid()", "[2-9][0-9A-Za-z]{26}"),
        ("nanoid()", "[0-9A-Za-z_-]{21}"),
        ("nanoid(64, \"aé\")", "[aé]{64}"),
    ] {
        let mapping = format!(
            r#"root = range(0, 200).map_each(_ -> {call}).filter(id -> id.re_match("^{shape}$")).unique().length()"#
        );
        check(&mapping, "", "200");
    }
}

#[test]
fn a_seed_decides_the_random_sequence() {
    let sequence = |seed| map("root = range(0, 5).map_each(_ -> random_int(this))", seed);
    assert_eq!(sequence("1"), sequence("1"));
    assert_ne!(sequence("1"), sequence("2"));
    check("root = range(0, 200).map_each(_ -> random_int(min: 3, max: 5)).unique().sort()", "", "[3,4,5]");
}

#[test]
fn a_counter_is_set_read_and_reset() {
    let mapping = r#"root = this.map_each(step -> counter(set: match step { "count" => nothing(), "reset" => deleted(), _ => step }))"#;
    check(mapping, r#"["count",null,10,"count","reset","count"]"#, "[1,1,10,11,1,2]");
}

#[test]
fn a_file_is_read_once_unless_told_otherwise() {
    let directory = tempfile::tempdir().unwrap();
    let options = Options { base_dir: directory.path().to_owned(), ..Options::default() };
    let source = r#"root = file_rel("note") + file_rel("note", true)"#;
    assert!(Mapping::compile(source, &options).unwrap_err().message.contains("cannot read the file"));

    std::fs::write(directory.path().join("note"), "old ").unwrap();
    let (mapping, arena) = (Mapping::compile(source, &options).unwrap(), Arena::new());
    std::fs::write(directory.path().join("note"), "new").unwrap();
    let output = mapping.map(Message::new(&arena, b"", None), &Env::new(&arena)).unwrap().unwrap();
    assert_eq!(output.bytes(&arena).unwrap(), b"old new");
}

#[test]
fn env_reads_the_environment() {
    check(r#"root = env("CARGO_PKG_NAME") + env(content())"#, "CARGO_PKG_NAME", &env!("CARGO_PKG_NAME").repeat(2));
}
