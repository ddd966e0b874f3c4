//! Holds the library's modules to the order in which the architecture page lists them.

use std::fs;
use std::path::{Path, PathBuf};

/// These modules exist only for tests, benchmarks and fuzzers, and may use any other.
const UNLISTED_MODULES: [&str; 3] = ["simulation", "testing", "unstable"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the modules in the table of the architecture page, from the top down.
fn listed_modules() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let (_, section) = page.split_once("## Modules").unwrap();
    let section = section.split("\n## ").next().unwrap();
    section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).map(String::from).collect()
}

fn declared_modules() -> Vec<String> {
    let library = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    let declarations = library.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    declarations.map(|declaration| declaration.trim_end_matches(';').to_owned()).collect()
}

fn rust_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the path of the module that a file under `src` holds, such as `["log", "segment"]`.
fn module_path(file: &Path) -> Vec<String> {
    let relative = file.strip_prefix(root().join("src")).unwrap().with_extension("");
    relative.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
}

/// Returns the first name of each path in the code that starts at the crate's root, whether by `crate::` or by enough
/// `super::`. The code is that of a file whose module lies `depth` levels below the root.
fn names_used_from_root(code: &str, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    let mut is_in_inline_module = false;
    for line in code.lines() {
        if line.starts_with("mod ") && line.ends_with('{') {
            is_in_inline_module = true;
        } else if line == "}" {
            is_in_inline_module = false;
        }

        let way_to_root = "super::".repeat(depth + usize::from(is_in_inline_module));
        for rest in line.replace(&way_to_root, "crate::").split("crate::").skip(1) {
            names.push(rest.chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect());
        }
    }
    names
}

#[test]
fn the_architecture_page_lists_every_module_in_the_order_of_the_library() {
    let mut expected = listed_modules();
    expected.extend(UNLISTED_MODULES.map(String::from));
    assert_eq!(declared_modules(), expected);
}

#[test]
fn imports_point_down_the_list_in_the_architecture_page() {
    let listed = listed_modules();
    let mut checked_names = 0;
    for file in rust_files(&root().join("src")) {
        let module = module_path(&file);
        let Some(rank) = listed.iter().position(|name| *name == module[0]) else { continue };

        for name in names_used_from_root(&fs::read_to_string(&file).unwrap(), module.len()) {
            assert!(!name.is_empty(), "{file:?} imports from several modules at once, which hides them from this test");
            // The public types at the root are the service's.
            let used = if name.starts_with(char::is_uppercase) { "service".to_owned() } else { name };
            assert!(!listed[..rank].contains(&used), "{file:?} uses {used}");
            checked_names += 1;
        }
    }
    assert!(checked_names > 0);
}

#[test]
fn a_path_through_super_counts_as_an_import_once_it_reaches_the_root() {
    assert_eq!(names_used_from_root("use super::super::broker::Broker;", 2), ["broker"]);
    assert_eq!(names_used_from_root("use super::broker::Broker;", 1), ["broker"]);
    assert!(names_used_from_root("use super::super::state::LogState;", 3).is_empty());
    assert!(names_used_from_root("mod tests {\n    use super::*;\n}", 1).is_empty());
}
