use super::*;

#[test]
fn the_default_pool_comes_from_the_user_a_group_or_a_label() {
    let place =
        |template: &str, who, labels| read(&format!("default_pool = '{template}'")).place(who, None, labels);
    assert_eq!(read("").place("ana", None, ""), "ana");
    assert_eq!(place("teams/${group}/${user}", "ana data ops", ""), "teams/data/ana");
    assert_eq!(place("${label:team}", "ana", "team:web"), "web");
    assert_eq!([place("${label:team}", "ana", ""), place("${group}", "ana", "")], ["ana", "ana"]);
    assert_eq!(read("default_pool = 'shared'").place("ana", Some("prod"), ""), "shared");
}

#[test]
fn a_label_cannot_lead_out_of_its_parent() {
    let placed = read("default_pool = 'teams/${label:team}'").place("ana", None, "team:../prod");
    assert!(placed.contains("is not a pool"), "{placed}");
}

#[test]
fn the_first_rule_that_applies_places_a_framework() {
    let read = read(
        "pool_rules = [{ pool = 'robots', who = ['ci', '@bots'] }, { pool = '${secondary_group}', if_declared = 'pool' },
            { pool = '${group}/${user}', if_declared = 'parent' }]\n[pools.ops]",
    );
    let placed =
        ["ci ops", "ana staff bots", "ana staff web ops", "ana ops"].map(|who| read.place(who, None, ""));
    assert_eq!(placed, ["robots", "robots", "ops", "ops/ana"]);
    assert!(read.place("ana staff", None, "").contains("the policy has no pool for ana"));
}

#[test]
fn only_those_listed_and_operators_may_submit_to_a_pool_or_below_it() {
    let read = read("[pools]\nprod.submit = ['ana', '@ops']\n'prod/open'.submit = ['*']");
    for pool in ["prod", "prod/new"] {
        let is_admitted = |who| read.place(who, Some(pool), "").starts_with("prod");
        let admitted = ["ana", "bo web ops", "root", "bo", "ops"].map(is_admitted);
        assert_eq!(admitted, [true, true, true, false, false]);
    }
    assert!(read.admits("bo", "prod/open"));
    assert!(read.place("prod", None, "").contains("does not let prod submit to the pool prod"));
}

#[test]
fn undeclared_pools_can_be_refused_but_where_they_are_expected() {
    let read = read("undeclared_pools = false\n[pools.prod]\n[pools.'users/*']");
    let admitted = ["prod", "users/ana", "prdo", "prod/x"].map(|pool| read.admits("ana", pool));
    assert_eq!(admitted, [true, true, false, false]);
}

#[test]
fn a_pool_can_be_asked_for_as_in_hadoop() {
    let pools = "[pools]\n'a/b' = {}\n'a/twice' = {}\n'c/twice' = {}\n'x.y' = {}";
    let placed =
        ["root.a.b", "a.new", "x.y", "j.doe", "b"].map(|pool| read(pools).place("root", Some(pool), ""));
    assert_eq!(placed, ["a/b", "a/new", "x.y", "j.doe", "b"]);
    let closed = read(&format!("undeclared_pools = false\n{pools}"));
    assert_eq!(closed.place("ana", Some("b"), ""), "a/b");
    assert!(closed.place("ana", Some("twice"), "").contains("no pool twice"));
}

#[test]
fn a_policy_that_grants_requests_passes_over_its_rules_of_entry() {
    let mut read = read("undeclared_pools = false\n[pools]\nprod.submit = ['ana']");
    read.policy = read.policy.granting_requests();
    let pools = ["prod", "root.prod", "other"];
    assert_eq!(pools.map(|pool| read.place("bo", Some(pool), "")), pools);
}
