//! Ranking by past use. `early` has twenty CPUs to itself for two hours, and then `late` comes.

use super::*;

const AT_THE_ROOT: &str = "half_life = '1h'\n";
const IN_THE_LAB: &str = "pools.lab.half_life = '1h'\n";
const PREEMPTING: &str = "[pools.'*']\nfair_preempt_after = '1m'";

/// The keys in `both` are for both frameworks, and those in `each` for one.
fn early_and_late(policy: &str, both: &str, each: [&str; 2]) -> Sim {
    Sim::new(policy, "cpus:20")
        .job("early", &format!("tasks = 100000, {both}, {}", each[0]))
        .job("late", &format!("tasks = 100000, start = '2h', {both}, {}", each[1]))
}

fn in_turnover(policy: &str, each: [&str; 2]) -> Sim {
    early_and_late(policy, "duration = '5m'", each)
}

#[test]
fn past_use_counts_and_fades_at_the_root_among_a_pools_pools_and_among_its_users() {
    for sim in [
        in_turnover(AT_THE_ROOT, ["", ""]),
        in_turnover(&format!("{FAIR}{AT_THE_ROOT}"), ["", ""]),
        in_turnover(IN_THE_LAB, ["pool = 'lab/early'", "pool = 'lab/late'"]),
        in_turnover(IN_THE_LAB, ["pool = 'lab'"; 2]),
    ] {
        let (soon, later) = (sim.at("131m").running(), sim.at("10h").running());
        assert!(soon[1] >= 15 && soon[0] + soon[1] == 20, "{soon:?} under {}", sim.policy);
        assert!((9..=11).contains(&later[1]), "{later:?} under {}", sim.policy);
    }
}

#[test]
fn past_use_counts_only_among_the_children_of_a_pool_with_a_half_life() {
    for sim in [in_turnover(IN_THE_LAB, ["", ""]), in_turnover(AT_THE_ROOT, ["pool = 'lab'"; 2])] {
        assert_eq!(sim.at("131m").running(), [10, 10], "{}", sim.policy);
    }
}

#[test]
fn a_new_framework_has_its_users_past() {
    for (policy, pool) in [(AT_THE_ROOT, ""), (IN_THE_LAB, "pool = 'lab'")] {
        let sim = Sim::new(policy, "cpus:20")
            .job("night", &format!("user = 'ana', tasks = 20, duration = '2h', {pool}"))
            .job("morning", &format!("user = 'ana', start = '130m', {pool}"))
            .job("bo", &format!("start = '130m', {pool}"));
        let running = sim.at("130m").running();
        assert!(running[2] >= 15 && running[1] + running[2] == 20, "{running:?} under {policy}");
    }
}

#[test]
fn whoever_has_used_much_still_gets_what_nobody_else_wants() {
    let sim = Sim::new(AT_THE_ROOT, "cpus:20").job("early", "duration = '5m'");
    assert_eq!(sim.job("late", "tasks = 3, start = '2h'").at("131m").running(), [17, 3]);
}

#[test]
fn the_shares_come_together_without_swings() {
    for policy in [AT_THE_ROOT.to_owned(), format!("{AT_THE_ROOT}{PREEMPTING}")] {
        let mut world = in_turnover(&policy, ["", ""]).build(Some("10h"));
        let mut held_by_late = Vec::new();
        while world.step() {
            held_by_late.push(world.audit().unwrap()[1].0);
        }
        let mut least = u64::MAX;
        for &held in held_by_late.iter().skip_while(|&&held| held == 0) {
            least = least.min(held);
            // Tasks are whole, so a share may be rounded either way.
            assert!(held >= 9 && held <= least + 2, "{held_by_late:?} under {policy}");
        }
        assert!(least <= 11, "{held_by_late:?} under {policy}");
    }
}

#[test]
fn preemption_does_not_undo_what_past_use_has_decided() {
    let sim = early_and_late(&format!("{AT_THE_ROOT}{PREEMPTING}"), "duration = '7m'", ["", ""]);
    let (soon, later) = (sim.at("135m"), sim.at("8h"));
    assert!(soon.running()[1] >= 15, "{:?}", soon.running());
    assert_eq!((soon.preempted()[1], later.preempted()), (0, soon.preempted()));
}

#[test]
fn among_tasks_that_never_end_the_kills_stop() {
    let sim = early_and_late(&format!("{AT_THE_ROOT}{PREEMPTING}"), "resources = 'cpus:1'", ["", ""]);
    let (settled, later) = (sim.at("12h"), sim.at("24h"));
    assert_eq!(later.preempted(), settled.preempted());
    assert_eq!((later.preempted(), later.running()), (vec![10, 0], vec![10, 10]));
}
