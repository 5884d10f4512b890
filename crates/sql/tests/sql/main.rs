//! Most tests are Markdown, in `cases/` and in the manual. `UPDATE_EXPECT=1` rewrites their results.

mod derivation;
mod files;
mod harness;
mod limits;
mod pages;
mod stateful;
