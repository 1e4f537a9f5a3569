//! The keys of slurmdbd.conf, and the words of `AccountingStoreFlags`.

use muster_model::Seconds;

use super::{DROPPED, HISTORY, words};
use crate::report::{Outcome, Problem, error};
use crate::table::Style::Closed;
use crate::table::{Key, Table, flag, set};
use crate::value::switch;
use crate::{Config, Severity};

type K = Key<Config>;

const DAY: u32 = 86_400;
/// A month is taken at its longest, so that nothing goes earlier than it did under Slurm.
const UNITS: [(&str, u32); 3] = [("months", 31 * DAY), ("days", DAY), ("hours", 3600)];

pub(super) const STORE_FLAGS: Table<Config> = &[
    flag!("job_env", history.store_environments),
    flag!("job_script", history.store_scripts),
    K::given("job_comment job_extra"),
    K::no_effect("no_stdio", "the history has each job's whole record"),
];

/// The rows for archives follow those of the ages, which they undo.
pub(crate) const DATABASE: Table<Config> = &[
    set!("PurgeJobAfter|JobPurge", history.keep_jobs, age),
    set!("PurgeStepAfter|StepPurge", history.keep_steps, age),
    set!("PurgeEventAfter", history.keep_events, age),
    set!("PurgeUsageAfter", history.keep_usage, age),
    K::with("ArchiveJobs", |it, text| spare(switch(text)?, [&mut it.history.keep_jobs])),
    K::with("ArchiveSteps", |it, text| {
        spare(switch(text)?, [&mut it.history.keep_jobs, &mut it.history.keep_steps])
    }),
    K::with("ArchiveUsage", |it, text| spare(switch(text)?, [&mut it.history.keep_usage])),
    K::with("ArchiveScript", |it, text| {
        let history = &mut it.history;
        spare(!text.is_empty(), [&mut history.keep_jobs, &mut history.keep_steps, &mut history.keep_usage])
    }),
    K::words("PrivateData", Closed, words::PRIVATE_DATA),
    K::no_effect(
        "ArchiveDir ArchiveEvents ArchiveResvs ArchiveSuspend ArchiveTXN PurgeResvAfter \
         PurgeSuspendAfter PurgeTXNAfter PurgeJobEnvAfter PurgeJobScriptAfter ArchiveJobEnv ArchiveJobScript",
        "Muster purges jobs with all that belongs to them, steps and usage, and writes no archives",
    ),
    K::missing("DefaultQOS", "set it on the account root, with sacctmgr"),
    K::missing("AllowNoDefAcct DisableCoordDBD", "Muster has one set of rules for sacctmgr"),
    K::missing(
        "TrackSlurmctldDown",
        "jobs run on while the controller is away, so that time is not counted as down",
    ),
    K::no_effect("MaxQueryTimeRange", "a long query delays nothing else"),
    K::no_effect("TrackWCKey", "slurm.conf decides that"),
    K::no_effect(
        "AllResourcesAbsolute AuthAltParameters AuthAltTypes AuthInfo AuthType CommitDelay CommunicationParameters \
         DbdAddr DbdBackupHost DbdHost DbdPort DebugFlags DebugLevel DebugLevelSyslog DisableArchiveCommands \
         DisableRollups HashPlugin LogFile LogTimeFormat MaxPurgeLimit MessageTimeout Parameters PidFile PluginDir \
         SlurmUser StorageBackupHost StorageHost StorageLoc StorageParameters StoragePass StoragePassScript \
         StoragePort StorageType StorageUser TCPTimeout TLSParameters TLSType",
        HISTORY,
    ),
    K::no_effect("ArchiveAge PurgeEventMonths PurgeJobMonths PurgeStepMonths PurgeSuspendMonths", DROPPED),
];

/// `12`, `12months`, `30days` or `6hours`, with the unit cut as short as one likes. `None` is for ever.
fn age(text: &str) -> Outcome<Option<Seconds>> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| name.starts_with(&unit.trim().to_ascii_lowercase()));
    let age = count.parse::<u32>().ok().zip(unit).map(|(count, (_, seconds))| count.saturating_mul(*seconds));
    // Nobody means that everything is to go at once.
    age.map(|age| Some(Seconds(age)).filter(|_| age > 0))
        .ok_or_else(|| error(format!("{text:?} is not an age, such as 12months, 30days or 6hours")))
}

/// What the site wants archived must not be deleted without.
fn spare<const N: usize>(is_archived: bool, ages: [&mut Option<Seconds>; N]) -> Outcome {
    let spared = ages.into_iter().filter(|_| is_archived).filter_map(Option::take).count();
    if spared == 0 {
        return Ok(());
    }
    Err(Problem(
        Severity::Missing,
        "Muster writes no archives, so it does not purge what this is to save".into(),
    ))
}
