//! Who may do what, and use which partition.

use muster_accounts::{AdminLevel, Book, INVALID_ACCOUNT, INVALID_QOS};
use muster_config::PartitionConfig;
use muster_model::{Identity, Job, JobSpec, Text, Uid};
use muster_wire::request::{Refusal, headline};

use crate::core::Core;
use crate::io::Setup;

impl Core {
    pub(crate) fn is_admin(&self, caller: &Identity) -> bool {
        self.level_of(caller) == AdminLevel::Administrator
    }

    pub(crate) fn is_operator(&self, caller: &Identity) -> bool {
        self.level_of(caller) >= AdminLevel::Operator
    }

    /// Whether the caller is an operator, or a coordinator of the job's account.
    pub(crate) fn oversees(&self, caller: &Identity, job: &Job) -> bool {
        let coordinates = |account| self.records().book.coordinates(&caller.user, account);
        self.is_operator(caller) || job.spec.labels.account.as_ref().is_some_and(coordinates)
    }

    pub(crate) fn require_admin(&self, caller: &Identity) -> Result<(), Refusal> {
        require(self.is_admin(caller), "only root, SlurmUser and administrators may do this")
    }

    pub(crate) fn require_operator(&self, caller: &Identity) -> Result<(), Refusal> {
        require(self.is_operator(caller), "only root, SlurmUser, administrators and operators may do this")
    }

    /// For what acts as the job or reads its script, which its coordinators and operators may not.
    pub(crate) fn require_owner(&self, caller: &Identity, job: &Job) -> Result<(), Refusal> {
        let is_allowed = caller.uid == job.owner.uid || self.state.setup().admins.contains(&caller.uid);
        if is_allowed { Ok(()) } else { Err(Refusal::new(headline::ACCESS_DENIED)) }
    }

    /// Whether the caller may cancel, hold and change the job.
    pub(crate) fn may_manage(&self, caller: &Identity, job: &Job) -> bool {
        caller.uid == job.owner.uid || self.oversees(caller, job)
    }

    fn level_of(&self, caller: &Identity) -> AdminLevel {
        self.records().book.level_of(caller, &self.state.setup().admins)
    }
}

fn require(is_allowed: bool, rule: &str) -> Result<(), Refusal> {
    if is_allowed { Ok(()) } else { Err(Refusal::because(headline::ACCESS_DENIED, rule)) }
}

pub fn check_access(
    setup: &Setup,
    book: &Book,
    owner: &Identity,
    spec: &JobSpec,
    partition: &PartitionConfig,
) -> Result<(), Refusal> {
    let refuse = |headline, rule: &str| {
        Err(Refusal::because(headline, format!("partition {} {rule}", partition.name)))
    };
    let is_admin = setup.admins.contains(&owner.uid);
    if !partition.state.takes_jobs() {
        return refuse("Required partition not available (inactive or drain)", "takes no new jobs");
    }
    if partition.root_only && !is_admin {
        return refuse(headline::ACCESS_DENIED, "has RootOnly=YES");
    }
    if owner.uid == Uid::ROOT && partition.disable_root_jobs.unwrap_or(setup.config.disable_root_jobs) {
        return refuse(headline::ACCESS_DENIED, "has DisableRootJobs=YES");
    }
    if !is_admin && !setup.is_in_allowed_groups(owner, partition) {
        return refuse(
            "User's group not permitted to use this partition",
            "has AllowGroups, and none is yours",
        );
    }
    let host = spec.origin.host.split('.').next().unwrap_or_default();
    let is_here = |allowed: &Text| *allowed == spec.origin.host || **allowed == *host;
    if partition.alloc_nodes.as_ref().is_some_and(|hosts| !hosts.iter().any(is_here)) {
        return refuse(headline::ACCESS_DENIED, &format!("has AllocNodes, and {host:?} is not among them"));
    }
    let is_above = |name: &Text| {
        let is_in = |account: &Text| {
            name.eq_ignore_ascii_case(account) || book.is_within(account, &name.to_lowercase())
        };
        spec.labels.account.as_ref().is_some_and(is_in)
    };
    if !is_listed(is_above, partition.allow_accounts.as_deref(), &partition.deny_accounts) {
        return refuse(INVALID_ACCOUNT, "does not take this account: see its AllowAccounts and DenyAccounts");
    }
    let is_own = |name: &Text| spec.labels.qos.as_ref().is_some_and(|qos| name.eq_ignore_ascii_case(qos));
    if !is_listed(is_own, partition.allow_qos.as_deref(), &partition.deny_qos) {
        return refuse(INVALID_QOS, "does not take this QOS: see its AllowQos and DenyQos");
    }
    Ok(())
}

/// Where there is a list of the allowed, the list of the denied is not looked at.
fn is_listed(is_meant: impl Fn(&Text) -> bool, allowed: Option<&[Text]>, denied: &[Text]) -> bool {
    let is_in = |names: &[Text]| names.iter().any(&is_meant);
    allowed.map_or_else(|| !is_in(denied), is_in)
}
