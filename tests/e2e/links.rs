//! Every relative link in the manual resolves to a file, and its fragment to a heading.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::root;

fn list_pages() -> Vec<PathBuf> {
    let entries = [".", "docs", "fuzz", "topology"].iter().flat_map(|it| fs::read_dir(root().join(it)).unwrap());
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// The page's text without its fenced code blocks.
fn read_prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("\n```").step_by(2).collect()
}

/// Each heading's explicit `id`, or else the fragment that GitHub generates for it.
fn list_fragments(page: &Path) -> Vec<String> {
    let is_kept = |character: &char| character.is_alphanumeric() || matches!(character, '-' | '_');
    let to_fragment = |line: &str| match line.split_once("<a id=\"") {
        Some((_, rest)) => rest.chars().take_while(|character| *character != '"').collect(),
        None => line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").chars().filter(is_kept).collect(),
    };
    read_prose(page).lines().filter(|line| line.starts_with('#')).map(to_fragment).collect()
}

fn is_resolvable(page: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    target.exists() && (fragment.is_empty() || list_fragments(&target).iter().any(|it| it == fragment))
}

#[test]
fn every_relative_link_resolves() {
    let (mut link_count, mut broken_links) = (0, Vec::new());
    for page in list_pages() {
        let prose = read_prose(&page);
        let links = prose.split("](").skip(1).filter_map(|text| Some(text.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            link_count += 1;
            if !is_resolvable(&page, link) {
                broken_links.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(link_count > 100, "only {link_count} links were found");
    assert_eq!(broken_links, [""; 0]);
}
