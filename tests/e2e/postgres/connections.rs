//! TLS, and the limits of the pool.

use super::*;
use crate::harness::postgres::PASSWORD;

#[test]
fn each_sslmode_checks_what_the_manual_says() {
    let server = Postgres::start("");
    let (encrypted, unknown_issuer, wrong_name) = (r#""ssl": true"#, "UnknownIssuer", "not valid for name");
    // The certificate is for 127.0.0.1 alone.
    let cases = [
        ("host=127.0.0.1", encrypted),
        ("host=127.0.0.1 sslmode=disable", r#""ssl": false"#),
        ("host=localhost sslmode=require", encrypted),
        ("host=127.0.0.1 sslmode=require sslrootcert=untrusted.pem", unknown_issuer),
        ("host=localhost sslmode=verify-ca sslrootcert=ca.pem", encrypted),
        ("host=localhost hostaddr=127.0.0.1 sslrootcert=ca.pem", wrong_name),
        ("host=127.0.0.1 sslmode=verify-full sslrootcert=ca.pem", encrypted),
        ("host=127.0.0.1 sslmode=verify-full", unknown_issuer),
        // With `hostaddr` the host does not count as loopback, so this is the default for a remote server.
        ("host=localhost hostaddr=127.0.0.1", unknown_issuer),
        ("host=127.0.0.1 user=client sslcert=client.pem sslkey=client.key", encrypted),
        ("host=127.0.0.1 user=client", "requires a valid client certificate"),
    ];
    server.run_sql("CREATE ROLE client LOGIN");
    let job = Job::new(Log::Embedded, "");
    for file in ["ca.pem", "untrusted.pem", "client.pem", "client.key"] {
        job.write(file, std::fs::read(server.directory.join(file)).unwrap());
    }
    for (parameters, expected) in cases {
        let dsn = format!("port={} dbname=postgres user=app password={PASSWORD} {parameters}", server.port);
        job.rewrite(&format_topology(&format!(
            "sql_select: {{driver: pgx, dsn: {dsn}, table: pg_stat_ssl, columns: [ssl], where: pid = pg_backend_pid()}}"
        )));
        let output = job.call(&["trace", job.file, "store"], "{}\n").stdout;
        assert_has(&output.replace(' ', ""), &[&expected.replace(' ', "")]);
        assert!(!output.contains(PASSWORD), "{output}");
    }
}

#[test]
fn the_pool_reuses_its_connections_up_to_their_lifetime() {
    let server = Postgres::start("");
    let count_backends = |keys: &str| {
        let job = create_job(&server, &format!("sql_raw: {{CONNECTION, query: SELECT pg_backend_pid(), {keys}}}"));
        job.send("in", ["{}"; 8]);
        assert_eq!(job.drain().counts("store"), [8, 0, 0]);
        texts(&job.read("out")).into_iter().collect::<std::collections::BTreeSet<_>>().len()
    };
    assert!(count_backends("conn_max_open: 2") <= 2);
    assert_eq!(count_backends("conn_max_open: 1, conn_max_life_time: 1ns"), 8);
}
