//! Variables and includes.

use std::fs;

use super::capacity::teams;
use super::*;

fn including(href: &str, inside: &str) -> String {
    let include = format!("<xi:include href='{href}'>{inside}</xi:include>");
    format!("<allocations xmlns:xi='http://www.w3.org/2001/XInclude'>{include}</allocations>")
}

#[test]
fn variables_come_from_either_file_and_are_bounded() {
    let policy = teams(&[("root.a.capacity", "${share.${team}}")]);
    assert!(read_with_site(&policy, &[("team", "a"), ("share.a", "40")]).facts("a").ends_with("min 40%"));
    assert_refused(&policy, &["line 8", "${team}: it is not set"]);
    let doubling = "${yarn.scheduler.capacity.root.a.capacity}".repeat(2);
    assert_refused(&teams(&[("root.a.capacity", &doubling)]), &["refer to each other"]);
    assert_refused(&teams(&[("root.a.capacity", &doubling.repeat(20_000))]), &["the values are over"]);
}

#[test]
fn only_a_policy_on_disk_reaches_files_and_the_environment() {
    let dir = tempfile::tempdir().unwrap();
    let [policy, queues, rules] =
        ["policy.xml", "queues.xml", "rules.json"].map(|name| dir.path().join(name));
    fs::write(&queues, "<queue name='a'/>").unwrap();
    fs::write(&rules, r#"{"rules": []}"#).unwrap();
    for text in [
        including(queues.to_str().unwrap(), "<xi:fallback/>"),
        teams(&[("root.a.capacity", "${env.TENDER_TEST_UNSET:-40}")]),
        teams(&[("mapping-rule-format", "json"), ("mapping-rule-json-file", rules.to_str().unwrap())]),
    ] {
        assert_refused(&text, &["cannot refer to the master's files or environment"]);
        fs::write(&policy, text).unwrap();
        assert!(Source::default().load(&policy).unwrap().text.contains("[pools.a]"));
    }
}

#[test]
fn a_change_of_an_included_file_is_a_change_of_the_policy() {
    let dir = tempfile::tempdir().unwrap();
    let (policy, source) = (dir.path().join("policy.xml"), Source::default());
    fs::write(&policy, including("queues.xml", "<xi:fallback><queue name='a'/></xi:fallback>")).unwrap();
    let before = source.read(&policy).unwrap();
    assert!(before.convert().unwrap().text.contains("[pools.a]"));
    assert!(source.read_again(&policy, Some(&before)).unwrap() == before);

    fs::write(dir.path().join("queues.xml"), "<allocations><queue name='b'/></allocations>").unwrap();
    let after = source.read_again(&policy, Some(&before)).unwrap();
    assert!(after.digest() != before.digest() && after.convert().unwrap().text.contains("[pools.b]"));
}

#[test]
fn an_include_that_is_missing_circular_or_not_a_local_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let policy = dir.path().join("policy.xml");
    for (href, cause) in [
        ("absent.xml", "there is no such file"),
        ("policy.xml", "it includes itself"),
        (".", "not a plain file"),
        ("hdfs:///queues.xml", "not a local file"),
    ] {
        fs::write(&policy, including(href, "")).unwrap();
        let message = format!("{:#}", Source::default().load(&policy).err().unwrap());
        assert!(message.contains(href) && message.contains(cause), "{message}");
    }
}
