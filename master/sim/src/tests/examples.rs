//! The example scenarios do what their comments say.

use super::*;

fn example(scenario: &str, policy: Option<&str>) -> Outcome {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/policies");
    let policy = policy.map(|policy| dir.join(policy));
    let outcome = simulate(&dir.join(scenario), policy.as_deref(), None).unwrap();
    assert!(outcome.warnings.is_empty(), "{:?}", outcome.warnings);
    outcome
}

#[test]
fn equal_users_share_evenly_let_a_newcomer_in_and_remember_the_night() {
    let outcome = example("equal-users-scenario.toml", None);
    let [night, ana, bo, cy, newcomer] = &outcome.frameworks[..] else { panic!("{outcome:?}") };
    assert_eq!((night.finished, newcomer.finished), (night.tasks, 1));
    assert!(newcomer.first_start.unwrap() - newcomer.start <= Duration::from_secs(60), "{newcomer:?}");
    assert_eq!(outcome.preempted().iter().sum::<u64>(), 1);
    assert!(bo.running.abs_diff(cy.running) <= 1 && bo.finished.abs_diff(cy.finished) <= 2, "{bo:?} {cy:?}");
    assert!(2 * ana.finished < bo.finished, "{ana:?} {bo:?}");
    assert_eq!(ana.running + bo.running + cy.running, 32);
}

#[test]
fn time_limits_fill_the_room_that_large_gangs_hold() {
    let [without, with] = [None, Some("time-limits.toml")].map(|policy| example("large-gangs.toml", policy));
    let used = [&without, &with].map(|outcome| outcome.utilisation[0].1);
    assert!(used[1] > 0.9 && used[1] > used[0] + 0.1, "{used:?}");
    let gangs = with.frameworks.iter().filter(|framework| framework.name.as_str().starts_with("train"));
    assert_eq!(Vec::from_iter(gangs.map(|gang| gang.finished)), [56; 4]);
}
