//! Any text compiles as a SQL topology or is refused, and the refusal can be shown.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use catchment_plan::LoadOptions;
use catchment_processors::Registry;

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::default().without_env_and_files());

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let lowercase_sql = sql.to_lowercase();
    // A function in Bloblang may read files as it compiles.
    if lowercase_sql.contains("bloblang") && ["import", "from", "file"].iter().any(|word| sql.contains(word)) {
        return;
    }
    // Compiling the plan reads the files that these options name, so such an input is only parsed and planned.
    let may_read_files = ["schema", "file"].iter().any(|word| lowercase_sql.contains(word));
    // Few inputs are whole statements, so each is also tried where an expression goes.
    let as_expression = format!("INSERT INTO b SELECT {sql} AS x FROM a");
    for text in [sql, &as_expression] {
        let (path, metrics) = (Path::new("fuzz.sql"), &prometheus::Registry::new());
        let options = LoadOptions { environment: &|_| None, registry: &REGISTRY, metrics, brokers_overridden: true };
        let diagnostics = if may_read_files {
            catchment_sql::parse_definition(path, text, options.environment).err()
        } else {
            catchment_sql::load_text(path, text, &options).err()
        };
        assert!(diagnostics.is_none_or(|diagnostics| diagnostics.to_string().starts_with("error")));
    }
});
