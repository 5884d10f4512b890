//! Loads topologies as users write them, and runs records through their stages.

mod codecs;
mod collectors;
mod computed;
mod cpu_limit;
mod debezium;
mod diagnostics;
mod docs;
mod failure;
mod flow;
mod formats;
mod harness;
mod http;
mod http2;
mod http_batching;
mod http_oauth;
mod loading;
mod own_processors;
mod patterns;
mod records;
mod responses;
mod secrets;
mod server;
mod sources;
mod stream_formats;
mod waiting;
