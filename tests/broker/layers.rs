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
        listed[..rank]
            .iter()
            .for_each(|above| assert!(!code.contains(&format!("crate::{above}")), "{module} uses {above}"));
    }
}
