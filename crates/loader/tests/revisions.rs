//! Stored faults carry their stage's revision, so an unchanged file must keep the revisions that release 0.1.0 gave it.

use std::path::Path;

use catchment_plan::LoadOptions;
use catchment_processors::Registry;

#[track_caller]
fn assert_revisions(relative_path: &str, expected: &str) {
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path);
    let plan = catchment_loader::load(&path, &options).unwrap_or_else(|errors| panic!("{errors}"));
    let revisions: Vec<_> = plan.stages.iter().map(|stage| format!("{} {}", stage.name, stage.revision)).collect();
    assert_eq!(revisions.join(", "), expected, "in {relative_path}");
}

#[test]
fn yaml_stages_keep_their_released_revisions() {
    assert_revisions("tests/fixtures/options.yaml", "route 8eaa3509, errors dda94719");
    assert_revisions("tests/fixtures/cdc.yaml", "unwrap 950c667e, errors 6280c796");
    assert_revisions("../../topology/call_at_start.yaml", "announce abe99e9f");
    assert_revisions("../../topology/catch.yaml", "build d3e0f7fc, check 5c08b41e");
    assert_revisions("../../topology/error_collector.yaml", "parser 4953aca0, errors 29b1d9b2");
    assert_revisions("../../topology/flights.yaml", "enrich 09ae73b3, errors e275fb7a");
    assert_revisions("../../topology/http_gateway.yaml", "forward 274a5cc1");
    assert_revisions("../../topology/try_catch.yaml", "process 6c54ee95");
}

#[test]
fn sql_stages_keep_their_released_revisions() {
    assert_revisions("tests/fixtures/options.sql", "audit 05d3bc24, orders_faults_to_problems cb503677");
    assert_revisions("../../topology/flights.sql", "enrich 8a0224d9, errors a5ca65b5");
    assert_revisions(
        "../../topology/fault_stream.sql",
        "InputStream_to_ProcessingStream cfec9c33, ProcessingStream_to_OutputStream 61fa89aa, \
         ProcessingStream_faults_to_ErrorStream d9ee5166",
    );
}
