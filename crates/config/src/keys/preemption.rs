//! The values of the keys for preemption.

use muster_model::{Seconds, TimeLimit};

use super::*;
use crate::report::{Outcome, Problem, error};
use crate::table::{Key, Table, choice, flag, set};
use crate::value::{Value, items, one_of, time_limit};
use crate::{PreemptBy, PreemptMode, Severity};

type K = Key<Config>;

pub(super) const TIME_SLICES: &str = "Muster does not time-slice jobs";
pub(super) const FEWEST: &str = "Muster always spares every job that it can";

pub(super) const TYPE: Table<Config> = &[
    set!("preempt/none", preemption.by, |_| Ok(None)),
    choice!("preempt/partition_prio", preemption.by, Some(PreemptBy::Partition)),
    choice!("preempt/qos", preemption.by, Some(PreemptBy::Qos)),
];

pub(super) const PARAMETERS: Table<Config> = &[
    set!("min_exempt_priority", preemption.exempt_priority).shown(|it| it.preemption.exempt_priority?.show()),
    flag!("reclaim_licenses", preemption.reclaim_licenses),
    flag!("send_user_signal", preemption.send_user_signal),
    flag!("youngest_first", preemption.youngest_first),
    K::no_effect("reorder_count strict_order", FEWEST),
    K::missing("suspend_grace_time", "Muster does not apply this rule"),
];

pub(super) fn set_mode(config: &mut Config, text: &str) -> Outcome {
    let has = |word: &str| items(text).any(|item| item.eq_ignore_ascii_case(word));
    (config.preemption.mode, config.preemption.gang) = (mode(text)?.unwrap_or_default(), has("GANG"));
    let within = || Problem(Severity::Missing, "WITHIN: jobs of one QOS never preempt each other".into());
    if has("WITHIN") || has("PRIORITY") { Err(within()) } else { Ok(()) }
}

/// `None` if it names no mode, and so leaves it to the cluster.
pub(super) fn mode(text: &str) -> Outcome<Option<PreemptMode>> {
    use PreemptMode::*;
    let modes =
        [("OFF", Off), ("CANCEL", Cancel), ("REQUEUE", Requeue), ("SUSPEND", Suspend), ("ON", Suspend)];
    let is_mode = |item: &&str| {
        !["GANG", "WITHIN", "PRIORITY", "CLUSTER"].iter().any(|it| item.eq_ignore_ascii_case(it))
    };
    match items(text).filter(is_mode).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [word] => one_of(word, &modes).map(Some),
        _ => Err(error(format!("{text:?} names more than one mode"))),
    }
}

/// As in Slurm, -1 is no exemption.
pub(super) fn exempt_time(text: &str) -> Outcome<Seconds> {
    if crate::value::is_unlimited(text) { Ok(Seconds(0)) } else { Ok(text.parse()?) }
}

pub(super) fn show_overrun(config: &Config) -> Option<String> {
    Some(match config.reservations.overrun {
        TimeLimit::Finite(span) => format!("{} min", span.0 / 60),
        TimeLimit::Unlimited => "UNLIMITED".into(),
    })
}

pub(super) fn set_overrun(config: &mut Config, text: &str) -> Outcome {
    time_limit(text).map(|overrun| config.reservations.overrun = overrun)
}
