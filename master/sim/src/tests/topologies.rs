//! Gangs that must stay within one value of an attribute, or have an agent for each member.

use super::*;

const IN_RACK: &str = "gang = true, same = 'rack'";

/// One agent with no rack, and then racks of three, two and one agent. Each agent has two CPUs.
fn racks(policy: &str) -> Sim {
    let rack =
        |sim: Sim, count| sim.agents("cpus:2", &format!("count = {count}, attributes = 'rack:r{count}'"));
    [3, 2, 1].into_iter().fold(Sim::new(policy, "cpus:2"), rack)
}

fn on_rack(rack: u8, more: &str) -> String {
    format!("constraints = ['rack=r{rack}'], {more}")
}

#[test]
fn a_gang_takes_the_tightest_rack_that_fits() {
    let placed = |more: &str| racks("").job("gang", more).at("1s").by_agent();
    assert_eq!(placed(&format!("tasks = 2, {IN_RACK}")), [0, 0, 0, 0, 0, 0, 2]);
    assert_eq!(placed(&format!("tasks = 3, {IN_RACK}")), [0, 0, 0, 0, 2, 1, 0]);
    assert_eq!(placed(&format!("tasks = 3, {IN_RACK}, one_per_agent = true")), [0, 1, 1, 1, 0, 0, 0]);
    assert_eq!(placed("tasks = 7, gang = true, one_per_agent = true"), [1; 7]);
}

#[test]
fn a_small_gang_leaves_a_large_agent_whole() {
    let sim = Sim::new("", "gpus:8").agents("gpus:2", "");
    assert_eq!(
        sim.job("gang", "resources = 'gpus:1', tasks = 2, gang = true, same = 'name'").at("1s").by_agent(),
        [0, 2]
    );
}

#[test]
fn why_names_the_rule_that_is_in_the_way() {
    let trouble =
        |sim: Sim, more: &str| sim.job("gang", &format!("{more}, start = '1s'")).at("9s").last_trouble();
    let never = trouble(racks(""), &format!("tasks = 7, {IN_RACK}"));
    assert!(never.contains("on agents with the same rack") && never.contains("only 6 of its 7"), "{never}");
    assert!(
        trouble(racks(""), "tasks = 8, gang = true, one_per_agent = true").contains("on separate agents")
    );
    assert!(trouble(racks(""), "tasks = 2, gang = true, same = 'zone'").contains("constraint zone"));
    let not_yet = trouble(racks("").job("other", &on_rack(3, "tasks = 1")), &format!("tasks = 6, {IN_RACK}"));
    assert!(
        not_yet.contains("room for 5 of its 6 members; they must be on agents with the same rack"),
        "{not_yet}"
    );
}

#[test]
fn a_hold_gathers_in_one_rack_and_lends_that_to_a_short_task() {
    let busy =
        |sim: Sim, rack| sim.job("long", &on_rack(rack, "tasks = 3, duration = '100s', max_time = '100s'"));
    let sim =
        [3, 2].into_iter().fold(racks(""), busy).job("gang", &format!("tasks = 4, {IN_RACK}, start = '1s'"));
    let late = |sim: Sim, more: &str| {
        sim.job("late", &format!("constraints = ['rack'], tasks = 6, start = '10s', pool = 'long', {more}"))
    };
    let (endless, short) = (late(sim.clone(), ""), late(sim, "duration = '20s', max_time = '20s'"));
    assert_eq!([endless.at("11s").running()[3], short.at("11s").running()[3]], [3, 6]);
    assert_eq!([endless, short].map(|sim| sim.at("200s").first_starts()[2]), [Some(100); 2]);
}

#[test]
fn preemption_clears_the_rack_where_the_fewest_tasks_end() {
    let preempted = |more: &str| {
        let sim = racks("pools.prod = { min = 'cpus:4', preempt_after = '1s' }");
        let sim = sim
            .job("small", &on_rack(3, "tasks = 6"))
            .job("large", &on_rack(2, "tasks = 2, resources = 'cpus:2'"));
        let outcome = sim.job("prod", &format!("{IN_RACK}, start = '5s', {more}")).at("60s");
        (outcome.running()[2], outcome.preempted()[..2].to_vec())
    };
    assert_eq!(preempted("tasks = 4"), (4, vec![0, 2]));
    assert_eq!(preempted("tasks = 3, one_per_agent = true"), (3, vec![3, 0]));
}
