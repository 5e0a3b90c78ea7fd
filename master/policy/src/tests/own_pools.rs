use tender_allocator::policy::Rules;

use super::*;

/// Where a user's request goes, where `ana` of `data` and `bob` of `web` have tokens. Each of `reserved` is a pool,
/// and then the user who has reserved for it, unless an operator has.
fn place(policy: &str, reserved: &[&str], who: &str, requested: &str) -> String {
    let [ana, data, bob, web] = ["ana", "data", "bob", "web"].map(|name| name.parse::<User>().unwrap());
    let (of_ana, of_bob) = ([data], [web]);
    let parse = |text: &&str| match text.split_once(' ') {
        Some((pool, user)) => (pool.parse().unwrap(), Some(user.parse().unwrap())),
        None => (text.parse().unwrap(), None),
    };
    let reserved: Vec<(PoolPath, Option<User>)> = reserved.iter().map(parse).collect();
    let claims = || Claims {
        reserved: reserved.iter().map(|(pool, user)| (pool, user.as_ref())).collect(),
        users: vec![(&ana, &of_ana[..]), (&bob, &of_bob[..])],
        replaced: None,
    };
    let read = read(policy);
    let placed = read.place_among(claims(), who, Some(requested), "");
    if placed.parse::<PoolPath>().is_ok() {
        assert_eq!(
            read.place_among(claims(), who, Some(&placed), ""),
            placed,
            "asking again leads elsewhere"
        );
    }
    placed
}

#[test]
fn a_pool_that_a_user_names_goes_beneath_their_own() {
    for policy in ["", "[pools.'*']\nmax = '50%'\n[pools.'prod/*']"] {
        let placed = ["try0", "bob", "prod/x", "ana", "ana/x"].map(|pool| place(policy, &[], "ana", pool));
        assert_eq!(placed, ["ana/try0", "ana/bob", "ana/prod/x", "ana", "ana/x"]);
        assert_eq!(place(policy, &[], "root", "try0"), "try0");
    }
    let too_deep = place("", &[], "ana", "a/b/c/d/e/f/g/h");
    assert!(too_deep.contains("inside your own pool") && too_deep.contains("levels deep"), "{too_deep}");
}

#[test]
fn a_name_within_a_shared_pool_means_that_pool_unless_the_policy_invites_pools_there() {
    let asked = ["prod", "prod/try0", "prod/ana/x", "prod/bob"];
    for (policy, reserved) in [("[pools.prod]", &[][..]), ("[pools.'prod/etl']", &[]), ("", &["prod"])] {
        assert_eq!(asked.map(|pool| place(policy, reserved, "ana", pool)), ["prod"; 4]);
    }
    let placed = asked.map(|pool| place("[pools.prod]\n[pools.'prod/*']", &[], "ana", pool));
    assert_eq!(placed, ["prod", "prod/ana/try0", "prod/ana/x", "prod/ana/bob"]);
}

#[test]
fn a_users_own_pool_is_in_their_default_pool() {
    let placed = |policy| ["try0", "data", "data/x"].map(|pool| place(policy, &[], "ana data", pool));
    assert_eq!(placed("default_pool = '${group}'"), ["data"; 3]);
    assert_eq!(
        placed("default_pool = '${group}'\n[pools.'data/*']"),
        ["data/ana/try0", "data", "data/ana/x"]
    );
    assert_eq!(
        placed("default_pool = 'users/${user}'"),
        ["users/ana/try0", "users/ana/data", "users/ana/data/x"]
    );
}

#[test]
fn without_pools_on_demand_all_names_under_a_table_of_defaults_are_one_pool() {
    let policy = "undeclared_pools = false\n[pools.'users/*']";
    for pool in ["users/ana", "users/try0", "users/bob"] {
        assert_eq!(place(policy, &[], "ana", pool), "users/ana");
    }
    for pool in ["try0", "users/ana/x"] {
        assert!(place(policy, &[], "ana", pool).contains("makes none on demand"));
    }
}

#[test]
fn only_a_submit_list_opens_a_users_own_pool() {
    for (policy, reserved, pool) in [
        ("[pools.bob]", &[][..], "bob"),
        ("[pools.bob]\n[pools.'*']\nsubmit = ['ana', 'bob']", &[], "bob"),
        ("[pools.bob]", &[], "bob/x"),
        ("", &["bob/db"], "bob/db"),
        ("default_pool = '${group}'\n[pools.'web/bob']", &[], "web/bob"),
    ] {
        assert!(place(policy, reserved, "ana data", pool).contains("is bob's own"), "{policy}");
        assert_eq!(place(policy, reserved, "bob web", pool), pool);
    }
    assert_eq!(place("[pools.bob]\nsubmit = ['ana', 'bob']", &[], "ana", "bob"), "bob");
}

#[test]
fn what_a_user_reserves_opens_a_pool_only_if_that_is_not_their_own() {
    let reserved = ["etl bob", "bob/db bob", "prod/bob/db bob"];
    let placed = ["etl", "bob/db", "prod/bob/db"].map(|pool| place("[pools.prod]", &reserved, "ana", pool));
    assert_eq!(placed, ["etl", "ana/bob/db", "prod"]);
    assert_eq!(place("default_pool = '${group}'", &["web bob"], "ana data", "web"), "data");
    assert_eq!(place("", &["bob ana"], "ana", "bob"), "bob");
}

#[test]
fn a_policy_with_its_own_rules_or_from_hadoop_grants_the_name() {
    let as_stored = "# Converted from Spark's fair scheduler file.\n\ndefault_pool = 'default'";
    let hadoop = "<allocations><pool name='a'/></allocations>";
    for policy in ["pool_rules = [{ pool = '${requested}' }]", as_stored, hadoop] {
        assert_eq!(place(policy, &[], "ana", "try0"), "try0");
        assert!(!read(policy).policy.to_string().contains("inside that user's own pool"));
    }
    assert!(read("").policy.to_string().contains("inside that user's own pool"));
}

#[test]
fn a_default_maximum_holds_a_user_once_however_deep_the_pools_that_they_name() {
    let policy = read("[pools]\n'*'.max = '50%'\n'prod/*'.max = '50%'\n'dev/web' = {}").policy;
    let has_maximum = |pool: &str| policy.pool(Some(&pool.parse().unwrap())).max.is_some();
    assert_eq!(["ana", "ana/try", "ana/try/again"].map(has_maximum), [true, false, false]);
    assert_eq!(["prod", "prod/ana", "prod/ana/try", "dev/web"].map(has_maximum), [true, true, false, true]);
}

#[test]
fn a_default_maximum_still_holds_each_user_within_a_shared_pool() {
    for shared in ["default_pool = '${group}/${user}'", "pools.'data/*' = {}"] {
        let policy = read(&format!("{shared}\npools.'*'.max = '50%'")).policy;
        let has_maximum = |pool: &str| policy.pool(Some(&pool.parse().unwrap())).max.is_some();
        assert_eq!(["data", "data/ana", "data/ana/try"].map(has_maximum), [true, true, false], "{shared}");
    }
}
