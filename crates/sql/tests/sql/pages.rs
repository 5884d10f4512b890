//! Runs the examples in Markdown files, and holds each file to their results.
//!
//! - A `sql` block is a topology, and a `yaml` block is the steps of a stage from `in` to `out`. In a `text` block after
//!   one, each line `STREAM -> VALUE` is a record, and the lines below it are the outcome. A refusal takes their place.
//!   If the topology keeps state or a line has a key, as in `STREAM[KEY]`, they are what a [`StatefulRun`] writes.
//! - A row of a table whose first heading is `Example` is an expression and its result. It sees the last `json` block.

use catchment_plan::LogicalPlan;
use expect_test::expect_file;

use crate::harness::{evaluate, follow, load, load_as, root};
use crate::stateful::StatefulRun;

fn check(page: &str) {
    let path = root().join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (mut parts, mut record, mut loaded, mut examples) = (Vec::new(), "{}", None, 0);
    for (index, part) in text.split("```").enumerate() {
        let (language, body) = if index % 2 == 1 { part.split_once('\n').unwrap() } else { ("prose", part) };
        if !matches!(language, "text" | "prose") {
            loaded.take().transpose().unwrap();
        }
        match language {
            "sql" => loaded = Some(load(body)),
            "yaml" => {
                let steps = body.replace('\n', "\n    ");
                loaded = Some(load_as(
                    "shop.yaml",
                    &format!("name: shop\nstages:\n  s:\n    processors:\n    {steps}from: in\n    to: out"),
                ));
            }
            "json" => record = body,
            _ => {}
        }
        examples += usize::from(language == "text");
        parts.push(match language {
            "text" => format!("text\n{}", loaded.take().unwrap().map_or_else(|refusal| refusal, |t| session(&t, body))),
            "prose" => tables(body, record, &mut examples),
            _ => part.to_owned(),
        });
    }
    loaded.transpose().unwrap();
    assert!(examples > 0, "{page} has no examples");
    expect_file![path].assert_eq(&parts.join("```"));
}

fn session(topology: &LogicalPlan, text: &str) -> String {
    let records = text.lines().filter_map(|line| line.split_once(" -> ").filter(|(stream, _)| !stream.contains(' ')));
    let has_state =
        !topology.tables.is_empty() || topology.stages.iter().any(|it| it.pipeline.get_dataflow().is_some());
    if has_state || records.clone().any(|(stream, _)| stream.ends_with(']')) {
        let mut run = StatefulRun::new(topology);
        records.for_each(|(stream, value)| run.send(stream, value));
        return run.transcript;
    }
    let shown: String =
        records.map(|(stream, value)| format!("{stream} -> {value}\n{}", follow(topology, stream, value))).collect();
    if shown.is_empty() { "loaded, but given no record\n".to_owned() } else { shown }
}

fn tables(prose: &str, record: &str, examples: &mut usize) -> String {
    let mut in_table = false;
    let row = |line: &str| {
        in_table = line.starts_with("| Example |") || (in_table && line.starts_with('|'));
        let Some(cells) = line.strip_prefix("| `").filter(|_| in_table) else { return line.to_owned() };
        let (expression, rest) = cells.split_once("` |").unwrap();
        let result = evaluate(&expression.replace("\\|", "|"), record).replace('|', "\\|");
        let result = if result.contains('`') { format!("`` {result} ``") } else { format!("`{result}`") };
        *examples += 1;
        format!("| `{expression}` | {result} |{}", rest.split_once(" |").unwrap().1)
    };
    prose.split_inclusive('\n').map(row).collect()
}

macro_rules! pages {
    ($($test:ident: $page:literal,)*) => {$(
        #[test]
        fn $test() {
            check($page);
        }
    )*};
}

pages! {
    the_manual_of_statements: "docs/sql.md",
    the_manual_of_state: "docs/sql-state.md",
    the_manual_for_ksqldb_users: "docs/from-ksqldb.md",
    state: "crates/sql/tests/sql/cases/state.md",
    the_manual_of_expressions: "docs/sql-expressions.md",
    expressions: "crates/sql/tests/sql/cases/expressions.md",
    functions: "crates/sql/tests/sql/cases/functions.md",
    statements: "crates/sql/tests/sql/cases/statements.md",
    refusals: "crates/sql/tests/sql/cases/refusals.md",
    scripts: "crates/sql/tests/sql/cases/scripts.md",
}
