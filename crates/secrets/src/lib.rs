//! Masks secrets in messages. No other crate searches text for a secret.
//!
//! The registry is global to the process, as the environment and the log are. This crate must not know where a secret
//! was read or where a message goes.

mod names;
mod registry;
mod secret;

pub use names::is_credential_name;
pub use registry::{
    Scope, exempt_variables, has_credentials, mask, mask_identifier, register_computed_topic, register_variable,
};
pub use secret::Secret;
