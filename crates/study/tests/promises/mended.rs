//! Small scenarios at the edges of the scheduler's rules, which random ones reach about once in 10,000.

use std::path::Path;

use rayon::prelude::*;

use crate::simulate;

#[test]
fn none_breaks_a_promise() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/promises/mended");
    let files: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!files.is_empty());
    files.into_par_iter().for_each(|file| {
        let spec = cotenant_scenario::parse(&std::fs::read_to_string(&file).unwrap(), "mended.ron", &folder)
            .unwrap();
        assert_eq!(simulate(&spec, ()).1, [], "{}", file.display());
    });
}
