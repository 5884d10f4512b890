//! Any text compiles or is refused, as a mapping and as a template, and an error points into that text.
#![no_main]

use catchment_bloblang::{Mapping, Options, Template};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let options = Options { allow_env_and_files: false, ..Options::default() };
    for error in [Mapping::compile(source, &options).err(), Template::compile(source, &options).err()].iter().flatten()
    {
        assert!(source.get(error.span.clone()).is_some(), "{error:?}");
    }
});
