//! Fills in a job's account, QOS and wckey, and refuses those that its owner may not use.

use muster_model::{Labels, Text};
use muster_wire::request::Refusal;

use crate::{AssociationKey, NORMAL, Policy, QosFlag, ROOT};

pub const INVALID_ACCOUNT: &str = "Invalid account or account/partition combination specified";
pub const INVALID_QOS: &str = "Invalid qos specification";
const INVALID_WCKEY: &str = "Invalid wckey specification";

/// Slurm marks a wckey that the job did not ask for.
const DEFAULT_MARK: char = '*';

impl Policy {
    /// An operator may use any QOS. Returns what the owner should be told.
    pub fn resolve(
        &self,
        user: &Text,
        is_operator: bool,
        partition: &Text,
        labels: &mut Labels,
    ) -> Result<Option<Text>, Refusal> {
        let warning = self.resolve_account(user, &mut labels.account)?;
        let association = self.association(user, labels.account.as_ref(), partition);
        let qos = labels.qos.take().map_or_else(|| self.default_qos(&association), lowered);
        self.check_qos(&qos, Some(&association).filter(|_| !is_operator))?;
        labels.qos = Some(qos);
        self.resolve_wckey(user, &mut labels.wckey)?;
        Ok(warning)
    }

    /// The association that is charged: the user's own or, where none is demanded, the nearest to it.
    pub fn association(&self, user: &Text, account: Option<&Text>, partition: &Text) -> AssociationKey {
        let registered = account.filter(|account| self.book.accounts.contains_key(*account));
        let Some(account) = registered.or_else(|| self.book.users.get(user)?.default_account.as_ref()) else {
            return AssociationKey::of_account(&ROOT.into());
        };
        let own = self.book.associations_of(user, account).map(|(key, _)| key);
        let own = own.filter(|key| key.partition.as_ref().is_none_or(|name| name == partition)).last();
        own.cloned().unwrap_or_else(|| AssociationKey::of_account(account))
    }

    pub(crate) fn default_qos(&self, association: &AssociationKey) -> Text {
        let only = || Some(self.book.allowed_qos(association)).filter(|all| all.len() == 1)?.pop_first();
        self.book.default_qos(association).cloned().or_else(only).unwrap_or_else(|| NORMAL.into())
    }

    fn resolve_account(&self, user: &Text, account: &mut Option<Text>) -> Result<Option<Text>, Refusal> {
        let default = self.book.users.get(user).and_then(|user| user.default_account.as_ref());
        *account = account.take().map(lowered).or(default.cloned());
        let refuse = |detail: String| Err(Refusal::because(INVALID_ACCOUNT, detail));
        match (account.clone(), default, self.config.accounting.demanded().associations) {
            (Some(named), ..) if self.book.is_member(user, &named) => Ok(None),
            (Some(named), _, true) => {
                refuse(format!("user {user} has no association with account {named:?}"))
            }
            (None, _, true) => refuse(format!("user {user} has no account, and this cluster demands one")),
            // Otherwise naming somebody else's account would shed the limits of one's own.
            (Some(named), Some(default), _) if **user != *ROOT && self.book.accounts.contains_key(&named) => {
                *account = Some(default.clone());
                Ok(Some(format!("user {user} is not in account {named}, so {default} is charged").into()))
            }
            _ => Ok(None),
        }
    }

    fn check_qos(&self, name: &Text, association: Option<&AssociationKey>) -> Result<(), Refusal> {
        let refuse = |detail: String| Err(Refusal::because(INVALID_QOS, detail));
        // A cluster that has made no QOS takes any name as a label.
        let is_checked = self.config.accounting.enforce.map_or(self.book.qos.len() > 1, |it| it.qos);
        let is_partitions = || self.config.partitions.iter().any(|it| it.qos.as_ref() == Some(name));
        match (self.book.qos.get(name), association) {
            (None, _) if is_checked => refuse(format!("there is no QOS {name:?}")),
            (Some(qos), _) if qos.has(QosFlag::Relative) && is_partitions() => {
                refuse(format!("QOS {name} is relative to a partition, so no job can name it"))
            }
            (Some(_), Some(association)) if !self.may_use_qos(association, name) => {
                let allowed = Vec::from_iter(self.book.allowed_qos(association)).join(",");
                refuse(format!("{association} may not use QOS {name}, only {allowed:?}"))
            }
            _ => Ok(()),
        }
    }

    fn resolve_wckey(&self, user: &Text, wckey: &mut Option<Text>) -> Result<(), Refusal> {
        let accounting = self.config.accounting;
        let (entry, is_demanded) = (self.book.users.get(user), accounting.demanded().wckeys);
        if wckey.is_none() && (accounting.track_wckey || is_demanded) {
            let default = entry.and_then(|entry| entry.default_wckey.as_ref());
            *wckey = default.map(|name| format!("{DEFAULT_MARK}{name}").into());
        }
        let name = || wckey.as_ref().map(|name| name.trim_start_matches(DEFAULT_MARK).to_lowercase());
        if is_demanded && !entry.zip(name()).is_some_and(|(entry, name)| entry.wckeys.contains(&*name)) {
            let which = name().map_or("default wckey".into(), |name| format!("wckey {name:?}"));
            return Err(Refusal::because(INVALID_WCKEY, format!("user {user} has no {which}")));
        }
        Ok(())
    }
}

fn lowered(name: Text) -> Text {
    if name.chars().any(char::is_uppercase) { name.to_lowercase().into() } else { name }
}
