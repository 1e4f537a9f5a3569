//! `scontrol show config`.

use muster_wire::query::{Answer, Cells};

use nix::unistd::User;

use crate::view::View;

/// Keys that tools look for and that slurm.conf cannot change here, by the value that describes Muster.
const FIXED: [(&str, &str); 8] = [
    ("accounting_storage/slurmdbd", "AccountingStorageType"),
    ("auth/slurm", "AuthType"),
    ("cred/slurm", "CredType"),
    ("jobacct_gather/linux", "JobAcctGatherType"),
    ("4294967294", "MaxJobId MaxStepCount MaxTasksPerNode"),
    ("no", "AllowSpecResourcesUsage"),
    ("0 sec", "CompleteWait InactiveLimit"),
    (
        "(null)",
        "AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInterconnectType AcctGatherProfileType \
         AuthAltParameters AuthAltTypes BurstBufferType CliFilterPlugins DebugFlags FederationParameters \
         GpuFreqDef JobCompLoc JobCompType JobSubmitPlugins MCSParameters MCSPlugin MpiParams \
         NodeFeaturesPlugins PlugStackConfig PreemptType ReconfigFlags ScronParameters SwitchParameters \
         SwitchType TopologyParam X11Parameters",
    ),
];

/// `24.11.5`.
pub fn slurm_release() -> &'static str {
    muster_wire::SLURM_VERSION.trim_start_matches("slurm ")
}

pub fn settings(view: View) -> Answer {
    let mut cells = Cells::default();
    cells.text("Configuration data as of ");
    cells.time(view.now);
    cells.end();
    let mut settings = view.config.settings();
    settings.push(("SLURM_VERSION", slurm_release().into()));
    for (value, names) in FIXED {
        let missing = names.split(' ').filter(|name| settings.iter().all(|(known, _)| known != name));
        settings.extend(missing.map(|name| (name, value.to_string())).collect::<Vec<_>>());
    }
    for (_, user) in settings.iter_mut().filter(|(name, _)| ["SlurmUser", "SlurmdUser"].contains(name)) {
        user.extend(User::from_name(user).ok().flatten().map(|found| format!("({})", found.uid)));
    }
    settings.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
    list(settings, &mut cells);
    ["", "Cgroup Support Configuration:"].into_iter().for_each(|line| cells.push(line));
    list(view.config.cgroup_settings(), &mut cells);
    Answer { cells, ..Answer::default() }
}

fn list(settings: Vec<(&str, String)>, cells: &mut Cells) {
    settings.iter().for_each(|(name, value)| cells.push(format_args!("{name:23} = {value}")));
}
