use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::codec;

fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

#[test]
fn spellings_of_one_thing_agree() {
    for (typed, canonical) in [
        (" CPUs : 4 ;\r\n mem: 8 GiB; ", "cpus:4;mem:8192"),
        ("mem:1.5gib;disk:1TiB", "mem:1536;disk:1048576"),
        ("mem:1GB", "mem:953.674"),
        ("cpus:1.5123", "cpus:1.512"),
        ("cpus:100;gpus:0;licences:0", "cpus:100"),
        ("ports:[ 5-9, 1 - 4, 20 ]", "ports:[1-9,20-20]"),
        ("ports:2;example.com/fpga:1", "ports:2;example.com/fpga:1"),
        ("ports:[]", ""),
    ] {
        assert_eq!(resources(typed).to_string(), canonical);
    }
}

#[test]
fn a_mistake_is_named() {
    for (typed, named) in [
        ("cpus:-1", "cpus must be a number from 0"),
        ("cpus:NaN", "cpus must be a number from 0"),
        ("cpus:inf", "cpus must be a number from 0"),
        ("cpus:1e30", "cpus must be a number from 0"),
        ("cpus:four", "cpus must be a number"),
        ("cpus:4GiB", "cpus must be a number"),
        ("cpus:1,5", "cpus must be a number"),
        ("mem:8 bananas", "mem must be a size"),
        ("mem:-1GiB", "mem must be a size"),
        ("gpus:0.0004", "gpus must be 0, or at least 0.001"),
        ("ports:0.5", "ports must be a whole number"),
        ("cpus", "\"cpus\" is not a resource"),
        ("cpus:1;CPUS:2", "cpus is given twice"),
        ("cpus:4,mem:8", "put ; between"),
        ("ports:[9-5]", "rising ranges"),
        ("ports:[1-70000]", "up to 65535"),
        ("ports:1-5", "such as [31000-32000]"),
        (":4", "not a resource's name"),
    ] {
        let message = typed.parse::<Resources>().unwrap_err().to_string();
        assert!(message.contains(named), "{typed}: {message}");
    }
}

#[test]
fn an_override_keeps_what_it_does_not_name() {
    let detected = resources("cpus:2;mem:512;ports:[1-9]");
    assert_eq!(detected.overridden_by("cpus:8;ports:0"), Ok(resources("cpus:8;mem:512")));
}

#[test]
fn ten_tenths_are_one() {
    let mut agent = resources("cpus:1");
    assert_eq!(std::iter::from_fn(|| agent.take(&resources("cpus:0.1"))).count(), 10);
    assert!(agent.is_empty());
}

#[test]
fn a_named_port_must_be_free() {
    assert!(!resources("ports:[1-4,6-9]").contains(&resources("ports:[4-6]")));
    assert!(resources("ports:[1-4,6-9]").contains(&resources("ports:[3-4,6-6]")));
}

#[test]
fn decoding_enforces_the_rules_of_parsing() {
    let decode = |amounts: Vec<(Kind, Amount)>, ports: Vec<(u16, u16)>| {
        codec::fixed::decode::<Resources>(&codec::fixed::encode(&(
            amounts,
            ports,
            Vec::<crate::VolumeId>::new(),
        )))
    };
    assert!(decode(vec![(Kind::Cpus, Amount::from_milli(u64::MAX))], vec![]).is_err());
    assert!(decode(vec![], vec![(1, 2)]).is_err());
    assert_eq!(decode(vec![], vec![(2, 1)]).unwrap(), Resources::default());
}

fn any_concrete() -> impl Strategy<Value = Resources> {
    let amount = || prop_oneof![Just(0), 0..5000u64].prop_map(Amount::from_milli);
    let ports = prop::collection::vec((0..40u16, 0..40u16), 0..4).prop_map(Ports::from);
    (amount(), amount(), amount(), ports).prop_map(|(cpus, mem, custom, ports)| {
        let base = Resources::default().with(Kind::Cpus, cpus).with(Kind::Mem, mem);
        base.with("licences".parse().unwrap(), custom).with_ports(ports)
    })
}

fn any_request() -> impl Strategy<Value = Resources> {
    (any_concrete(), prop::option::of(0..9u64)).prop_map(|(resources, unnamed)| match unnamed {
        Some(count) => resources.with(Kind::Ports, Amount::whole(count)),
        None => resources,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn text_and_bytes_lose_nothing(original in any_request()) {
        prop_assert_eq!(&resources(&original.to_string()), &original);
        prop_assert_eq!(codec::fixed::decode::<Resources>(&codec::fixed::encode(&original)).unwrap(), original);
    }

    #[test]
    fn what_is_taken_and_what_is_left_make_the_whole(
        whole in any_concrete(),
        requests in prop::collection::vec(any_request(), 1..6),
    ) {
        let (mut left, mut taken) = (whole.clone(), Resources::default());
        for request in &requests {
            let before = left.clone();
            match left.take(request) {
                Some(part) => {
                    prop_assert!(part.is_concrete() && part.contains(request));
                    prop_assert_eq!(part.quantities(), request.quantities());
                    taken += &part;
                }
                None => prop_assert!(left == before && !before.contains(request)),
            }
        }
        // Had a port been given out twice, fewer would be named than counted.
        prop_assert!(left.is_concrete() && taken.is_concrete());
        left += &taken;
        prop_assert_eq!(left, whole);
    }

    #[test]
    fn subtraction_undoes_addition(a in any_concrete(), b in any_concrete()) {
        let mut sum = a.quantities().clone();
        sum += b.quantities();
        prop_assert!(sum.contains(a.quantities()) && sum.contains(b.quantities()));
        sum -= b.quantities();
        prop_assert_eq!(&sum, a.quantities());
    }

    #[test]
    fn whatever_parses_prints_as_itself(text in "((cpus|mem|ports|x| ):[-0-9e.,\\[\\]GiB ]{0,8};?){0,3}") {
        if let Ok(parsed) = text.parse::<Resources>() {
            prop_assert_eq!(resources(&parsed.to_string()), parsed);
        }
    }
}
