//! Environment variables, files and the machine's name.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Args, Library, Outcome, Param};
use crate::Value;
use crate::limits::MAX_BYTES;

/// A longer file, or one of several lines, is data and is not masked.
const MAX_SECRET_FILE_BYTES: usize = 4096;

pub(super) fn declare(library: &mut Library) {
    library.section("Environment");
    let no_cache = Param::bool("no_cache", "Reads it at each call. Otherwise a literal is read once, at the start.")
        .default(false)
        .stops_folding();
    library
        .function("env", "An environment variable, or null if it is not set.")
        .param(Param::string("name", "Its name."))
        .param(no_cache.clone())
        .example(r#"root = env("CATCHMENT_EXAMPLE_REGION") | "local""#, "{}", "local")
        .needs_env_or_files()
        .folded()
        .run_with_state(
            |setup, _| Ok(setup.options.variables.clone()),
            |call, given| {
                let name = call.str(0)?;
                let text: Option<OsString> = given.get(name).map(Into::into).or_else(|| std::env::var_os(name));
                if let Some(value) = text.as_ref().and_then(|text| text.to_str()) {
                    catchment_secrets::register_variable(name, value);
                }
                let bump = call.arena.bump();
                Ok(text.map_or(Value::Null, |text| Value::String(bump.alloc_slice_copy(text.as_encoded_bytes()))))
            },
        );
    library
        .function("file", "The bytes of a file. A relative path starts from the working directory.")
        .param(Param::string("path", "Where it is. A path taken from a record lets that record read any file."))
        .param(no_cache.clone())
        .example(r#"root = file(path: "banner.txt", no_cache: true).catch("none")"#, "{}", "none")
        .needs_env_or_files()
        .folded()
        .run(|call| read(call, Path::new("")));
    library
        .function("file_rel", "Like `file`, with a relative path starting from the directory of the mapping.")
        .param(Param::string("path", "Where it is."))
        .param(no_cache)
        .example(r#"root = file_rel(path: "rates.json", no_cache: true).parse_json().catch({})"#, "{}", "{}")
        .needs_env_or_files()
        .folded()
        .run_with_state(|setup, _| Ok(setup.directory.to_owned()), |call, directory| read(call, directory));
    library
        .function("hostname", "The name of the machine.")
        .example("root = hostname().type()", "{}", "string")
        .needs_env_or_files()
        .run_with_state(|_, _| Ok(gethostname::gethostname()), |_, name| Ok(Value::String(name.as_encoded_bytes())));
}

fn read<'a>(args: &Args<'a>, directory: &Path) -> Outcome<'a> {
    args.arena.charge_steps(100)?;
    let bytes = args.arena.build_bytes(|out| {
        let read =
            File::open(directory.join(args.str(0)?)).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(out));
        read.map(drop).map_err(|error| args.fail_with(&["cannot read the file: ", &error.to_string()]))
    })?;
    if bytes.len() <= MAX_SECRET_FILE_BYTES
        && let Ok(text) = str::from_utf8(bytes)
        && !text.trim().contains('\n')
    {
        catchment_secrets::register_variable(&format!("file:{}", args.str(0)?), text);
    }
    Ok(Value::Bytes(bytes))
}
