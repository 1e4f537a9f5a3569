//! `sacctmgr add`.

use muster_model::{ParseError, Text};

use super::editor::{Editor, Result, apply, check_settings, fault};
use super::keys::{Entity, Key};
use super::statement::{Sign, Statement, Term};
use super::values::{self, login, name};
use crate::{Account, AssociationKey, Qos, ROOT, User};

/// Users times accounts times partitions, in one command.
const MOST_ADDED: usize = 100_000;

impl Editor<'_> {
    pub fn add(&mut self, mut statement: Statement) -> Result {
        statement.conditions.append(&mut statement.settings);
        self.check_cluster(&statement.extract(&Key::Cluster))?;
        match statement.entity {
            Entity::Account => self.add_accounts(statement),
            Entity::User => self.add_users(statement),
            Entity::Qos => self.add_qos(statement),
            Entity::Coordinator => self.change_coordinators(statement, Sign::Plus),
            Entity::Cluster if statement.conditions.is_empty() => {
                self.say(format!(
                    " This cluster {} already exists.  Not adding.",
                    self.policy.config.cluster_name
                ));
                Ok(())
            }
            Entity::Cluster => {
                self.modify(Statement { settings: statement.conditions, ..Statement::empty(Entity::Cluster) })
            }
            entity => fault(format!("No valid entity in add command: {} can only be listed", entity.name())),
        }
    }

    /// Makes it if it is not there, with Slurm's defaults.
    pub fn make_account(&mut self, name: &Text, parent: &Text) -> Result {
        let Some(above) = self.book.accounts.get(parent) else {
            return fault(format!(
                "No parent account '{parent}' on cluster '{}'",
                self.policy.config.cluster_name
            ));
        };
        let organization = if **parent == *ROOT { name } else { parent }.clone();
        let account = Account { description: name.clone(), organization, ..above.clone() };
        if !self.book.accounts.contains_key(name) {
            self.put_association(&AssociationKey::of_account(name), self.new_association(Some(parent)))?;
            self.put_account(name, Account { users_coordinate: false, ..account });
        }
        Ok(())
    }

    /// Makes the association if it is not there, and its user too.
    pub fn make_member(&mut self, key: &AssociationKey) -> Result {
        if !self.book.accounts.contains_key(&key.account) {
            return fault(format!(
                "No account {} on cluster {}",
                key.account, self.policy.config.cluster_name
            ));
        }
        if !self.book.associations.contains_key(key) {
            self.put_association(key, self.new_association(None))?;
        }
        if let Some(user) = key.user.as_ref().filter(|user| !self.book.users.contains_key(*user)) {
            self.put_user(user, User { default_account: Some(key.account.clone()), ..User::default() });
        }
        if let Some(name) = key.partition.as_ref().filter(|name| self.policy.config.partition(name).is_none())
        {
            self.warn(format!("there is no partition {name:?}, so no job is charged to its associations"));
        }
        Ok(())
    }

    pub fn make_qos(&mut self, name: &Text) {
        if !self.book.qos.contains_key(name) {
            self.put_qos(
                name,
                Qos { id: self.book.last_qos + 1, description: name.clone(), ..Qos::default() },
            );
        }
    }

    /// Both the adding and the deleting of them.
    pub fn change_coordinators(&mut self, mut statement: Statement, sign: Sign) -> Result {
        let (users, accounts) =
            (read(&mut statement, &Key::User, login)?, read(&mut statement, &Key::Account, name)?);
        check_settings(Entity::Coordinator, &statement.conditions, &[])?;
        if (users.is_empty() || accounts.is_empty())
            && (sign == Sign::Plus || users.len() + accounts.len() == 0)
        {
            return fault("You need to specify both an account list and a user list: Account=A Names=U");
        }
        if let Some(user) = users.iter().find(|user| !self.book.users.contains_key(*user)) {
            return fault(format!("No user {user}: add one with sacctmgr add user"));
        }
        let users = if users.is_empty() { self.book.users.keys().cloned().collect() } else { users };
        let mut changed = Vec::new();
        for name in users {
            let Some(mut user) = self.book.users.get(&name).map(|user| User::clone(user)) else { continue };
            let (all, before) = (Vec::from_iter(user.coordinates.iter().cloned()), changed.len());
            for account in if accounts.is_empty() { &all } else { &accounts } {
                self.require_coordinator(account)?;
                let set = &mut user.coordinates;
                if if sign == Sign::Plus { set.insert(account.clone()) } else { set.remove(account) } {
                    changed.push(format!("U = {name:9} A = {account}"));
                }
            }
            if changed.len() > before {
                self.put_user(&name, user);
            }
        }
        let (title, nothing) = match sign {
            Sign::Plus => {
                ("Adding Coordinator User(s), of these accounts and all beneath them", " Nothing new added.")
            }
            _ => ("Removed Coordinators (sub accounts not listed)...", " Nothing removed"),
        };
        if changed.is_empty() {
            self.say(nothing)
        } else {
            self.say_all(title, changed)
        }
        Ok(())
    }

    fn add_accounts(&mut self, mut statement: Statement) -> Result {
        let (names, parents) =
            (read(&mut statement, &Key::Account, name)?, read(&mut statement, &Key::Parent, name)?);
        check_settings(Entity::Account, &statement.conditions, &[Key::RawUsage])?;
        let parent = match (&names[..], &parents[..]) {
            ([], _) => return fault("Need name of account to add."),
            (_, []) => ROOT.into(),
            (_, [parent]) => parent.clone(),
            _ => return fault("An account has one parent"),
        };
        self.require_coordinator(&parent)?;
        let (old, new): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.book.accounts.contains_key(name));
        let keys: Vec<_> = new.iter().map(AssociationKey::of_account).collect();
        for key in &keys {
            self.make_account(&key.account, &parent)?;
            self.set_on_account(&key.account, &statement.conditions)?;
            self.set_on_association(key, &statement.conditions)?;
        }
        for name in old {
            self.say(format!(
                " Already existing account {name} on cluster {}",
                self.policy.config.cluster_name
            ));
        }
        self.say_all("Adding Account(s)", &new);
        self.say_associations("Associations =", &keys);
        self.say_settings(&statement.conditions, !new.is_empty());
        Ok(())
    }

    fn add_users(&mut self, mut statement: Statement) -> Result {
        let (users, mut accounts) =
            (read(&mut statement, &Key::User, login)?, read(&mut statement, &Key::Account, name)?);
        let partitions = read(&mut statement, &Key::Partition, login)?;
        let mut terms = statement.conditions;
        terms.iter_mut().filter(|term| term.key == Key::Wckey).for_each(|term| term.sign = Sign::Plus);
        check_settings(Entity::User, &terms, &[Key::RawUsage])?;
        if accounts.is_empty() {
            let default = terms.iter().filter(|term| term.key == Key::DefaultAccount);
            accounts = default.map(|term| name(&term.value)).collect::<std::result::Result<_, _>>()?;
        }
        let has_wckeys = terms.iter().any(|term| matches!(term.key, Key::Wckey | Key::DefaultWckey));
        let is_known = |user: &Text| has_wckeys && self.book.users.contains_key(user);
        if users.is_empty() || (accounts.is_empty() && !users.iter().all(is_known)) {
            return fault(if users.is_empty() {
                "Need name of user to add."
            } else {
                "Need name of account or wckey to add."
            });
        }
        let keys = self.new_keys(&users, &accounts, &partitions)?;
        let new: Vec<_> = users.iter().filter(|user| !self.book.users.contains_key(*user)).collect();
        for key in &keys {
            self.make_member(key)?;
            self.set_on_association(key, &terms)?;
        }
        let changed =
            users.iter().filter(|&user| has_wckeys || keys.iter().any(|key| key.user.as_ref() == Some(user)));
        changed.into_iter().try_for_each(|user| self.set_on_user(user, &terms).map(drop))?;
        self.say_all("Adding User(s)", new);
        self.say_associations("Associations =", &keys);
        self.say_settings(&terms, !self.edit.changes.is_empty());
        Ok(())
    }

    /// Those of all the combinations that are not in the book.
    fn new_keys(
        &self,
        users: &[Text],
        accounts: &[Text],
        partitions: &[Text],
    ) -> Result<Vec<AssociationKey>> {
        let partitions: Vec<_> =
            if partitions.is_empty() { vec![None] } else { partitions.iter().cloned().map(Some).collect() };
        if users.len().saturating_mul(accounts.len()).saturating_mul(partitions.len()) > MOST_ADDED {
            return fault(format!("One command may add {MOST_ADDED} associations"));
        }
        accounts.iter().try_for_each(|account| self.require_coordinator(account))?;
        let pairs = users
            .iter()
            .flat_map(|user| accounts.iter().map(move |account| AssociationKey::of_user(account, user)));
        let keys = pairs.flat_map(|key| {
            partitions.iter().map(move |it| AssociationKey { partition: it.clone(), ..key.clone() })
        });
        Ok(keys.filter(|key| !self.book.associations.contains_key(key)).collect())
    }

    fn add_qos(&mut self, mut statement: Statement) -> Result {
        self.require_admin("add a QOS")?;
        let mut names = read(&mut statement, &Key::Name, name)?;
        check_settings(Entity::Qos, &statement.conditions, &[Key::RawUsage])?;
        if names.is_empty() {
            return fault("Need name of qos to add.");
        }
        names.retain(|name| !self.book.qos.contains_key(name));
        for name in &names {
            self.make_qos(name);
            self.set_on_qos(name, &statement.conditions)?;
        }
        self.say_all("Adding QOS(s)", &names);
        self.say_settings(&statement.conditions, !names.is_empty());
        Ok(())
    }

    pub fn set_on_account(&mut self, name: &Text, terms: &[Term]) -> Result<bool> {
        let mut account = self.book.accounts.get(name).cloned().unwrap_or_default();
        let is_set = apply(&mut account, terms, values::set_on_account)?;
        if is_set {
            self.require_coordinator(name)?;
            self.put_account(name, account);
        }
        Ok(is_set)
    }

    fn say_settings(&mut self, terms: &[Term], is_added: bool) {
        if !is_added {
            return self.say(" Nothing new added.");
        }
        self.say_all("Settings", terms.iter().map(|term| format!("{:15} = {}", term.name, term.value)));
    }
}

/// The distinct items of a key's conditions, in the order given.
fn read(
    statement: &mut Statement,
    key: &Key,
    read: fn(&str) -> std::result::Result<Text, ParseError>,
) -> Result<Vec<Text>> {
    let mut names =
        statement.extract(key).iter().map(|item| read(item)).collect::<std::result::Result<Vec<_>, _>>()?;
    let mut seen = std::collections::BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}
