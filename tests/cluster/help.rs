//! The examples in the `--help` of the daemons and of Flint. Those of `tender` have a unit test.

use crate::harness::Scratch;

#[test]
fn the_examples_have_only_flags_and_values_that_their_programs_take() {
    let scratch = Scratch::new();
    let flint_jobs = ["wordcount", "pagerank", "sort", "logistic"].map(|job| ("flint", job));
    for (program, job) in
        [("tender-master", ""), ("tender-agent", ""), ("flint", "")].into_iter().chain(flint_jobs)
    {
        let help = scratch.ok(&format!("{program} {job} --help"));
        let (_, section) = help.split_once("\nExample").unwrap();
        let examples =
            Vec::from_iter(section.lines().map(str::trim).filter(|line| line.starts_with(program)));
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            // A program reads what comes before `--help`, and fails if any of it is wrong.
            assert!(scratch.ok(&format!("{example} --help")).contains("Usage:"), "{example}");
        }
    }
}
