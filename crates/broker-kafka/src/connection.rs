//! A client that is given each new OAUTHBEARER token.
//!
//! librdkafka asks for tokens through a client's events. Nobody serves those of the admin client, nor any while a call
//! blocks, and the wrapper's answer has no room for SASL extensions. So tokens are pushed instead.

use std::ops::Deref;
use std::sync::Arc;

use catchment_broker::{Error, Result};
use rdkafka::admin::AdminClient;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use crate::callbacks::Context;
use crate::oauth::{ClientHandle, Tokens};
use crate::settings::Config;

/// Creates a client. A setting's value may be a secret, so an error names only its key.
pub fn connect<T: FromClientConfigAndContext<Context> + Native>(config: &Config) -> Result<Connected<T>> {
    let client = config.values.create_with_context(Context::default()).map_err(|error| {
        Error::Fatal(match error {
            KafkaError::ClientConfig(_, reason, key, value) => {
                let reason = reason.replace(&format!("\"{value}\""), "given");
                format!("kafka.properties: \"{key}\" is not accepted: {reason}")
            }
            other => format!("kafka.properties: {other}"),
        })
    })?;
    Connected::new(client, config.tokens.as_ref())
}

/// Any kind of client.
pub trait Native {
    fn native(&self) -> &rdkafka::client::Client<Context>;
}

impl Native for AdminClient<Context> {
    fn native(&self) -> &rdkafka::client::Client<Context> {
        self.inner()
    }
}

impl Native for BaseConsumer<Context> {
    fn native(&self) -> &rdkafka::client::Client<Context> {
        self.client()
    }
}

pub struct Connected<T> {
    client: T,
    subscription: Option<(Arc<Tokens>, ClientHandle)>,
}

impl<T: Native> Connected<T> {
    fn new(client: T, tokens: Option<&Arc<Tokens>>) -> Result<Self> {
        let pointer = client.native().native_ptr();
        let connected = Self { client, subscription: tokens.map(|tokens| (Arc::clone(tokens), ClientHandle(pointer))) };
        tokens.map_or(Ok(()), |tokens| tokens.subscribe(ClientHandle(pointer))).map(|()| connected)
    }
}

impl Connected<BaseConsumer<Context>> {
    pub fn set_event_callback(&mut self, callback: impl Fn() + Send + Sync + 'static) {
        self.client.set_nonempty_callback(callback);
    }
}

impl<T> Deref for Connected<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for Connected<T> {
    fn drop(&mut self) {
        if let Some((tokens, handle)) = &self.subscription {
            tokens.unsubscribe(handle);
        }
    }
}
