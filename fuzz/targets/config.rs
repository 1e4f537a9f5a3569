//! slurm.conf and its companions, with a form feed between one file and the next. What loads has to make a machine.
#![no_main]

use muster_config::Config;
use muster_plan::place::Machine;

const COMPANIONS: [&str; 5] = ["gres.conf", "topology.conf", "cgroup.conf", "topology.yaml", "job_container.conf"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut files = text.split('\x0c');
    let conf = files.next().unwrap_or_default();
    if let Ok(config) = Config::from_text(conf, &COMPANIONS.into_iter().zip(files).collect::<Vec<_>>()) {
        config.settings();
        Machine::new(config.into());
    }
});
