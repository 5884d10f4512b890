mod collecting;
mod properties;
mod published;
mod reading;
mod writing;

use bumpalo::Bump;
use catchment_envelope::{Cause, FaultWriter, Kind, Origin, WriteOptions};
use catchment_record::{Input, Offset, Partition, Record};

const NOW: i64 = 1_798_898_400_123;
const ROOMY: WriteOptions =
    WriteOptions { limit: 1 << 24, reference_only: false, known_json_object: None, decoded_fields: None };
const INVALID: Cause<'static> = Cause {
    what: "invalid",
    shape: None,
    code: 17,
    kind: Kind::Rejected,
    name: "fail",
    label: "",
    path: "stages.parser.processors.0",
    attempt: 1,
    origin: Origin { topic_id: None, pass: 0 },
    failed_undos: &[],
};

fn record(value: Option<&[u8]>) -> Record<'_> {
    Record { value, timestamp: 1_357_034_400_000, ..Record::default() }
}

fn write<'a>(record: Record<'a>, cause: &Cause<'_>, options: WriteOptions, arena: &'a Bump) -> Record<'a> {
    let input = Input { topic: "in", partition: Partition(0), offset: Offset(17), record };
    FaultWriter::new("demo", "9f2c41d0", "parser", "n1").write(&input, cause, NOW, options, arena)
}

fn fault_with(value: Option<&[u8]>, cause: &Cause<'_>, options: WriteOptions) -> Vec<u8> {
    write(record(value), cause, options, &Bump::new()).value.unwrap().to_vec()
}

fn fault_of(value: impl AsRef<[u8]>) -> Vec<u8> {
    fault_with(Some(value.as_ref()), &INVALID, ROOMY)
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}
