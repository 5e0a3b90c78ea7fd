use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::image::Layout;
use crate::harness::{PROGRAMS, Process, Scratch, until};

#[test]
fn each_task_gets_its_own_declared_gpus_also_after_a_restart() {
    let scratch = Scratch::new();
    let agent = || scratch.agent("a1", "--resources cpus:4;mem:4096;gpus:3");
    let _master = scratch.master("");
    let first = agent();
    let _holder =
        scratch.spawn(scratch.script("--gpus 1", "echo $CUDA_VISIBLE_DEVICES > $S/held; exec sleep 600"));
    until(|| scratch.read("held"), "0\n");
    drop(first);
    let _agent = agent();
    let seen = |flags| {
        scratch
            .ok(&format!("tender run {flags} --env CUDA_VISIBLE_DEVICES=0 -- printenv CUDA_VISIBLE_DEVICES"))
    };
    assert_eq!([seen("--gpus 2"), seen("--gpus 1"), seen("")], ["1,2\n", "1\n", "\n"]);
}

#[test]
fn parts_keep_their_devices_when_the_agent_and_the_master_restart() {
    let scratch = Scratch::new();
    let agent = || scratch.agent("a1", "--resources cpus:4;mem:4096;gpus:2");
    let master = scratch.master("");
    let first = agent();
    let hold = |name: &str, gpus: &str| {
        let script = format!("echo $TENDER_GPUS of $CUDA_VISIBLE_DEVICES > $S/{name}; exec sleep 600");
        scratch.spawn(scratch.script(&format!("--name {name} --gpus {gpus}"), &script))
    };
    let whole = hold("whole", "1");
    until(|| scratch.read("whole"), "1 of 0\n");
    let _part = hold("part", "0.75");
    until(|| scratch.read("part"), "0.75 of 1\n");
    scratch.ok("tender kill whole");
    drop((whole, first, master));
    let (_master, _agent) = (scratch.master(""), agent());

    let seen = |gpus| scratch.ok(&format!("tender run --gpus {gpus} -- printenv CUDA_VISIBLE_DEVICES"));
    assert_eq!(["0.25", "0.3", "1"].map(seen), ["1\n", "0\n", "0\n"]);
    let gpus = &scratch.listing("agents")[0]["gpus"];
    assert_eq!((&gpus[0]["used"], &gpus[1]["holders"][0]["framework"]), (&0.into(), &"part".into()));
    let table = scratch.ok("tender agents");
    assert!(table.lines().last().unwrap().contains("0.75  part (fw-2, "), "{table}");
    scratch.fails("tender run --gpus 1.5 -- true", "a part of one GPU or a whole number");
}

/// Starts an agent that, in a mount namespace of its own, sees the directories `driver` and `cdi` as the driver's and
/// CDI's, and has `bin` first on its `PATH`. It has device files with the minor numbers 3, 5 and 6. Their major number
/// is one that no driver has, so whoever is let past the device controller finds that there is no such device.
fn agent_with_fake_driver(scratch: &Scratch, isolation: &str) -> Process {
    std::os::unix::fs::symlink(PROGRAMS, scratch.path("tender-agent")).ok();
    let mut pretend = scratch.command_from("unshare".as_ref(), "unshare -m sh -ec");
    pretend.arg(format!(
        r"mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; for n in 3 5 6; do mknod /dev/nvidia$n c 60 $n; done
        mkdir -p driver cdi bin /var/run; mount --bind driver /proc/driver
        mount -t tmpfs none /var/run; mkdir /var/run/cdi; mount --bind cdi /var/run/cdi; export PATH=$PWD/bin:$PATH
        exec ./tender-agent --dir a1 --name a1 --access master/agent-access.toml --isolation {isolation} --resources 'cpus:4;mem:4096'",
    ));
    let agent = scratch.spawn(pretend);
    agent.await_log("joined the cluster");
    agent
}

/// Writes a file whole, since the agent may read it at any moment.
fn put(scratch: &Scratch, path: &str, text: &str) {
    let (draft, path) = (scratch.path("draft"), scratch.path(path));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&draft, text).unwrap();
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(draft, path).unwrap();
}

/// Has the driver list a GPU as it really does.
fn list_gpu(scratch: &Scratch, bus: &str, uuid: &str, minor: u32) {
    let text = format!(
        "Model: \t\t NVIDIA A10\nIRQ:   \t\t 42\nGPU UUID: \t GPU-{uuid}\nVideo BIOS: \t ??.??.??.??.??\n\
         Bus Location: \t 0000:{bus}:00.0\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
    );
    put(scratch, &format!("driver/nvidia/gpus/0000:{bus}:00.0/information"), &text);
}

/// The numbers that a task is given, and the devices that it can open.
fn seen(scratch: &Scratch, flags: &str) -> String {
    let script = "echo $CUDA_VISIBLE_DEVICES; for gpu in 3 5; do cat /dev/nvidia$gpu 2>&1 | grep -q 'No such device' && echo opens $gpu; done; true";
    scratch.spawn(scratch.script(flags, script)).succeeds()
}

#[test]
#[ignore = "needs root, runc and a static busybox"]
fn a_task_can_open_only_its_own_gpus_and_is_given_the_numbers_that_hold_there() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    for (bus, uuid, minor) in [("0a", "a", 3), ("0b", "b", 4), ("0c", "c", 5)] {
        list_gpu(&scratch, bus, uuid, minor);
    }
    let agent = agent_with_fake_driver(&scratch, "cgroups");
    assert_eq!([seen(&scratch, ""), seen(&scratch, "--gpus 2")], ["\n", "0,1\nopens 3\nopens 5\n"]);
    let _holder = scratch.sleepers("holder", "--gpus 0.6");
    until(|| scratch.alive("holder"), 1);
    assert_eq!([seen(&scratch, "--gpus 1"), seen(&scratch, "--gpus 0.4")], ["0\nopens 5\n", "0\nopens 3\n"]);
    Layout::busybox(&scratch, "plain");
    assert_eq!(seen(&scratch, "--gpus 1 --image oci:plain"), "0\nopens 5\n");

    drop(agent);
    let _agent = agent_with_fake_driver(&scratch, "none");
    assert_eq!(seen(&scratch, "--gpus 1"), "1\nopens 3\nopens 5\n");
}

#[test]
#[ignore = "needs root"]
fn gpus_are_offered_from_when_they_appear_until_they_break() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    put(&scratch, "bin/nvidia-smi", &format!("#!/bin/sh\ncat {}\n", scratch.path("smi").display()));
    put(&scratch, "smi", "GPU-a, 23028, 30\nGPU-c, 23028, 30\n");
    let agent = agent_with_fake_driver(&scratch, "cgroups");
    let offered = || scratch.listing("agents")[0]["total"]["gpus"].as_u64();

    list_gpu(&scratch, "0c", "c", 5);
    let holder = scratch
        .sleepers("holder", "--gpus 0.5 --constraint gpu_model=NVIDIA-A10 --constraint gpu_mem>=20GiB");
    until(|| scratch.alive("holder"), 1);
    list_gpu(&scratch, "0b", "????????-????-????-????-????????????", 6);
    agent.await_log("GPU 1 is not offered");
    // It comes first on the bus, and must not be taken for the one that is in use, after a restart either.
    list_gpu(&scratch, "0a", "a", 3);
    until(offered, Some(2));
    drop(agent);
    let _agent = agent_with_fake_driver(&scratch, "cgroups");
    assert_eq!(seen(&scratch, "--gpus 1"), "0\nopens 3\n");

    scratch.ok("tender reserve a1 gpus:2 --pool other");
    put(&scratch, "smi", "GPU-a, 23028, 30\nGPU-c, 23028, [GPU requires reset]\n");
    list_gpu(&scratch, "0b", "b", 6);
    until(offered, Some(1));
    assert_eq!(seen(&scratch, "--gpus 0.5 --pool other"), "0\nopens 3\n");
    assert!(scratch.ok("tender agents").contains("not offered: nvidia-smi says: GPU requires reset"));
    assert_eq!(scratch.alive("holder"), 1);
    drop(holder);
}

#[test]
#[ignore = "needs root, runc and a static busybox"]
fn a_container_gets_the_driver_through_cdi_or_else_through_the_toolkits_hook() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    list_gpu(&scratch, "0a", "a", 5);
    list_gpu(&scratch, "0b", "b", 3);
    let here = scratch.path("").display().to_string();
    // As the real one does, it finds the container's variables and its root through the bundle.
    let hook = r#"#!/bin/sh
        cd $(sed 's/.*"bundle":"\([^"]*\)".*/\1/')
        grep -o 'NVIDIA_VISIBLE_DEVICES=[^"]*' config.json > rootfs/hooked; echo $1 $SECRET >> rootfs/hooked"#;
    put(&scratch, "bin/nvidia-container-runtime-hook", hook);
    let _agent = agent_with_fake_driver(&scratch, "cgroups");
    Layout::busybox(&scratch, "plain");
    let found = |gpus: &str| {
        let script = "cat /hooked /usr/lib/libcuda.so.1 2> /dev/null; echo $OWN; ls /dev | grep nvidia; true";
        scratch
            .spawn(scratch.script(&format!("--image oci:plain --env SECRET=leaks --gpus {gpus}"), script))
            .succeeds()
    };
    assert_eq!(found("0"), "\n");
    assert_eq!(found("0.5"), "NVIDIA_VISIBLE_DEVICES=GPU-a\nprestart\n\nnvidia5\n");

    put(&scratch, "libcuda", "the driver\n");
    put(&scratch, "cdi/a-broken.json", "{");
    let spec = format!(
        r#"---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
    - name: all
      containerEdits:
        deviceNodes: [{{path: /dev/nvidia5}}, {{path: /dev/nvidia3}}]
    - name: "0"
      containerEdits:
        env: [OWN=first]
        deviceNodes: [{{path: /dev/nvidia5, major: 195, minor: 5, fileMode: 438, permissions: rwm}}]
    - name: "1"
      containerEdits:
        env: [OWN=second]
        deviceNodes: [{{path: /dev/nvidia3}}]
containerEdits:
    env: [NVIDIA_VISIBLE_DEVICES=void]
    deviceNodes: [{{path: /dev/nvidia-modeset}}]
    hooks:
        - hookName: createContainer
          path: {here}/bin/nvidia-container-runtime-hook
          args: [nvidia-cdi-hook, update-ldcache]
    mounts:
        - hostPath: {here}/libcuda
          containerPath: /usr/lib/libcuda.so.1
          options: [ro, nosuid, nodev, rbind, rprivate]
"#
    );
    put(&scratch, "cdi/nvidia.yaml", &spec);
    assert_eq!(found("1"), "NVIDIA_VISIBLE_DEVICES=void\nupdate-ldcache\nthe driver\nfirst\nnvidia5\n");
    assert_eq!(found("0"), "\n");
}
