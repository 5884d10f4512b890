//! The HTTP version that the `http` processor negotiates.

use std::sync::Arc;

use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::http::{run, run_at};
use crate::server::{Server, reply};

/// Offers both versions.
fn create_tls_config() -> ServerConfig {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated, reason = "the product uses ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = certified.signing_key.serialize_der().try_into().unwrap();
    let mut config = builder.with_no_client_auth().with_single_cert(vec![certified.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config
}

/// Accepts one HTTP/2 connection, and echoes the body of each request on it. Returns its URL.
fn start_http2_server() -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let serve = async move {
        let (socket, _) = listener.accept().await.unwrap();
        let stream = TlsAcceptor::from(Arc::new(create_tls_config())).accept(socket).await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        while let Some(Ok((request, mut responder))) = connection.accept().await {
            tokio::spawn(async move {
                let body = request.into_body().data().await.unwrap().unwrap();
                responder.send_response(Default::default(), false).unwrap().send_data(body, true).unwrap();
            });
        }
    };
    std::thread::spawn(move || runtime.block_on(serve));
    url
}

#[test]
fn requests_share_one_connection_where_the_server_offers_http2() {
    let keys = "timeout: 60s, max_in_flight: 1, tls: {skip_cert_verify: true}";
    let steps = format!("- http: {{url: URL, {keys}}}");
    assert_eq!(run_at(&start_http2_server(), &steps, &["a", "b", "c"]), "out <- a\nout <- b\nout <- c\n");
}

#[test]
fn disable_http2_and_a_host_header_select_http1() {
    let server = Server::start_with(Some(create_tls_config()), |request| reply("200", &request.line));
    for keys in ["disable_http2: true", "headers: {Host: example.com}"] {
        let steps = format!("- http: {{url: URL, tls: {{skip_cert_verify: true}}, {keys}}}");
        assert_eq!(run(&server, &steps, &["x"]), "out <- POST /\n");
    }
}
