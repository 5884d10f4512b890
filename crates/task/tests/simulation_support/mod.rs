//! What both simulations share.

pub mod history;
pub mod seeds;
