use std::fs;
use std::path::Path;

#[test]
fn the_state_of_each_format_opens_and_holds_what_it_did() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let databases: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "db")).collect();
    assert!(!databases.is_empty());
    for path in databases {
        let expected = fs::read_to_string(path.with_extension("txt")).unwrap();
        assert_eq!(muster_sim::fixture::listing(&path).unwrap(), expected, "{path:?}");
    }
}
