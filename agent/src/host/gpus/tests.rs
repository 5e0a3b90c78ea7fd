use super::*;

/// Cards by the letters of their bus ids, of which a capital is one that has not started.
fn assess(numbered: &str, present: &str, smi: Option<&str>, declared: Option<usize>) -> Gpus {
    let card = |letter: char| Card {
        bus_id: letter.to_ascii_lowercase().into(),
        uuid: letter.is_lowercase().then(|| format!("GPU-{letter}")),
        model: Some(if letter == 'z' { "Tesla T4" } else { "NVIDIA H100 80GB HBM3" }.into()),
        path: "/dev/null".into(),
        device: Device { major: 195, minor: letter.to_ascii_lowercase() as u32 - 'a' as u32 },
    };
    let (bus_ids, cards) =
        (Vec::from_iter(numbered.chars().map(String::from)), Vec::from_iter(present.chars().map(card)));
    Gpus::assess(&bus_ids, &cards, smi.map(Checkup::parse).as_ref(), declared)
}

fn faults(gpus: &Gpus) -> Vec<String> {
    gpus.listing().iter().map(|gpu| gpu.fault.as_ref().map(Name::to_string).unwrap_or_default()).collect()
}

#[test]
fn a_gpu_is_broken_if_either_the_driver_or_nvidia_smi_says_so() {
    let smi = "GPU-a, 81559, 31\nGPU-d, 81559, [GPU requires reset]\nGPU-f, [N/A], [Not Supported]\n
        Unable to determine the device handle for GPU4: 0000:9B:00.0: Unknown Error";
    let gpus = assess("abcdef", "aBdef", Some(smi), None);
    assert_eq!(
        faults(&gpus),
        [
            "",
            "the driver has not been able to start it",
            "the driver no longer lists it",
            "nvidia-smi says: GPU requires reset",
            "nvidia-smi says: Unable to determine the device handle for GPU4: 0000:9B:00.0: Unknown Error",
            "",
        ]
    );
    assert_eq!((gpus.count(), gpus.devices_but(&[0]).len()), (2, 4));
    let mismatch = "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.95";
    assert_eq!([None, Some(mismatch)].map(|smi| assess("ab", "ab", smi, None).count()), [2, 0]);
}

#[test]
fn a_declared_count_takes_the_first_or_else_overrules_the_driver() {
    let counts = [1, 2, 3].map(|declared| assess("ab", "aB", None, Some(declared)));
    assert_eq!(counts.each_ref().map(Gpus::count), [1, 1, 3]);
    assert_eq!(counts.map(|gpus| gpus.devices_but(&[0]).len()), [1, 1, 0]);
}

#[test]
fn cuda_is_given_the_numbers_that_hold_inside_the_task() {
    // The GPU `a` has appeared last, and `b` is broken.
    let gpus = assess("bcda", "aBcd", None, None);
    let visible = |gpus: &Gpus, numbers: &[u32], is_kept| gpus.variables(numbers, is_kept).remove(0).1;
    assert_eq!([true, false].map(|is_kept| visible(&gpus, &[2, 3], is_kept)), ["0,1", "0,2"]);
    assert_eq!(visible(&gpus, &[], true), "");
    let faulty = assess("ab", "ab", Some("GPU-a, 1, [Unknown Error]\nGPU-b, 1, 30"), None);
    assert_eq!(visible(&faulty, &[1], false), "1");
    assert_eq!(visible(&assess("", "", None, Some(4)), &[1, 3], true), "1,3");
    assert_eq!(Gpus::default().variables(&[], true), []);
}

#[test]
fn attributes_say_what_holds_for_every_gpu_unless_the_operator_has_said_otherwise() {
    let described = |cards, given: &str| {
        let mut attributes = given.parse().unwrap();
        assess(cards, cards, Some("GPU-a, 81559, 30\nGPU-z, 15360, 40"), None).describe(&mut attributes);
        attributes.to_string()
    };
    assert_eq!(described("a", ""), "gpu_mem:80GiB;gpu_model:NVIDIA-H100-80GB-HBM3");
    assert_eq!(described("az", ""), "gpu_mem:15GiB");
    assert_eq!(described("z", "gpu_model:t4"), "gpu_mem:15GiB;gpu_model:t4");
}
