//! The reference page is made from the declarations, and every documented example runs.

use std::fmt::Write;

use catchment_bloblang::stdlib::{Declaration, Kind, declarations};
use expect_test::expect_file;

use crate::{Mode, run_as};

#[test]
fn every_declared_example_gives_its_output() {
    let mut wrong = Vec::new();
    for declaration in declarations() {
        let is_documented = !declaration.description.is_empty() && !declaration.examples.is_empty();
        assert!(is_documented || declaration.replaced_by.is_some(), "{} is not documented", declaration.name);
        for example in &declaration.examples {
            assert!(example.mapping.contains(&format!("{}(", declaration.name)), "{example:?} lacks its subject");
            let output = run_as(Mode::Map, example.mapping, example.meta, example.input.as_bytes());
            if output != example.output {
                wrong.push(format!("{example:?} gave {output}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_name_is_declared_twice() {
    let mut seen = std::collections::HashSet::new();
    for declaration in declarations() {
        assert!(seen.insert((declaration.kind, declaration.name)), "{}", declaration.name);
    }
}

#[test]
fn every_example_of_the_tour_gives_its_output() {
    let blocks: Vec<_> = include_str!("../../../../docs/bloblang.md").split("```coffee\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (mapping, _) = block.split_once("```").unwrap();
        let note = |label| mapping.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
        let mode = if note("# As a mutation").is_some() { Mode::Mutate } else { Mode::Map };
        let output = run_as(mode, mapping, note("# Meta:").unwrap_or(""), note("# In:").unwrap().as_bytes());
        assert_eq!(Some(&*output), note("# Out:"), "{mapping}");
    }
}

/// `UPDATE_EXPECT=1 cargo test -p catchment-bloblang reference` rewrites the page.
#[test]
fn the_reference_page_is_current() {
    expect_file!["../../../../docs/bloblang-reference.md"].assert_eq(&reference_page().unwrap());
}

fn title(declaration: &Declaration) -> String {
    format!("{}{}", if declaration.kind == Kind::Method { "." } else { "" }, declaration.name)
}

fn anchor(declaration: &Declaration) -> String {
    format!("{}-{}", if declaration.kind == Kind::Method { "method" } else { "function" }, declaration.name)
}

fn reference_page() -> Result<String, std::fmt::Error> {
    let mut sections: Vec<(&str, Vec<&Declaration>)> = Vec::new();
    for declaration in declarations() {
        match sections.iter_mut().find(|(heading, _)| *heading == declaration.section) {
            Some((_, members)) => members.push(declaration),
            None => sections.push((declaration.section, vec![declaration])),
        }
    }
    let mut page = String::from(
        "# Bloblang functions and methods\n\n\
         <!-- Made from crates/bloblang/src/stdlib by `UPDATE_EXPECT=1 cargo test -p catchment-bloblang reference`. -->\n\n\
         A function stands alone, and a method follows a value and a dot. Arguments go by position, or all by name.\n\
         A `?` marks one that may be left out. [Bloblang](bloblang.md) describes the language.\n\n\
         | Section | Names |\n|---|---|\n",
    );
    for (heading, members) in &mut sections {
        members.sort_by_key(|member| (member.kind == Kind::Method, member.name));
        let links: Vec<_> = members.iter().map(|member| format!("[{}](#{})", title(member), anchor(member))).collect();
        writeln!(page, "| {heading} | {} |", links.join(", "))?;
    }
    for (heading, members) in &sections {
        writeln!(page, "\n## {heading}")?;
        members.iter().try_for_each(|member| write_entry(&mut page, member))?;
    }
    Ok(page)
}

fn write_entry(page: &mut String, declaration: &Declaration) -> std::fmt::Result {
    let dot = if declaration.kind == Kind::Method { "." } else { "" };
    writeln!(page, "\n### <a id=\"{}\"></a>`{dot}{}`\n", anchor(declaration), declaration.signature())?;
    let deprecation = declaration.replaced_by.map(|new| format!("Deprecated: use `{new}`. ")).unwrap_or_default();
    writeln!(page, "{}", format!("{deprecation}{}", declaration.description).trim_end())?;
    if declaration.description.is_empty() {
        return Ok(());
    }
    if !declaration.parameters.is_empty() {
        writeln!(page)?;
    }
    for parameter in &declaration.parameters {
        writeln!(page, "- `{}` ({}): {}", parameter.name, parameter.ty.described(), parameter.description)?;
    }
    for example in &declaration.examples {
        writeln!(page, "\n```coffee\n{}", example.mapping)?;
        for (label, text) in [("Meta:", example.meta), ("In:", example.input), ("Out:", example.output)] {
            for (index, line) in text.lines().enumerate() {
                writeln!(page, "{}", format!("# {:<5} {line}", if index == 0 { label } else { "" }).trim_end())?;
            }
        }
        writeln!(page, "```")?;
    }
    Ok(())
}
