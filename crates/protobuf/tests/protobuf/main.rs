//! Tests of the Protobuf codec through its public interface.

mod encoding;
mod limits;
mod mutations;
mod schemas;
mod support;
mod well_known;
mod wire_rules;
