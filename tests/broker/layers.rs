//! The order of the modules.

use std::fs;
use std::path::Path;

fn sources(path: &Path) -> String {
    let single =
        fs::read_to_string(path).or_else(|_| fs::read_to_string(path.with_extension("rs"))).unwrap_or_default();
    fs::read_dir(path).into_iter().flatten().fold(single, |all, entry| all + &sources(&entry.unwrap().path()))
}

#[test]
fn imports_point_down_the_list_in_the_architecture_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let listed: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let library = fs::read_to_string(root.join("src/lib.rs")).unwrap();
    let declared =
        library.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    assert_eq!(Vec::from_iter(declared), [&listed[..], &["simulation", "testing", "unstable"]].concat());
    for (rank, module) in listed.iter().enumerate() {
        let code = sources(&root.join("src").join(module));
        assert!(!code.is_empty());
        for path in code.split("crate::").skip(1) {
            let used = path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap();
            assert!(!used.is_empty(), "{module} imports from several modules at once, which hides them from this test");
            // The public types are the service's.
            let used = if used.starts_with(char::is_uppercase) { "service" } else { used };
            assert!(!listed[..rank].contains(&used), "{module} uses {used}");
        }
    }
}
