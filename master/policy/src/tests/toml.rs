use tender_allocator::policy::Rules;

use super::*;

const TEAMS: &str = r#"order = "fair"
slot = "cpus:2;mem:1GiB"
[pools."*"]
max_running = 5
[pools.prod]
order = "fifo"
weight = 2.5
min = "3 slots"
max = "80%"
preempt_after = "1m"
[pools."prod/*"]
max_running = 2
[pools."prod/etl"]
preempt_after = "never"
[pools."prod/web"]
[pools."dev/ci"]
"#;

#[test]
fn the_nearest_default_wins_and_only_some_keys_pass_from_a_parent() {
    let read = read(TEAMS);
    assert_eq!(
        ["prod", "prod/etl", "prod/web", "dev"].map(|pool| read.facts(pool)),
        [
            "order fifo, weight 2.5, min cpus:6;mem:3072, max 80%, max_running 5, preempt_after 1m",
            "order fifo, weight 1, max_running 2",
            "order fifo, weight 1, max_running 2, preempt_after 1m",
            "order fair, weight 1, max_running 5",
        ]
    );
    assert_eq!(read.policy.pool(Some(&"prod/new".parse().unwrap())).max_running, Some(2));
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let typed = TEAMS.replace("\"fair\"", "' Fair'").replace("80%", "80 %").replace("never", "Never");
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    assert_eq!(read(&saved).policy.to_string(), read(TEAMS).policy.to_string());

    let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(
        try_read(&utf16, None, None).err().unwrap().ends_with("it is not UTF-8; save it in that encoding")
    );
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    for (line, cause) in [
        ("wieght = 1", "unknown field `wieght`"),
        ("weight = -1", "a number from 0 to"),
        ("weight = nan", "a number from 0 to"),
        ("weight = 0.00001", "too small"),
        ("order = 'lifo'", "capacity, drf, fair, fifo"),
        ("max = '120%'", "100"),
        ("min = 'cpus'", "cpus"),
        ("preempt_after = '60'", "as in 30s or 5m"),
        ("submit = ['a b']", "a b"),
        ("[pools.'a//b']", "a//b"),
    ] {
        assert_refused(&format!("\n[pools.a]\n{line}"), &["line 3", cause]);
    }
    assert_refused("default_pool = '${usr}'", &["line 1", "there is no variable ${usr}"]);
    assert_refused("placement = 'random'", &["line 1", "binpack"]);
}

#[test]
fn what_is_allowed_but_unlikely_to_be_meant_draws_a_warning() {
    let policy =
        read("fair_by = 'cpu'\n[pools]\na = { min = '70%', max = '50%' }\nb = { min = '40%', priority = 1 }")
            .policy;
    assert_eq!(
        policy.warnings().into_iter().chain(source::excess_percentages(&policy)).collect::<Vec<_>>(),
        [
            "cpu is a custom resource; the standard one is cpus",
            "the maximum of a, 50%, is below its minimum, 70%; the maximum wins",
            "the priority of b has no effect under the order drf",
            "the minimums of the top pools add up to 110%; they are scaled down",
        ]
    );
}

#[test]
fn a_user_without_a_limit_has_the_default() {
    let policy = read("[users]\n'*'.max_running = 10\nana.max_running = 1\nbo = {}").policy;
    let limits = ["ana", "bo", "cy"].map(|user| policy.max_running(&user.parse().unwrap()));
    assert_eq!(limits, [Some(1), Some(10), Some(10)]);
}

#[test]
fn too_many_pools_are_refused() {
    let pools: String = (0..10_001).map(|index| format!("[pools.p{index}]\n")).collect();
    assert_refused(&pools, &["more than 10000 pools"]);
}

#[test]
fn a_duration_that_overflows_is_refused() {
    for key in ["preempt_grace", "hold_after"] {
        assert_refused(&format!("{key} = '18446744073709551615s 1000ms'"), &["the duration is too long"]);
    }
}
