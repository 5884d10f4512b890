//! Reads and writes other formats, and runs mappings and schemas that are given as text.

mod csv;
mod json;
mod logfmt;
mod schema;
mod url;
mod yaml;

use catchment_text::strip_bom;
pub use url::{Url, split_query};

use super::{Args, Call, Library, Param};
use crate::Options;
use crate::eval::{CompileFn, Program};
use crate::limits::MAX_SOURCE_BYTES;
use catchment_value::Fallible;

pub(super) fn declare(library: &mut Library) {
    library.section("Parsing");
    json::declare(library);
    yaml::declare(library);
    csv::declare(library);
    url::declare(library);
    logfmt::declare(library);
    schema::declare(library);
    library
        .method(
            "bloblang",
            "Runs a mapping, given as text, on the value. It cannot read the record, files or the environment.",
        )
        .param(Param::string("mapping", "Its source."))
        .example(
            "root = this.order.bloblang(this.rule)",
            r#"{"order":{"price":4},"rule":"root = this.price * 2"}"#,
            "8",
        )
        .run_with_state(
            |setup, args| {
                Ok((setup.compile, args.map(|args| compile_argument(setup.compile, args, true)).transpose()?))
            },
            |call, (compile, mapping)| match mapping {
                Some(mapping) => call.run_mapping(mapping, call.target),
                None => {
                    let mapping = compile_argument(*compile, call, false)?;
                    // The inner error would quote the mapping's paths, which here may come from the record.
                    call.run_mapping(&mapping, call.target).map_err(|error| match error.kind() {
                        crate::ErrorKind::Mapping => call.fail("the given mapping failed"),
                        _ => error,
                    })
                }
            },
        );
}

fn compile_argument<'a>(compile: CompileFn, args: &Args<'a>, may_quote: bool) -> Fallible<'a, Program> {
    let source = args.str(0)?;
    let source = &source[source.len() - strip_bom(source.as_bytes()).len()..];
    if source.len() > MAX_SOURCE_BYTES {
        return Err(args.fail(&format!("the mapping is larger than {} MiB", MAX_SOURCE_BYTES >> 20)));
    }
    args.arena.charge_steps(100 + source.len() * 10)?;
    let (program, facts) =
        compile(source, &Options { allow_env_and_files: false, ..Options::default() }).map_err(|error| {
            let reason = if may_quote { format!(": {error}") } else { String::new() };
            args.fail(&format!("the given mapping does not compile at byte {}{reason}", error.span.start))
        })?;
    if facts.reads_message {
        return Err(args.fail("the given mapping cannot read the record or its metadata, only `this`"));
    }
    Ok(program)
}

/// `bytes` as the key of an object.
fn key<'a>(call: &Call<'_, 'a>, bytes: &'a [u8]) -> Fallible<'a, &'a str> {
    str::from_utf8(bytes).map_err(|_| call.fail("a key is not valid UTF-8"))
}
