use catchment_envelope::{
    Collector, Columns, Envelope, FailedUndo, Fault, Glance, Origin, Original, Payload, Source, source_topic,
};
use catchment_record::Header;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..most)
}

/// Objects with odd keys and spacing, the same with one byte changed, noise, and values too big to keep.
fn values() -> impl Strategy<Value = Vec<u8>> {
    let member =
        r#"[ \n]?"(a|é|_error|\\u005ferror|msg|\\"|\}|)" ?: ?(1\.50|"x,"|\{ ?\}|\[\{"_error":\{\}\}\]|null)[ \t]?"#;
    let object = || {
        ("[ \n]{0,2}\\{ ?", vec(member, 0..4), " ?\\}[ \r\n]{0,2}")
            .prop_map(|(open, members, close)| format!("{open}{}{close}", members.join(",")).into_bytes())
    };
    let damaged = (object(), any::<usize>(), any::<u8>()).prop_map(|(mut object, at, byte)| {
        let at = at % object.len();
        object[at] = byte;
        object
    });
    let big = (10_000..20_000_usize).prop_map(|length| format!("{{\"a\":\"{}\"}}", "x".repeat(length)).into_bytes());
    prop_oneof![4 => object(), 3 => damaged, 2 => bytes(64), 1 => big]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(2013),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_key_and_headers_come_back_exactly(
        value in proptest::option::weighted(0.95, values()),
        key in of(bytes(16)),
        headers in vec((bytes(3), of(bytes(8))), 0..4),
    ) {
        let headers: Vec<_> = headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }).collect();
        let original = Record { key: key.as_deref(), headers: &headers, ..record(value.as_deref()) };
        let (arena, limit) = (Bump::new(), FaultWriter::MIN_LIMIT);
        let written = write(original, &INVALID, WriteOptions { limit, ..ROOMY }, &arena);
        prop_assert!(written.size() <= limit);
        prop_assert_eq!((written.key, written.headers, written.timestamp), (original.key, original.headers, NOW));

        let fault = written.value.unwrap();
        match Fault::parse(fault).unwrap().original {
            Original::Bytes(bytes) => prop_assert_eq!(Some(&bytes), value.as_ref()),
            Original::Null => prop_assert!(value.is_none()),
            Original::Reference(found) => prop_assert!(found.length > 10_000 && found.verify(original.value.unwrap())),
        }
        let (glance, parsed) = (Glance::at(fault).unwrap(), Fault::parse(fault).unwrap());
        let Envelope { id, source, attempt, payload, .. } = parsed.envelope;
        let Glance { topic, partition, offset, timestamp, .. } = glance;
        prop_assert_eq!(Source { topic: topic.into(), partition, offset, timestamp }, source);
        prop_assert_eq!((glance.id, glance.attempt), (id.as_bytes(), attempt));
        prop_assert_eq!(glance.inline.map(|it| it.concat()), value.clone().filter(|_| payload == Payload::Inline));
        let row = Collector::new(&Columns::default()).unwrap().row(fault, &arena).unwrap();
        prop_assert_eq!(&serde_json::from_slice::<serde_json::Value>(row).unwrap()["stage"], "parser");
    }

    #[test]
    fn the_hand_made_envelope_is_what_serde_writes(
        texts in proptest::array::uniform9(r#"[a-z"\\\x00-\x1f\x7fé東😀]{0,8}"#),
        (code, partition, offset, timestamp, attempt) in any::<(i64, i32, i64, i64, u32)>(),
        kind in proptest::sample::select(Kind::ALL),
        undos in 0..3_usize,
        (topic_id, pass) in (of("[a-z0-9_-]{22}"), of(1..4_000_000_000_000_i64)),
        now in 0..4_000_000_000_000_i64,
    ) {
        let [topology, revision, stage, node, topic, what, name, label, path] = texts.each_ref().map(String::as_str);
        let failed_undos = vec![FailedUndo { path: path.into(), what: what.into() }; undos];
        let origin = Origin { topic_id: topic_id.as_deref(), pass: pass.unwrap_or(0) };
        let cause =
            Cause { what, shape: Some(name), code, kind, name, label, path, attempt, origin, failed_undos: &failed_undos };
        let id_suffix = origin.topic_id.map_or(String::new(), |id| format!("@{id}"));
        let record = Record { timestamp, ..record(Some(b"{}")) };
        let input = Input { topic, partition: Partition(partition), offset: Offset(offset), record };
        let (arena, mut writer) = (Bump::new(), FaultWriter::new(topology, revision, stage, node));
        writer.write(&input, &INVALID, NOW, ROOMY, &arena);
        let written = writer.write(&input, &cause, now, ROOMY, &arena).value.unwrap();

        let model = Envelope {
            v: 1,
            id: format!("{stage}/{topic}{id_suffix}/{partition}/{offset}/{attempt}").into(),
            what: what.into(),
            shape: (name != what).then(|| name.into()),
            code,
            kind: kind.as_str().into(),
            topology: topology.into(),
            revision: revision.into(),
            stage: stage.into(),
            name: name.into(),
            label: label.into(),
            path: path.into(),
            source: Source { topic: topic.into(), partition, offset, timestamp },
            failed_at: format!("{:.3}", jiff::Timestamp::from_millisecond(now).unwrap()).into(),
            attempt,
            source_topic_id: origin.topic_id.map(Into::into),
            pass,
            node: node.into(),
            failed_undos,
            payload: Payload::Inline,
            raw: None,
            length: None,
            sha256: None,
            omitted: Vec::new(),
        };
        prop_assert_eq!(text(written), format!("{{\"_error\":{}}}", serde_json::to_string(&model).unwrap()));
        prop_assert_eq!(Fault::parse(written).unwrap().envelope, model);
        prop_assert_eq!(source_topic(written).unwrap(), topic);
    }
}
