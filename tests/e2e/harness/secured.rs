//! The broker that `tests/kafka/secured_kafka.py` starts.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

pub const PASSWORD: &str = "correct-horse-battery";

pub fn path(file: &str) -> PathBuf {
    let directory = std::env::var("CATCHMENT_TEST_SECURED_KAFKA");
    PathBuf::from(directory.expect("this test needs a secured Kafka: run it through tests/run")).join(file)
}

/// A certificate or a key, or the address of a listener.
pub fn read(file: &str) -> String {
    std::fs::read_to_string(path(file)).unwrap()
}

/// An unsigned JWT, which this broker takes.
pub fn token(user: &str, life_seconds: i64) -> String {
    let now = catchment_record::now_ms() / 1000;
    let parts = [json!({ "alg": "none" }), json!({ "sub": user, "iat": now - 1, "exp": now + life_seconds })];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

/// Grants `guest` these ACLs of `catchment topics --json`. rdkafka has no call for it, so this sends CreateAcls v1.
pub fn grant<'a>(acls: impl IntoIterator<Item = &'a Value>) {
    const OPERATIONS: [&str; 8] =
        ["Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction", "DescribeConfigs"];
    const RESOURCES: [&str; 4] = ["Topic", "Group", "Cluster", "TransactionalId"];
    let code = |names: &[&str], first: u8, name: &Value| first + names.iter().position(|it| name == it).unwrap() as u8;
    let string = |text: &str| [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat();
    let mut creations = Vec::new();
    for acl in acls {
        let (resource, name) = (code(&RESOURCES, 2, &acl["resource"]), string(acl["name"].as_str().unwrap()));
        let (pattern, allow) = (if acl["prefixed"] == true { 4 } else { 3 }, 3);
        creations.extend(acl["operations"].as_array().unwrap().iter().map(|operation| {
            let operation = vec![code(&OPERATIONS, 3, operation), allow];
            [vec![resource], name.clone(), vec![pattern], string("User:guest"), string("*"), operation].concat()
        }));
    }
    let count = (creations.len() as i32).to_be_bytes().to_vec();
    let request = [vec![0, 30, 0, 1, 0, 0, 0, 0], string("test"), count, creations.concat()].concat();
    let mut socket = TcpStream::connect(read("bootstrap")).unwrap();
    socket.write_all(&[&(request.len() as i32).to_be_bytes(), &*request].concat()).unwrap();
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut reply).unwrap();
    // After the header, each result is an error code of zero and a message that is null or empty.
    assert!(reply[12..].chunks(4).all(|result| result[..2] == [0, 0]), "{}", reply.escape_ascii());
}
