//! The topics that a pattern does not match although their names fit.

use std::collections::BTreeSet;

use crate::harness::*;

#[test]
fn a_pattern_skips_the_internal_topics_of_another_topology() {
    let job = Job::new(Log::Embedded, "");
    let shop = "name: shop\nstreams: {shop.public.control: {}, shop.public.progress: {}}\nstages:
  price: {from: in, retry: {delays: [1s]}, processors: [mutation: root.n = this.n * 2], to: shop.priced}";
    job.write(job.file, shop);
    let run = |verb, arguments: &[&str], input: &str| job.spawn(verb, arguments, input).wait().expect(0).stdout;
    for stream in ["in", "shop.public.control", "shop.public.progress"] {
        run("send", &[stream, "--data", "shared"], &format!("{}\n{}\n", good(0), bad(1)));
    }
    run("run", &["--drain", "--data", "shared"], "");

    for (name, pattern, expected_topics) in [
        ("rows", "shop.*", &["shop.priced", "shop.public.control", "shop.public.progress"][..]),
        ("errors", "shop.*.faults", &["shop.price.faults"]),
    ] {
        let stage = format!("from: {{pattern: '{pattern}'}}, processors: [mapping: root = @kafka_topic], to: {name}");
        job.write(job.file, format!("name: {name}\nstages: {{copy: {{{stage}}}}}"));
        run("run", &["--drain", "--data", "shared"], "");
        let output = run("read", &[name, "--data", "shared"], "");
        assert_eq!(Vec::from_iter(output.lines().collect::<BTreeSet<_>>()), expected_topics);
    }
}
