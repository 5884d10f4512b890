//! The file extension selects the front end.

use catchment_loader::TopologyFile;

#[test]
fn only_the_sql_extension_selects_sql_and_it_is_case_insensitive() {
    let directory = tempfile::tempdir().unwrap();
    for (file_name, expected_sql) in [("a.sql", true), ("b.SQL", true), ("c.sql.yaml", false), ("sql", false)] {
        let path = directory.path().join(file_name);
        // This text is also a YAML scalar.
        std::fs::write(&path, "INSERT INTO b SELECT x FROM a;").unwrap();
        let file = TopologyFile::read(&path, &|_| None).unwrap();
        assert_eq!(matches!(file, TopologyFile::Sql(_)), expected_sql, "{file_name}");
    }
}
