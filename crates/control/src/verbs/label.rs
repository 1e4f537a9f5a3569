//! What a job is charged to, and who may say where it ranks.

use std::sync::Arc;

use muster_accounts::{INVALID_ACCOUNT, INVALID_QOS, Lapse, QosFlag, Terms};
use muster_model::{Identity, Job, JobSpec, Text};
use muster_plan::schedule::Choice;
use muster_wire::request::{Refusal, headline};

use crate::core::Core;

impl Core {
    /// Fills in the account, the QOS and the wckey. Returns what the owner should be told.
    pub(crate) fn label(
        &mut self,
        caller: &Identity,
        owner: &Identity,
        spec: &mut JobSpec,
    ) -> Result<Option<Text>, Refusal> {
        let (policy, is_operator) = (self.state.turnstile().policy().clone(), self.is_operator(caller));
        let partition = spec.partitions.first().or(policy.config.default_partition().map(|it| &it.name));
        let partition = partition.cloned().unwrap_or_default();
        let warning = self.state.tracker().label(owner, is_operator, &partition, spec.labels.make_mut())?;
        let has = |flag| policy.book.qos_of(spec).is_some_and(|qos| qos.has(flag));
        let waived = [QosFlag::PartitionMinNodes, QosFlag::PartitionMaxNodes].map(has);
        if [spec.resources.under_min_nodes, spec.resources.over_max_nodes] != waived {
            let resources = spec.resources.make_mut();
            [resources.under_min_nodes, resources.over_max_nodes] = waived;
        }
        Ok(warning)
    }

    pub(crate) fn check_rank(&self, caller: &Identity, spec: &JobSpec) -> Result<(), Refusal> {
        if (spec.nice < 0 || spec.priority.is_some() || spec.site_factor.is_some())
            && !self.is_operator(caller)
        {
            let rule =
                "only root, SlurmUser, administrators and operators may set a priority or a negative nice";
            return Err(Refusal::because(headline::ACCESS_DENIED, rule));
        }
        Ok(())
    }

    /// A job's place in one partition, if that and the job's limits could ever let it run there. `earlier` is the
    /// job as it is, if this is a change to it.
    pub(crate) fn choice(
        &mut self,
        owner: &Identity,
        spec: &JobSpec,
        partition: &Text,
        earlier: Option<&Job>,
    ) -> Result<Choice, Refusal> {
        let terms = self.state.tracker().terms(owner, &spec.labels, partition);
        let lacks = |headline, what| {
            Refusal::because(headline, format!("user {} has no {what} for partition {partition}", owner.user))
        };
        match terms.lapse {
            Some(Lapse::Account) => return Err(lacks(INVALID_ACCOUNT, "association with this account")),
            Some(Lapse::Qos) => return Err(lacks(INVALID_QOS, "such QOS")),
            None => {}
        }
        let choice = self.state.admit(&terms, spec, partition)?;
        let each = |job: &Job| job.spec.partitions.iter().map(|it| self.state.terms(job, it)).collect();
        let had: Vec<Arc<Terms>> = earlier.map(each).unwrap_or_default();
        let jobs =
            earlier.map_or_else(|| spec.array.as_ref().map_or(1, |array| array.tasks.len()), Job::copies);
        let breach =
            self.state.turnstile().tracker.check_submission(&terms, jobs, &had, &self.records().usage);
        breach.map_or(Ok(choice), |standing| Err(standing.refusal()))
    }
}
