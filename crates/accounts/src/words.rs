//! Slurm's names for limits, and its reason words for the jobs that they keep waiting.

use std::fmt;

use muster_model::{Seconds, Tres};

use crate::Measure::{Accruing, Held, HeldPerNode, Least, Minutes, MinutesLeft, Running, Submitted, Wall};
use crate::Reach::{Account, Group, Job, User};
use crate::{Cap, Limit, Setter};

pub struct LimitName {
    pub limit: Limit,
    /// The first is the head of its column and the last is what `sacctmgr dump` writes.
    pub names: &'static [&'static str],
    pub width: i32,
    pub about: &'static str,
}

const fn named(limit: Limit, names: &'static [&'static str], width: i32, about: &'static str) -> LimitName {
    LimitName { limit, names, width, about }
}

#[rustfmt::skip]
pub const LIMIT_NAMES: &[LimitName] = &[
    named(Limit(Group, Running), &["GrpJobs"], 7, "running jobs in all"),
    named(Limit(Group, Accruing), &["GrpJobsAccrue"], 13, "waiting jobs that gain priority with age, in all"),
    named(Limit(Group, Submitted), &["GrpSubmit", "GrpSubmitJobs"], 9, "waiting and running jobs in all"),
    named(Limit(Group, Held), &["GrpTRES"], 13, "resources that running jobs hold in all"),
    named(Limit(Group, Minutes), &["GrpTRESMins"], 13, "resource minutes that jobs may spend in all"),
    named(Limit(Group, MinutesLeft), &["GrpTRESRunMins"], 13, "resource minutes that running jobs have left"),
    named(Limit(Group, Wall), &["GrpWall"], 11, "time that jobs may run in all"),
    named(Limit(User, Running), &["MaxJobsPU", "MaxJobsPerUser", "MaxJobs"], 9, "running jobs of each user"),
    named(Limit(User, Accruing), &["MaxJobsAccruePU", "MaxJobsAccruePerUser", "MaxJobsAccrue"], 15,
        "waiting jobs of each user that gain priority with age"),
    named(Limit(User, Submitted),
        &["MaxSubmitPU", "MaxSubmit", "MaxSubmitJobsPU", "MaxSubmitJobsPerUser", "MaxSubmitJobs"], 11,
        "waiting and running jobs of each user"),
    named(Limit(User, Held), &["MaxTRESPU", "MaxTRESPerUser"], 13, "resources that each user holds"),
    named(Limit(User, MinutesLeft), &["MaxTRESRunMinsPU", "MaxTRESRunMinsPerUser"], 16,
        "resource minutes that each user's running jobs have left"),
    named(Limit(Account, Running), &["MaxJobsPA", "MaxJobsPerAccount"], 9, "running jobs of each account"),
    named(Limit(Account, Accruing), &["MaxJobsAccruePA", "MaxJobsAccruePerAccount"], 15,
        "waiting jobs of each account that gain priority with age"),
    named(Limit(Account, Submitted), &["MaxSubmitPA", "MaxSubmitJobsPA", "MaxSubmitJobsPerAccount"], 11,
        "waiting and running jobs of each account"),
    named(Limit(Account, Held), &["MaxTRESPA", "MaxTRESPerAccount"], 13, "resources that each account holds"),
    named(Limit(Account, MinutesLeft), &["MaxTRESRunMinsPA", "MaxTRESRunMinsPerAccount"], 16,
        "resource minutes that each account's running jobs have left"),
    named(Limit(Job, Held), &["MaxTRES", "MaxTRESPJ", "MaxTRESPerJob"], 13, "resources of one job"),
    named(Limit(Job, HeldPerNode), &["MaxTRESPerNode", "MaxTRESPN", "MaxTRESPerNode"], 14,
        "resources of one job on one node"),
    named(Limit(Job, Minutes), &["MaxTRESMins", "MaxTRESMinsPJ", "MaxTRESMinsPerJob"], 13,
        "resources of one job times its time limit"),
    named(Limit(Job, Wall), &["MaxWall", "MaxWallDurationPerJob"], 11, "time limit of one job"),
    named(Limit(Job, Least), &["MinTRES", "MinTRESPerJob"], 13, "the least that a job has to ask for"),
];

/// The names from before TRES, each for one resource of a limit.
#[rustfmt::skip]
pub const OLD_LIMIT_NAMES: &[(LimitName, Tres)] = &[
    (named(Limit(Group, Held), &["GrpCPUs"], 8, "GrpTRES=cpu"), Tres::Cpu),
    (named(Limit(Group, Held), &["GrpMem", "GrpMemory"], 7, "GrpTRES=mem"), Tres::Memory),
    (named(Limit(Group, Held), &["GrpNodes"], 8, "GrpTRES=node"), Tres::Node),
    (named(Limit(Group, Minutes), &["GrpCPUMins"], 11, "GrpTRESMins=cpu"), Tres::Cpu),
    (named(Limit(Group, MinutesLeft), &["GrpCPURunMins"], 13, "GrpTRESRunMins=cpu"), Tres::Cpu),
    (named(Limit(Job, Held), &["MaxCPUs", "MaxCPUsPerJob"], 8, "MaxTRES=cpu"), Tres::Cpu),
    (named(Limit(Job, Held), &["MaxNodes", "MaxNodesPerJob"], 8, "MaxTRES=node"), Tres::Node),
    (named(Limit(Job, Minutes), &["MaxCPUMins", "MaxCPUMinsPerJob"], 11, "MaxTRESMins=cpu"), Tres::Cpu),
    (named(Limit(User, Held), &["MaxCPUsPU", "MaxCPUsPerUser"], 9, "MaxTRESPU=cpu"), Tres::Cpu),
    (named(Limit(User, Held), &["MaxNodesPU", "MaxNodesPerUser"], 10, "MaxTRESPU=node"), Tres::Node),
    (named(Limit(Job, Least), &["MinCPUs", "MinCPUsPerJob"], 8, "MinTRES=cpu"), Tres::Cpu),
];

impl Limit {
    /// An association's limits for each user have no `PU` in their names.
    pub fn name(self, of_qos: bool) -> &'static str {
        let head = LIMIT_NAMES.iter().find(|row| row.limit == self).map_or("", |row| row.names[0]);
        if of_qos { head } else { head.trim_end_matches("PU") }
    }
}

/// `[D-]HH:MM:SS`.
pub fn wall_time(minutes: u64) -> String {
    Seconds::from_minutes(minutes.try_into().unwrap_or(u32::MAX)).to_string()
}

impl Cap {
    pub fn reason(&self) -> String {
        let of_qos = matches!(self.setter, Setter::Qos(_));
        let owner = if of_qos { "QOS" } else { "Assoc" };
        let Some(tres) = &self.tres else {
            return match self.limit {
                Limit(Group, Wall) => format!("{owner}GrpWallLimit"),
                Limit(Group, Submitted) => format!("{owner}GrpSubmitJobsLimit"),
                Limit(Group, _) => format!("{owner}GrpJobsLimit"),
                Limit(Account, Submitted) => "MaxSubmitJobsPerAccount".into(),
                Limit(Account, _) => "MaxJobsPerAccount".into(),
                Limit(User, Submitted) if of_qos => "QOSMaxSubmitJobPerUserLimit".into(),
                Limit(User, Submitted) => "AssocMaxSubmitJobLimit".into(),
                Limit(User, _) if of_qos => "QOSMaxJobsPerUserLimit".into(),
                Limit(User, _) => "AssocMaxJobsLimit".into(),
                Limit(Job, _) => format!("{owner}MaxWallDurationPerJobLimit"),
            };
        };
        let (noun, suffix) = (resource_word(self.limit, tres, of_qos), suffix(self.limit, tres));
        match self.limit {
            Limit(Group, Minutes) => format!("{owner}Grp{noun}Minutes{suffix}"),
            Limit(Group, MinutesLeft) => format!("{owner}Grp{noun}RunMinutes{suffix}"),
            Limit(Group, _) => format!("{owner}Grp{noun}{suffix}"),
            Limit(Account, MinutesLeft) => format!("Max{noun}RunMinsPerAccount"),
            Limit(Account, _) => format!("Max{noun}PerAccount"),
            Limit(User, MinutesLeft) => format!("Max{noun}RunMinsPerUser"),
            Limit(User, _) => format!("QOSMax{noun}PerUser{suffix}"),
            Limit(Job, Least) => format!("QOSMin{noun}{suffix}"),
            Limit(Job, Minutes) => format!("{owner}Max{noun}MinutesPerJob{suffix}"),
            Limit(Job, HeldPerNode) => format!("{owner}Max{noun}PerNode"),
            Limit(Job, _) => format!("{owner}Max{noun}PerJob{suffix}"),
        }
    }
}

fn resource_word(limit: Limit, tres: &Tres, of_qos: bool) -> &'static str {
    match tres {
        Tres::Cpu if matches!(limit, Limit(Group, Minutes | MinutesLeft)) => "CPU",
        Tres::Cpu => "Cpu",
        Tres::Memory if of_qos && limit != Limit(Group, Held) => "Memory",
        Tres::Memory => "Mem",
        Tres::Node => "Node",
        Tres::Billing => "Billing",
        Tres::Gres(_) => "GRES",
        Tres::License(_) => "License",
    }
}

/// Only the words from before TRES have one.
fn suffix(limit: Limit, tres: &Tres) -> &'static str {
    match (tres, limit) {
        (Tres::Cpu, Limit(_, Least)) => "NotSatisfied",
        (Tres::Cpu, _) | (Tres::Node, Limit(_, Held)) | (Tres::Memory, Limit(Group, Held)) => "Limit",
        _ => "",
    }
}

impl fmt::Display for Cap {
    /// As it is set: `GrpTRES=cpu=8`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.limit.name(matches!(self.setter, Setter::Qos(_))))?;
        match &self.tres {
            Some(tres) if self.limit.counts_time() => write!(f, "{tres}={}", self.most),
            Some(tres) => write!(f, "{tres}={}", tres.spell(self.most)),
            None if self.limit.counts_time() => f.write_str(&wall_time(self.most)),
            None => self.most.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AssociationKey;

    /// Each word is in Slurm's list of reason codes.
    #[test]
    fn reason_words_keep_slurms_irregular_spellings() {
        let cases = [
            (false, Limit(Group, Held), "cpu", "AssocGrpCpuLimit"),
            (false, Limit(Group, Held), "mem", "AssocGrpMemLimit"),
            (false, Limit(Group, Held), "gres/gpu", "AssocGrpGRES"),
            (false, Limit(Group, Minutes), "cpu", "AssocGrpCPUMinutesLimit"),
            (false, Limit(Group, MinutesLeft), "mem", "AssocGrpMemRunMinutes"),
            (false, Limit(Job, Held), "node", "AssocMaxNodePerJobLimit"),
            (false, Limit(Job, Held), "mem", "AssocMaxMemPerJob"),
            (false, Limit(Job, HeldPerNode), "cpu", "AssocMaxCpuPerNode"),
            (true, Limit(Group, Held), "mem", "QOSGrpMemLimit"),
            (true, Limit(Group, Minutes), "mem", "QOSGrpMemoryMinutes"),
            (true, Limit(Group, Minutes), "node", "QOSGrpNodeMinutes"),
            (true, Limit(User, Held), "node", "QOSMaxNodePerUserLimit"),
            (true, Limit(User, Held), "mem", "QOSMaxMemoryPerUser"),
            (true, Limit(Account, Held), "cpu", "MaxCpuPerAccount"),
            (true, Limit(Job, Minutes), "cpu", "QOSMaxCpuMinutesPerJobLimit"),
            (true, Limit(Job, Least), "cpu", "QOSMinCpuNotSatisfied"),
            (true, Limit(Job, Least), "node", "QOSMinNode"),
        ];
        for (of_qos, limit, tres, word) in cases {
            let association = Setter::Association(AssociationKey::of_account(&"a".into()));
            let setter = if of_qos { Setter::Qos("q".into()) } else { association };
            let cap = Cap { setter, limit, tres: tres.parse().ok(), most: 1, binds: true, gauge: None };
            assert_eq!(cap.reason(), word);
        }
    }
}
