use super::image::Layout;
use crate::harness::{PROGRAMS, Scratch, until};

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

/// In a mount namespace of its own, the agent sees two GPUs. Their major number is one that no driver has, so
/// whoever is let past the device controller finds that there is no such device.
#[test]
#[ignore = "needs root, runc and a static busybox"]
fn detected_gpus_go_by_their_uuids_and_a_task_can_open_only_its_own() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    std::os::unix::fs::symlink(PROGRAMS, scratch.path("tender-agent")).unwrap();
    let mut pretend = scratch.command_from("unshare".as_ref(), "unshare -m sh -ec");
    pretend.arg(
        r"mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3; mknod /dev/nvidia3 c 60 3; mknod /dev/nvidia5 c 60 5
        mkdir -p driver/nvidia/gpus; cd driver/nvidia/gpus
        for gpu in a:3 b:4 c:5; do
            mkdir 0000:${gpu%:*}; printf 'Model: \t\t X\nGPU UUID: \t GPU-%s\nDevice Minor: \t %s\n' ${gpu%:*} ${gpu#*:} > 0000:${gpu%:*}/information
        done
        cd ../../..; mount --bind driver /proc/driver
        exec ./tender-agent --dir a1 --access master/agent-access.toml --isolation cgroups --resources 'cpus:4;mem:4096'",
    );
    let agent = scratch.spawn(pretend);
    agent.await_log("gpus:2");

    let script = "echo $CUDA_VISIBLE_DEVICES; for gpu in 3 5; do cat /dev/nvidia$gpu 2>&1 | grep -q 'No such device' && echo opens $gpu; done; true";
    let seen = |flags: &str| scratch.spawn(scratch.script(flags, script)).succeeds();
    assert_eq!([seen(""), seen("--gpus 2")], ["\n", "GPU-a,GPU-c\nopens 3\nopens 5\n"]);
    let _holder = scratch.sleepers("holder", "--gpus 1");
    until(|| scratch.alive("holder"), 1);
    assert_eq!(seen("--gpus 1"), "GPU-c\nopens 5\n");
    Layout::busybox(&scratch, "plain");
    assert_eq!(seen("--gpus 1 --image oci:plain"), "GPU-c\nopens 5\n");
}
