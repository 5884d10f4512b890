//! What processors rely on: messages, batches, failures, templates, imports and static facts.

use std::fs;

use catchment_bloblang::{
    Arena, CompileError, Env, Failure, Mapping, Message, Object, Options, Template, TemplatePart, Value,
};

use crate::show;

fn compile(source: &str) -> Mapping {
    Mapping::compile(source, &Options::default()).unwrap()
}

#[test]
fn structured_values_survive_between_mappings_and_a_root_string_is_parsed_afresh() {
    let [make, read, quote] =
        ["root.a = \"x\".bytes()", "root = this.a.type()", "root = \"{\\\"a\\\":1}\""].map(compile);
    let arena = Arena::new();
    let (input, env) = (Message::new(&arena, b"", None), Env::new(&arena));
    assert_eq!(show(&arena, read.map(make.map(input, &env).unwrap().unwrap(), &env)), "bytes");
    assert_eq!(show(&arena, read.map(quote.map(input, &env).unwrap().unwrap(), &env)), "number");
}

#[test]
fn content_is_untouched_until_root_is_assigned() {
    let [meta, root] = ["meta a = this.a", "root = this"].map(compile);
    let arena = Arena::new();
    let (input, env) = (Message::new(&arena, b"{}", None), Env::new(&arena));
    assert!(meta.mutate(input, &env).unwrap().unwrap().is_untouched());
    assert!(!root.mutate(input, &env).unwrap().unwrap().is_untouched());
}

#[test]
fn metadata_edits_say_what_changed() {
    let [edit, clear] =
        ["meta b = 1\nmeta a = deleted()\nmeta c = 2\nmeta b = 3", "meta = deleted()\nmeta d = 4"].map(compile);
    let arena = Arena::new();
    let base = arena.bump().alloc(Object::EMPTY.set(&arena, "a", Value::Null).set(&arena, "z", Value::Null));
    let (input, env) = (Message::new(&arena, b"", Some(base)), Env::new(&arena));
    assert!(input.meta_edits().is_none());

    let edited = edit.map(input, &env).unwrap().unwrap();
    let edits = edited.meta_edits().unwrap();
    assert_eq!(
        format!("{:?} {:?} {}", edits.set, edits.deleted, edits.cleared),
        r#"{"b": Int(3), "c": Int(2)} {"a": Null} false"#
    );
    assert_eq!(format!("{:?}", edited.all_meta(&arena)), r#"{"z": Null, "b": Int(3), "c": Int(2)}"#);

    let cleared = clear.map(edited, &env).unwrap().unwrap();
    assert!(cleared.meta_edits().unwrap().cleared && cleared.meta("z").is_none());
    assert_eq!(format!("{:?}", cleared.all_meta(&arena)), r#"{"d": Int(4)}"#);
}

#[test]
fn map_onto_reads_the_reference_and_edits_the_target() {
    let mapping = compile("root.b = [this.a, root.a, metadata(\"who\"), @who]");
    let arena = Arena::new();
    let message = |content: &'static str, who: &'static str| {
        let mut message = Message::new(&arena, content.as_bytes(), None);
        message.set_meta(&arena, "who", who.into());
        message
    };
    let output = mapping.map_onto(message(r#"{"a":1}"#, "target"), message(r#"{"a":2}"#, "reply"), &Env::new(&arena));
    assert_eq!(show(&arena, output), r#"{"a":1,"b":[2,1,"reply","target"]}"#);
}

#[test]
fn from_reads_other_messages_of_the_batch() {
    let mapping =
        compile("root = [batch_index(), batch_size(), json().from_all(), json().from(-1), content().from(9).length()]");
    let arena = Arena::new();
    let batch = arena.bump().alloc([b"5", b"6", b"7"].map(|content| Message::new(&arena, content, None)));
    let env = Env { batch, index: 1, ..Env::new(&arena) };
    assert_eq!(show(&arena, mapping.map(batch[1], &env)), "[1,3,[5,6,7],7,0]");
}

#[test]
fn error_functions_read_the_failure() {
    let mapping =
        compile("root = [errored(), error(), error_source_name(), error_source_label(), error_source_path()]");
    let (arena, failure) = (Arena::new(), Failure { what: "bad", name: "fail", label: "", path: "stages.a" });
    let env = Env { failure: Some(&failure), ..Env::new(&arena) };
    assert_eq!(
        show(&arena, mapping.map(Message::new(&arena, b"", None), &env)),
        r#"[true,"bad","fail","","stages.a"]"#
    );
    assert_eq!(mapping.facts().error_use(), Some(8..17));
}

#[test]
fn assigned_metadata_is_known_without_running() {
    assert!(compile("if this.a { meta kafka_key = 1 }").assigns_meta("kafka_key"));
    assert!(compile("meta = this").assigns_meta("kafka_key"));
    assert!(!compile("meta = deleted()\nmeta other = @kafka_key").assigns_meta("kafka_key"));
}

#[test]
fn a_template_renders_its_expressions_as_text() {
    let compile = |source| Template::compile(source, &Options::default());
    let template = compile("$5 ${! this.a }/${!{\"b\": this.n}}${{! kept }}").unwrap();
    let arena = Arena::new();
    let (message, env) = (Message::new(&arena, br#"{"a":"x","n":1.50}"#, None), Env::new(&arena));
    assert_eq!(template.render(message, &env).unwrap(), br#"$5 x/{"b":1.50}${! kept }"#);
    assert_eq!(template.parts().iter().filter(|part| matches!(part, TemplatePart::Literal(_))).count(), 3);
    assert_eq!(template.as_static(), None);
    assert_eq!(compile("a ${b} ${{!c}}").unwrap().as_static(), Some("a ${b} ${!c}"));
    assert_eq!(compile("a ${! this.b ").unwrap_err().span, 13..13);
}

fn compile_with_files(source: &str, files: &[(&str, &str)]) -> Result<Mapping, CompileError> {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("lib")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    Mapping::compile(source, &Options { base_dir: directory.path().into(), ..Options::default() })
}

#[test]
fn imports_are_relative_to_the_importing_file() {
    let files = [
        ("lib/a.blobl", "\u{feff}import \"b.blobl\"\r\nmeta x = 1\r\n"),
        ("lib/b.blobl", "map twice {\n  root = this * 2\n}"),
    ];
    let mapping = compile_with_files("import \"lib/a.blobl\"\nroot = this.apply(\"twice\")", &files).unwrap();
    let arena = Arena::new();
    let run = |input: &'static [u8]| show(&arena, mapping.map(Message::new(&arena, input, None), &Env::new(&arena)));
    assert_eq!(run(b"4"), "8");
    assert!(run(b"null").starts_with("error: failed assignment (line 2): in map twice (line 2 of b.blobl): cannot"));
    let imported_texts: Vec<_> = mapping.facts().imports().iter().map(|file| &*file.text).collect();
    assert_eq!(imported_texts, ["import \"b.blobl\"\r\nmeta x = 1\r\n", files[1].1]);
    assert!(!mapping.assigns_meta("x"));
    assert!(compile_with_files("from \"lib/a.blobl\"", &files).unwrap().assigns_meta("x"));
}

#[test]
fn an_error_in_an_import_names_that_file() {
    let error =
        compile_with_files("from \"a\"", &[("a", "import \"b\""), ("b", "map m { root = nope() }")]).unwrap_err();
    let file = error.file.unwrap();
    assert!(file.path.ends_with("b"));
    assert_eq!(&file.text[error.span], "nope");
}

#[test]
fn an_import_that_is_missing_circular_or_forbidden_is_refused() {
    assert!(compile_with_files("import \"a\"", &[]).unwrap_err().message.starts_with("cannot read"));
    let circle = compile_with_files("import \"a\"", &[("a", "import \"lib/../a\"")]);
    assert!(circle.unwrap_err().message.ends_with("imports itself"));
    let sealed = Options { allow_env_and_files: false, ..Options::default() };
    assert!(Mapping::compile("import \"a\"", &sealed).unwrap_err().message.contains("not allowed"));
}

#[test]
fn reset_gives_back_the_memory_of_a_huge_record() {
    let mut arena = Arena::new();
    arena.bump().alloc_slice_copy(&vec![0_u8; 20 << 20]);
    arena.reset();
    assert!(arena.bump().allocated_bytes() < 1 << 20);
}
