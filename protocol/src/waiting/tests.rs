use std::time::Duration;

use super::units::{amounts, compared, flag_value, span};
use super::{Standing, Waiting};
use crate::{Amount, Kind, Quantities, Resources, Version, codec};

fn quantities(text: &str) -> Quantities {
    text.parse::<Resources>().unwrap().quantities().clone()
}

fn at_most_workers(otherwise: Waiting) -> Waiting {
    Waiting::AtMostWorkers { workers: 2, otherwise: Box::new(otherwise) }
}

#[test]
fn amounts_are_in_units_that_people_read() {
    assert_eq!(amounts(&quantities("cpus:4;mem:8192")), "4 CPUs and 8 GiB");
    assert_eq!(amounts(&quantities("cpus:1;mem:512;disk:1536")), "1 CPU, 512 MiB and 1.5 GiB of disk");
    assert_eq!(amounts(&Quantities::default()), "nothing");
    assert_eq!(
        compared(&Kind::Mem, [8192, 8190].map(Amount::whole)),
        ["8192 MiB of memory", "8190 MiB of memory"]
    );
}

#[test]
fn a_wait_is_rounded_up_and_a_time_limit_down() {
    let lengths = [45, 3061, 7200, 7801, 200_000].map(Duration::from_secs);
    assert_eq!(lengths.map(span), ["45 s", "52 min", "2 h", "2 h 11 min", "3 days"]);
    assert_eq!(lengths.map(|length| flag_value(length).unwrap()), ["45s", "51m", "120m", "130m", "55h"]);
    assert_eq!(flag_value(Duration::from_millis(900)), None);
}

#[test]
fn what_an_old_master_says_blames_nobody() {
    let at_share = || (quantities("cpus:2"), quantities("cpus:2"));
    let standing = Box::new(Standing::new("p".parse().unwrap(), at_share(), at_share()));
    let busy = Waiting::Busy { shape: "cpus:1".parse().unwrap(), standing: standing.clone() };
    assert_eq!(busy.explain().cause, "the room that it needs is in use");
    let blocked = Waiting::NothingToPreempt { pool: "p".parse().unwrap(), standing };
    assert!(!blocked.to_string().contains("starved"), "{blocked}");
}

#[test]
fn an_old_client_is_told_why_it_waits_on_the_present_agents() {
    assert_eq!(codec::reduce(Version::FIRST, at_most_workers(Waiting::NoAgents)).unwrap(), Waiting::NoAgents);
}

#[test]
fn reasons_that_are_nested_deeply_are_refused() {
    let once = at_most_workers(Waiting::NoAgents);
    let bytes = codec::encode(Version::NEWEST, &once).unwrap();
    let (innermost, wrapper) = bytes.split_last().unwrap();
    let deep = [wrapper.repeat(100_000), vec![*innermost]].concat();
    assert!(codec::decode::<Waiting>(Version::NEWEST, &deep).is_err());
    assert_eq!(codec::decode::<Waiting>(Version::NEWEST, &bytes).unwrap(), once);
}
