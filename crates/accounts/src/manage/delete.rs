//! `sacctmgr delete`.

use std::collections::BTreeSet;

use muster_model::Text;

use super::editor::{Editor, Result, fault};
use super::keys::{Entity, Key};
use super::statement::{Sign, Statement, Term};
use crate::{Association, AssociationKey, Change, Meter, NORMAL, Qos, ROOT, User};

impl Editor<'_> {
    pub fn delete(&mut self, mut statement: Statement) -> Result {
        if let Some(term) = statement.settings.first() {
            return fault(format!("Nothing is set by deleting, so {term} cannot follow set"));
        }
        if statement.entity != Entity::Cluster {
            self.check_cluster(&statement.extract(&Key::Cluster))?;
        }
        if statement.conditions.is_empty() {
            return fault("No conditions given to remove, not executing.");
        }
        let wckeys: Vec<Term> = statement.conditions.extract_if(.., |term| term.key == Key::Wckey).collect();
        let (keys, qos) = self.select(&statement);
        match statement.entity {
            Entity::User if !wckeys.is_empty() => self.delete_wckeys(&keys, wckeys)?,
            Entity::User => self.delete_members(keys.into_iter().collect())?,
            Entity::Account => self.delete_accounts(keys.into_iter().map(|key| key.account).collect())?,
            Entity::Qos => self.delete_qos(&qos)?,
            Entity::Coordinator => return self.change_coordinators(statement, Sign::Minus),
            Entity::Cluster => {
                return fault("This cluster keeps its own accounts, so it cannot be deleted from them");
            }
            entity => return fault(format!("No valid entity in delete command: {}", entity.name())),
        }
        if self.edit.changes.is_empty() {
            self.say(" Nothing deleted");
        }
        Ok(())
    }

    /// A user goes with their last association. What they used stays in their accounts' usage.
    pub fn delete_members(&mut self, keys: BTreeSet<AssociationKey>) -> Result {
        keys.iter().try_for_each(|key| self.remove_association(key))?;
        let remaining: BTreeSet<Text> =
            self.book.associations.keys().filter_map(|key| key.user.clone()).collect();
        let users: BTreeSet<&Text> = keys.iter().filter_map(|key| key.user.as_ref()).collect();
        for &name in &users {
            let user = self.book.users.get(name).cloned().unwrap_or_default();
            let is_lost = |account: &Text| !self.book.is_member(name, account);
            if !remaining.contains(name) && **name != *ROOT {
                self.require_level(user.level)?;
                self.change(Change::User(name.clone(), None));
            } else if let Some(account) = user.default_account.as_ref().filter(|account| is_lost(account)) {
                return fault(format!(
                    "You can not remove the default account of a user: {account} is that of {name}"
                ));
            }
        }
        self.say_associations("Deleting user associations...", &keys);
        self.say_all(
            "Deleting users (No Associations)...",
            users.into_iter().filter(|name| !remaining.contains(*name)),
        );
        Ok(())
    }

    /// With their users' associations. An account beneath has to be named too, so that nothing goes unseen.
    pub fn delete_accounts(&mut self, names: BTreeSet<Text>) -> Result {
        let book = self.book.clone();
        let is_orphaned = |(key, association): &(&AssociationKey, &muster_model::Shared<Association>)| {
            !names.contains(&key.account)
                && association.parent.as_ref().is_some_and(|parent| names.contains(parent))
        };
        if names.contains(ROOT) {
            return fault("You are not allowed to remove the root account");
        }
        if let Some((key, _)) = book.associations.iter().find(is_orphaned) {
            return fault(format!(
                "Account {} is beneath one that would be removed: move it or name it too",
                key.account
            ));
        }
        let members = names.iter().flat_map(|name| book.associations_in(name).skip(1));
        self.delete_members(members.map(|(key, _)| key.clone()).collect())?;
        let mut deepest_first: Vec<_> = names.iter().map(AssociationKey::of_account).collect();
        deepest_first.sort_by_cached_key(|key| std::cmp::Reverse(book.lineage(key).count()));
        for key in deepest_first {
            self.remove_association(&key)?;
            self.change(Change::Account(key.account, None));
        }
        for (name, user) in
            self.book.users.clone().iter().filter(|(_, user)| !user.coordinates.is_disjoint(&names))
        {
            self.put_user(name, User { coordinates: &user.coordinates - &names, ..User::clone(user) });
        }
        self.say_all("Deleting accounts...", names);
        Ok(())
    }

    fn remove_association(&mut self, key: &AssociationKey) -> Result {
        let Some(association) = self.book.associations.get(key).cloned() else { return Ok(()) };
        self.require_charge_of(key, &association)?;
        self.reset(vec![Meter::Association(association.id)]);
        self.change(Change::Association(key.clone(), None));
        Ok(())
    }

    fn delete_wckeys(&mut self, keys: &[AssociationKey], mut terms: Vec<Term>) -> Result {
        terms.iter_mut().for_each(|term| term.sign = Sign::Minus);
        let users: BTreeSet<&Text> = keys.iter().filter_map(|key| key.user.as_ref()).collect();
        users.iter().try_for_each(|user| self.set_on_user(user, &terms).map(drop))?;
        self.say_all("Deleting user WCKeys...", users);
        Ok(())
    }

    fn delete_qos(&mut self, names: &[Text]) -> Result {
        self.require_admin("delete a QOS")?;
        let (gone, book) = (BTreeSet::from_iter(names.iter().cloned()), self.book.clone());
        let is_gone = |name: &Option<Text>| name.as_ref().is_some_and(|name| gone.contains(name));
        if let Some(partition) = self.policy.config.partitions.iter().find(|it| is_gone(&it.qos)) {
            return fault(format!("Partition {} has that QOS: change slurm.conf first", partition.name));
        }
        if let Some((key, _)) = book.associations.iter().find(|(_, it)| is_gone(&it.default_qos)) {
            return fault(format!("That QOS is the default of {key}: change its DefaultQOS first"));
        }
        if gone.contains(NORMAL) {
            return fault("QOS normal is that of jobs which have no other, so it cannot be deleted");
        }
        for (key, old) in &book.associations {
            let mut association = Association::clone(old);
            let list = &mut association.qos;
            list.own
                .iter_mut()
                .chain([&mut list.added, &mut list.removed])
                .for_each(|set| set.retain(|it| !gone.contains(it)));
            if association != **old {
                self.put_association(key, association)?;
            }
        }
        for (name, qos) in &book.qos {
            if gone.contains(name) {
                self.reset(vec![Meter::Qos(qos.id)]);
                self.change(Change::Qos(name.clone(), None));
            } else if !qos.preempt.is_disjoint(&gone) {
                self.put_qos(name, Qos { preempt: &qos.preempt - &gone, ..Qos::clone(qos) });
            }
        }
        self.say_all("Deleting QOS(s)...", names);
        Ok(())
    }
}
