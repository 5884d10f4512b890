//! IAM authentication for Amazon MSK, against a mock broker that records each token and refuses it.
//!
//! Every process has the instance metadata service disabled, and gets its credentials from its environment, a file or
//! a loopback endpoint.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::*;

const SECRET_KEY: &str = "correct/horse+battery";
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;

fn encode_string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

fn serve_connection(mut socket: TcpStream, tokens: &Sender<String>) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        socket.read_exact(&mut length)?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut request)?;
        let body = match i16::from_be_bytes([request[0], request[1]]) {
            // Version 3: no error, three APIs with their version ranges, and no throttle time.
            API_VERSIONS => {
                let apis = [(SASL_HANDSHAKE, 1), (API_VERSIONS, 3), (SASL_AUTHENTICATE, 0)];
                let entries = apis.map(|(key, max_version)| [0, key as u8, 0, 0, 0, max_version, 0]);
                [&[0, 0, 4][..], entries.as_flattened(), &[0; 5]].concat()
            }
            SASL_HANDSHAKE => {
                assert!(request.ends_with(b"OAUTHBEARER"));
                [vec![0, 0, 0, 0, 0, 1], encode_string("OAUTHBEARER")].concat()
            }
            SASL_AUTHENTICATE => {
                let message = String::from_utf8_lossy(&request);
                let token = message.split('\u{1}').find_map(|field| field.strip_prefix("auth=Bearer ")).unwrap();
                _ = tokens.send(token.to_owned());
                // 58 is SASL_AUTHENTICATION_FAILED.
                [vec![0, 58], encode_string("[1]: Access denied"), vec![0; 4]].concat()
            }
            key => panic!("unexpected request with API key {key}"),
        };
        socket.write_all(&[&(body.len() as u32 + 4).to_be_bytes(), &request[4..8], &body].concat())?;
    }
}

/// The manual's example without TLS, and the tokens that its broker receives.
fn create_job(variables: &[(&'static str, &str)]) -> (Job, Receiver<String>) {
    let (listener, (sender, receiver)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let section = blocks("docs/security.md", "yaml msk-iam").remove(0).replace("SASL_SSL", "SASL_PLAINTEXT");
    let mut job = Job::new(Log::Embedded, &(section + DOUBLE));
    job.environment = vec![
        ("KAFKA_BROKERS", listener.local_addr().unwrap().to_string()),
        ("HOME", job.directory.path().display().to_string()),
        ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", Service::echo(|_| 404).url),
    ];
    job.environment.extend(variables.iter().map(|(name, value)| (*name, (*value).to_owned())));
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let sender = sender.clone();
            std::thread::spawn(move || serve_connection(socket, &sender));
        }
    });
    (job, receiver)
}

/// Verifies `token` by AWS Signature Version 4, without the product's signer. Returns its query, still encoded.
fn verify_token(token: &str) -> BTreeMap<String, String> {
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    let query = url.strip_prefix("https://kafka.eu-west-1.amazonaws.com/?").expect(&url);
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap());
    let mut parameters: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let signature = parameters.remove("X-Amz-Signature").unwrap();
    assert!(parameters.remove("User-Agent").unwrap().starts_with("catchment"));
    assert_eq!(parameters["Action"], "kafka-cluster%3AConnect");

    let hash = |text: &str| hex::encode(Sha256::digest(text));
    let query = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
    let request = format!("GET\n/\n{query}\nhost:kafka.eu-west-1.amazonaws.com\n\nhost\n{}", hash(""));
    let time = &parameters["X-Amz-Date"];
    let scope = format!("{}/eu-west-1/kafka-cluster/aws4_request", &time[..8]);
    assert!(parameters["X-Amz-Credential"].ends_with(&scope.replace('/', "%2F")));
    let signed_text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request));
    let expected =
        scope.split('/').chain([&*signed_text]).fold(format!("AWS4{SECRET_KEY}").into_bytes(), |key, text| {
            Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
        });
    assert_eq!(signature, hex::encode(expected));
    parameters
}

fn run_failing_status(job: &Job) -> String {
    let stderr = job.spawn("status", &["--log-level", "debug"], "").wait().expect(1).stderr;
    assert!(!stderr.contains("horse"), "{stderr}");
    stderr
}

#[test]
fn static_credentials_sign_the_token_and_a_refusal_names_the_iam_policy() {
    let (job, tokens) = create_job(&[("AWS_ACCESS_KEY_ID", "STATIC"), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)]);
    let (stderr, token) = (run_failing_status(&job), tokens.recv_timeout(TIMEOUT).unwrap());
    assert_has(&stderr, &["Access denied", "kafka-cluster:Connect"]);
    assert!(!stderr.contains(&token));
    let parameters = verify_token(&token);
    assert!(parameters["X-Amz-Credential"].starts_with("STATIC%2F"));
    assert_eq!(parameters["X-Amz-Expires"], "900");
}

#[test]
fn a_profile_supplies_the_credentials() {
    let (job, tokens) = create_job(&[("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_PROFILE", "kafka")]);
    job.write("credentials", format!("[kafka]\naws_access_key_id = PROFILE\naws_secret_access_key = {SECRET_KEY}\n"));
    run_failing_status(&job);
    assert!(verify_token(&tokens.recv_timeout(TIMEOUT).unwrap())["X-Amz-Credential"].starts_with("PROFILE%2F"));
}

#[test]
fn a_token_expires_no_later_than_a_containers_credentials() {
    let endpoint = Service::respond(|_| {
        let expiration = (jiff::Timestamp::now() + Duration::from_secs(300)).to_string();
        let credentials =
            json!({"AccessKeyId": "TASK", "SecretAccessKey": SECRET_KEY, "Token": "a/b+c=", "Expiration": expiration});
        (200, credentials.to_string())
    });
    let (job, tokens) = create_job(&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &endpoint.url)]);
    run_failing_status(&job);
    let parameters = verify_token(&tokens.recv_timeout(TIMEOUT).unwrap());
    assert_eq!(parameters["X-Amz-Security-Token"], "a%2Fb%2Bc%3D");
    assert!((1..300).contains(&parameters["X-Amz-Expires"].parse::<u32>().unwrap()));
}

#[test]
fn missing_credentials_and_invalid_properties_are_explained() {
    let endpoint = Service::echo(|_| 403);
    let (job, _) = create_job(&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &endpoint.url)]);
    assert_has(&run_failing_status(&job), &["AWS credentials", "not authorized"]);

    let (job, _) = create_job(&[]);
    assert_has(&run_failing_status(&job), &["none were found; set AWS_ACCESS_KEY_ID"]);
    let text = std::fs::read_to_string(job.directory.path().join("job.yaml")).unwrap();
    for (from, to, expected) in [
        ("eu-west-1", "Ireland", "needs the cluster's region"),
        ("SASL_PLAINTEXT", "SSL", "AWS_MSK_IAM needs security.protocol SASL_SSL"),
        ("AWS_MSK_IAM", "PLAIN", "aws.region needs sasl.mechanism AWS_MSK_IAM"),
    ] {
        job.write("job.yaml", text.replace(from, to));
        assert_has(&job.spawn("status", &[], "").wait().expect(2).stderr, &[expected]);
    }
}
