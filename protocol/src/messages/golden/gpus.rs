//! Samples of GPUs, their parts, and gangs' topologies, which came with version 2.

use super::*;

pub(super) fn gpu() -> Gpu {
    Gpu { number: 1, model: Some(of("m")), fault: Some(of("f")) }
}

pub(super) fn view() -> GpuView {
    let holder = GpuHolder { framework: TASK.framework, name: of("f"), user: of("u"), amount: of("0.25") };
    GpuView { gpu: gpu(), used: of("0.5"), holders: vec![holder] }
}

fn topology() -> Topology {
    Topology { same: Some(of("a")), one_per_agent: true }
}

pub(super) fn reasons() -> Vec<Waiting> {
    let standing = Box::new(Standing::new(of("p"), (cpus(1), cpus(2)), (cpus(3), cpus(4))));
    vec![
        Waiting::NoSuchTopology { topology: topology(), placed: 1, members: 2 },
        Waiting::TopologyIncomplete { topology: topology(), placed: 1, members: 2, standing },
        Waiting::GpuOfAnotherUser(of("n")),
    ]
}

impl Samples {
    pub(super) fn gpus(&mut self) {
        self.add("Resources", of::<Resources>("gpus:0.25"));
        self.add("Gang", Gang { demands: Vec::new(), timeout: None, topology: topology() });
    }
}
