//! Lists the files under `assets/` for `src/assets.rs`, which embeds them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=assets");
    let mut names = list_files(Path::new("assets"), "")?;
    names.sort();
    let format_entry =
        |name| format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/assets/\", {name:?}))),\n");
    let entries: String = names.iter().map(format_entry).collect();
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(output_directory.join("assets.rs"), format!("&[\n{entries}]"))
}

/// Returns the relative paths, each after `prefix`. Omits hidden files, such as an editor's swap files.
fn list_files(directory: &Path, prefix: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_name().to_string_lossy() {
            name if name.starts_with('.') => {}
            name if entry.path().is_dir() => names.extend(list_files(&entry.path(), &format!("{prefix}{name}/"))?),
            name => names.push(format!("{prefix}{name}")),
        }
    }
    Ok(names)
}
