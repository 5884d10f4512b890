//! What a file's settings, names and spelling become.

use catchment_plan::{OnError, Start};

use crate::harness::{follow, load, load_as, root, settle};

fn example(name: &str) -> String {
    std::fs::read_to_string(root().join("topology").join(name)).unwrap()
}

#[test]
fn flights_in_sql_writes_and_faults_what_flights_in_yaml_does() {
    let [yaml, sql] = ["flights.yaml", "flights.sql"].map(|name| load_as(name, &example(name)).unwrap());
    let mut faults = 0;
    for flight in example("flights.jsonl").lines() {
        let written = settle(&yaml.stages[0], flight).ok();
        assert_eq!(settle(&sql.stages[0], flight).ok(), written);
        faults += usize::from(written.is_none());
    }
    assert_eq!(faults, 87);
}

#[test]
fn stages_are_named_for_their_source_and_target() {
    let topology = load_as("jobs/fault_stream.SQL", &example("fault_stream.sql")).unwrap();
    let groups: Vec<_> = topology.stages.iter().map(|stage| stage.group.as_str()).collect();
    let expected = [
        "fault_stream.InputStream_to_ProcessingStream",
        "fault_stream.ProcessingStream_to_OutputStream",
        "fault_stream.ProcessingStream_faults_to_ErrorStream",
    ];
    assert_eq!(groups, expected);
}

#[test]
fn options_reach_the_topology() {
    let topology = load(
        r#"SET NAME = 'store'; SET kafka.brokers = '${KAFKA_BROKERS}'; SET kafka.create_topics = false;
        SET kafka.properties."sasl.password" = '${KAFKA_PASSWORD}'; SET 'kafka.properties.client.id' = 'it''s';
        CREATE STREAM a WITH (topic = 'a.v2', partitions = 6, config.cleanup.policy = 'compact', ONERROR.ACTION = 'LOG');
        INSERT INTO b SELECT * FROM a;
        @info(name = 'strict', on_error = 'stop', workers = 3, start = 'latest') INSERT INTO b SELECT * FROM a;"#,
    )
    .unwrap();
    let kafka = topology.kafka.unwrap();
    assert_eq!((kafka.brokers.as_deref(), kafka.create_topics), (Some("value of KAFKA_BROKERS"), false));
    assert_eq!(kafka.properties["sasl.password"], "value of KAFKA_PASSWORD");
    assert_eq!(kafka.properties["client.id"], "it's");
    let stream = &topology.streams[0];
    assert_eq!((&*stream.topic, stream.partitions, &*stream.config["cleanup.policy"]), ("a.v2", Some(6), "compact"));
    let [lax, strict] = topology.stages.as_slice() else { panic!("two stages") };
    assert_eq!((&*lax.group, lax.inputs[0].on_error), ("store.a_to_b", OnError::Log));
    assert_eq!((&*strict.group, strict.inputs[0].on_error), ("store.strict", OnError::Stop));
    assert_eq!((strict.workers, strict.start), (3, Start::Latest));
}

#[test]
fn a_file_name_that_suits_no_topic_needs_a_setting() {
    let sql = "INSERT INTO b SELECT * FROM a;";
    assert!(load_as("my job.sql", sql).unwrap_err().contains("SET name"));
    assert_eq!(load_as("my job.sql", &format!("SET name = job; {sql}")).unwrap().name, "job");
}

#[test]
fn a_file_means_the_same_however_it_is_saved() {
    let sql = example("fault_stream.sql");
    let meaning = |sql: &str| {
        let topology = load(sql).unwrap();
        let revisions: Vec<_> = topology.stages.iter().map(|stage| stage.revision.clone()).collect();
        (follow(&topology, "InputStream", r#"{"payload":"a"}"#), revisions)
    };
    let lower = ["CREATE STREAM", "INSERT INTO", "SELECT", "FROM"]
        .iter()
        .fold(sql.clone(), |s, k| s.replace(k, &k.to_lowercase()));
    let spaced = sql.replace(" FROM", "\u{a0}/* é { */\n\tFROM");
    for variant in [sql.replace('\n', "\r\n"), sql.replace('\n', "\r"), lower, spaced] {
        assert_eq!(meaning(&variant), meaning(&sql), "{variant}");
    }
}

#[test]
fn the_revision_follows_all_that_a_query_depends_on() {
    let sql =
        "CREATE STREAM a (n int, m int); CREATE STREAM b (n long); CREATE FUNCTION f[bloblang] return int { root = 1 };
        CREATE FUNCTION unused[bloblang] return int { root = 2 }; INSERT INTO b SELECT f(n) FROM a WHERE m > 3;";
    let revision = |sql: &str| load(sql).unwrap().stages[0].revision.clone();
    for (old, new) in [("m int", "m long"), ("n long", "n int"), ("= 1", "= 4"), ("f(n)", "f(m)"), ("> 3", "> 4")] {
        assert_ne!(revision(&sql.replace(old, new)), revision(sql), "{new}");
    }
    assert_eq!(revision(&sql.replace("= 2", "= 5")), revision(sql));
}

#[test]
fn a_stream_option_sets_the_semantics() {
    let load_semantics = |option: &str| {
        let sql = format!("CREATE STREAM a {option}; INSERT INTO b SELECT * FROM a;");
        crate::harness::load(&sql).map(|plan| plan.stages[0].inputs[0].semantics)
    };
    assert_eq!(load_semantics(""), Ok(catchment_plan::Semantics::Updates));
    assert_eq!(load_semantics("WITH (semantics = 'EVENTS')"), Ok(catchment_plan::Semantics::Events));
    assert!(load_semantics("WITH (semantics = 'log')").unwrap_err().contains("expected updates or events"));
}

#[test]
fn registry_settings_nest_as_in_yaml() {
    let load_settings = |settings: &[&str]| {
        let statements: String = settings.iter().map(|setting| format!("SET schema_registry.{setting};\n")).collect();
        load(&format!("{statements}INSERT INTO b SELECT * FROM a;"))
    };
    let settings = [
        "URL = 'https://registry.example.com'",
        "oauth2.client_id = 'catchment'",
        "oauth2.scopes = 'read write'",
        "tls.client_certs.cert_file = 'client.pem'",
        "tls.client_certs.key_file = 'client.key'",
        "headers.\"X-Cluster.Id\" = 'one'",
        "timeout = '5s'",
    ];
    assert!(load_settings(&settings).unwrap().schema_registry.has_url());
    let assert_refused = |settings: &[&str], expected: &str| {
        let error = load_settings(settings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    };
    assert_refused(&["basic_auth.usernam = 'a'"], "did you mean \"username\"");
    assert_refused(&["tls = 'a'", "tls.enabled = true"], "\"tls\" is given twice");
}

/// Stored faults carry a revision, so a release must compute the same one.
#[test]
fn the_revisions_of_stateless_queries_never_change() {
    let sql = "CREATE STREAM a (n int NOT NULL, m decimal(10, 2), s string);
        CREATE STREAM b (n long, s string);
        CREATE FUNCTION f[bloblang] return int { root = 1 };
        INSERT INTO b SELECT * EXCEPT (m) REPLACE (UPPER(s) AS s) FROM a x WHERE x.n > 3 AND s <> 'a';
        @info(workers = 1) INSERT INTO c SELECT f(n) AS k, * EXCEPT (m) REPLACE (n + 1 AS n) FROM a;
        INSERT INTO d (u, v) SELECT n, 1 FROM a;
        INSERT INTO e SELECT *, n * 2 AS twice FROM open WHERE n IS NULL;";
    let revisions: Vec<_> = load(sql).unwrap().stages.into_iter().map(|stage| stage.revision).collect();
    assert_eq!(revisions, ["658d0e62", "7dcdd74f", "0456659c", "d06bd9e4"]);
}

#[test]
fn options_of_flink_and_ksqldb_reach_the_topology() {
    let topology = load(
        "SET 'auto.offset.reset' = 'latest';
        CREATE TABLE a (k INT) WITH ('connector' = 'kafka', 'topic' = 'a.v2', 'properties.bootstrap.servers' = 'broker:9092',
            'properties.group.id' = 'g', 'scan.startup.mode' = 'earliest-offset', 'format' = 'json');
        CREATE TABLE counts WITH (KAFKA_TOPIC = 'c', PARTITIONS = 3) AS SELECT k, COUNT(*) AS n FROM a GROUP BY k;
        INSERT INTO d SELECT * FROM counts;",
    )
    .unwrap();
    assert_eq!(topology.kafka.unwrap().brokers.as_deref(), Some("broker:9092"));
    let starts: Vec<_> = topology.stages.iter().map(|stage| stage.start).collect();
    assert_eq!(starts, [Start::Earliest, Start::Latest]);
    let [input, table, ..] = &topology.streams[..] else { panic!("two declared streams") };
    assert_eq!((&*input.topic, &*table.topic, table.partitions), ("a.v2", "c", Some(3)));
    assert_eq!(table.config["cleanup.policy"], "compact");
}
