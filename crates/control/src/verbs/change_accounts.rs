//! `sacctmgr add`, `modify`, `delete` and `load`.

use std::collections::BTreeSet;

use muster_accounts::{Change, Rights, manage};
use muster_model::{Identity, RequestId};
use muster_wire::accounts::AccountsChange;
use muster_wire::request::{Refusal, Reply};

use crate::core::Core;
use crate::event::Event;

impl Core {
    pub(crate) fn change_accounts(
        &mut self,
        request: RequestId,
        caller: &Identity,
        change: &AccountsChange,
    ) -> Result<Reply, Refusal> {
        // Usage that is set now must not be faded for the time before.
        self.settle_if_due();
        self.once(request, |core| core.edit_accounts(caller, change))
    }

    fn edit_accounts(&mut self, caller: &Identity, change: &AccountsChange) -> Result<Reply, Refusal> {
        let (setup, records) = (self.state.setup(), self.records());
        let rights = Rights::new(caller, &setup.admins, setup.config.private_data, &records.book);
        let edit = manage::edit(self.state.turnstile().policy(), &records.usage, &rights, change, self.now)?;
        self.check_uncharged(&edit.changes)?;
        if change.commit && edit.receipt.is_change {
            self.emit(Event::Book(edit.changes));
            edit.usage.into_iter().for_each(|change| self.emit(Event::Usage(change)));
            self.rerank_if_due();
            self.forecast = Default::default();
        }
        Ok(Reply::Accounts(edit.receipt))
    }

    /// A job would shed its limits with its association or its QOS.
    fn check_uncharged(&self, changes: &[Change]) -> Result<(), Refusal> {
        let (mut associations, mut qos) = (BTreeSet::new(), BTreeSet::new());
        for change in changes {
            match change {
                Change::Association(key, None) => drop(associations.insert(key)),
                Change::Qos(name, None) => drop(qos.insert(name)),
                _ => {}
            }
        }
        let policy = self.state.turnstile().policy();
        let jobs = self.records().jobs.values().filter(|job| !job.is_finished());
        let user = jobs.take_while(|_| associations.len() + qos.len() > 0).find(|job| {
            let charged =
                |partition| policy.association(&job.owner.user, job.spec.labels.account.as_ref(), partition);
            job.spec.labels.qos.as_ref().is_some_and(|name| qos.contains(name))
                || job.spec.partitions.iter().any(|partition| associations.contains(&charged(partition)))
        });
        let headline = "Job(s) active, cancel job(s) before remove";
        user.map_or(Ok(()), |job| Err(Refusal::because(headline, format!("job {} is charged to it", job.id))))
    }
}
