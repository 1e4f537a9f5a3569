//! `sacctmgr modify`.

use std::collections::BTreeSet;

use muster_model::Text;

use super::editor::{Editor, Result, apply, check_settings, fault};
use super::keys::{Entity, Key};
use super::statement::{Statement, Term};
use super::values;
use crate::{Association, AssociationKey, Change, Meter, Qos, ROOT, UsageChange, Used, User};

impl Editor<'_> {
    pub fn modify(&mut self, statement: Statement) -> Result {
        let (entity, terms) = (statement.entity, &statement.settings);
        let others: &[Key] = match entity {
            Entity::User => &[Key::RawUsage, Key::NewName],
            Entity::Account => &[Key::RawUsage, Key::Parent],
            Entity::Cluster | Entity::Qos => &[Key::RawUsage],
            _ => return fault(format!("No valid entity in modify command: {}", entity.name())),
        };
        check_settings(entity, terms, others)?;
        if terms.is_empty() && statement.warnings.is_empty() {
            return fault("You didn't give me anything to set");
        }
        let (keys, qos) = self.select(&statement);
        let (mut entries, mut associations) = (BTreeSet::new(), Vec::new());
        for key in &keys {
            let name = key.user.as_ref().unwrap_or(&key.account);
            let is_set = match entity {
                _ if entries.contains(name) => false,
                Entity::User => self.set_on_user(name, terms)?,
                _ => self.set_on_account(name, terms)?,
            };
            entries.extend(is_set.then_some(name));
            associations.extend(self.set_on_association(key, terms)?.then_some(key));
        }
        qos.iter().try_for_each(|name| self.set_on_qos(name, terms))?;
        if let Some(term) = terms.iter().find(|term| term.key == Key::NewName) {
            entries.extend(self.rename(&keys, term)?);
        }
        self.say_all(&format!("Modified {}s...", entity.name()), entries);
        self.say_associations(&format!("Modified {} associations...", entity.name()), associations);
        self.say_all("Modified qos...", qos.iter().filter(|_| !terms.is_empty()));
        if self.edit.receipt.lines.is_empty() {
            self.say(" Nothing modified");
        }
        Ok(())
    }

    /// Returns whether any of the terms were for it.
    pub fn set_on_association(&mut self, key: &AssociationKey, terms: &[Term]) -> Result<bool> {
        let Some(mut association) = self.book.associations.get(key).map(|it| Association::clone(it)) else {
            return Ok(false);
        };
        let mut is_set = apply(&mut association, terms, values::set_on_association)?;
        if is_set {
            self.put_association(key, association)?;
        }
        for term in terms {
            self.note_effect(term);
            match term.key {
                Key::Parent => self.reparent(key, &values::name(&term.value)?)?,
                Key::RawUsage => self.set_association_usage(key, term)?,
                _ => continue,
            }
            is_set = true;
        }
        Ok(is_set)
    }

    /// People may choose their own defaults, and a coordinator those of a user who is new.
    pub fn set_on_user(&mut self, name: &Text, terms: &[Term]) -> Result<bool> {
        let Some(old) = self.book.users.get(name).cloned() else { return Ok(false) };
        let mut user = User::clone(&old);
        if !apply(&mut user, terms, values::set_on_user)? {
            return Ok(false);
        }
        let (is_own, is_new) = (*name == self.rights.user, !self.policy.book.users.contains_key(name));
        if !(is_own && user.wckeys == old.wckeys || is_new) || user.coordinates != old.coordinates {
            self.require_operator("change this of a user")?;
        }
        if user.level != old.level {
            self.require_level(user.level.max(old.level))?;
        }
        self.put_user(name, user);
        Ok(true)
    }

    pub fn set_on_qos(&mut self, name: &Text, terms: &[Term]) -> Result {
        self.require_admin("change a QOS")?;
        let mut qos = self.book.qos.get(name).map(|qos| Qos::clone(qos)).unwrap_or_default();
        let meter = Meter::Qos(qos.id);
        if apply(&mut qos, terms, values::set_on_qos)? {
            self.put_qos(name, qos);
        }
        for term in terms {
            self.note_effect(term);
            match term.key {
                Key::RawUsage => self.set_usage(vec![meter], term)?,
                Key::Preempt => self.check_no_loop(name)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// An account's usage goes with it.
    pub fn reparent(&mut self, key: &AssociationKey, parent: &Text) -> Result {
        let Some(old) = self.book.associations.get(key).cloned() else { return Ok(()) };
        if !self.book.accounts.contains_key(parent) {
            return fault(format!(
                "No parent account '{parent}' on cluster '{}'",
                self.policy.config.cluster_name
            ));
        }
        if self.book.is_within(parent, &key.account) {
            return fault(format!("Account {} cannot be put beneath itself, where {parent} is", key.account));
        }
        self.require_charge_of(key, &old)?;
        let left = self.meters(key).split_off(1);
        self.put_association(key, Association { parent: Some(parent.clone()), ..Association::clone(&old) })?;
        if let Some(used) = self.usage.readings.get(&Meter::Association(old.id)).map(|used| Used::clone(used))
        {
            self.change_usage(UsageChange::Removed(left, used.clone()));
            self.change_usage(UsageChange::Added(self.meters(key).split_off(1), used));
        }
        Ok(())
    }

    /// All that is beneath an account starts from nothing too.
    fn set_association_usage(&mut self, key: &AssociationKey, term: &Term) -> Result {
        self.set_usage(self.meters(key), term)?;
        let book = self.book.clone();
        let is_beneath = |other: &AssociationKey| {
            key.user.is_none() && other != key && book.is_within(&other.account, &key.account)
        };
        for (_, association) in book.associations.iter().filter(|(other, _)| is_beneath(other)) {
            self.reset(vec![Meter::Association(association.id)]);
        }
        Ok(())
    }

    /// Two jobs that may preempt each other would do so for ever.
    fn check_no_loop(&self, name: &Text) -> Result {
        let victims = |name: &Text| {
            self.book.qos.get(name).into_iter().flat_map(|qos| &qos.preempt).collect::<Vec<_>>()
        };
        let (mut seen, mut open) = (BTreeSet::new(), victims(name));
        while let Some(victim) = open.pop() {
            if victim == name {
                return fault(format!(
                    "QOS Preemption loop detected: {name} could be preempted by its own victims"
                ));
            }
            open.extend(seen.insert(victim).then(|| victims(victim)).into_iter().flatten());
        }
        Ok(())
    }

    fn rename<'k>(&mut self, keys: &'k [AssociationKey], term: &Term) -> Result<Option<&'k Text>> {
        self.require_operator("rename a user")?;
        let names: BTreeSet<&Text> = keys.iter().filter_map(|key| key.user.as_ref()).collect();
        let (new, Some(&old)) = (values::login(&term.value)?, names.first()) else { return Ok(None) };
        let user = self.book.users.get(old).cloned().unwrap_or_default();
        self.require_level(user.level)?;
        if names.len() > 1 || **old == *ROOT || self.book.users.contains_key(&new) {
            return fault(format!(
                "NewName={new} needs one user, who is not root, and a name that no user has"
            ));
        }
        for (key, association) in
            self.book.associations.clone().into_iter().filter(|(key, _)| key.user.as_ref() == Some(old))
        {
            self.change(Change::Association(
                AssociationKey { user: Some(new.clone()), ..key.clone() },
                Some(association),
            ));
            self.change(Change::Association(key, None));
        }
        self.change(Change::User(new, Some(user)));
        self.change(Change::User(old.clone(), None));
        Ok(Some(old))
    }
}
