//! Changes to a copy of the book, each checked against who is making it.

use std::collections::BTreeSet;

use muster_model::{ParseError, Real, Shared, Text, Time};
use muster_wire::accounts::{AccountsVerb, Receipt};
use muster_wire::request::{Refusal, headline};

use super::keys::{Entity, Key};
use super::row::Context;
use super::statement::{Statement, Term};
use super::values;
use crate::{
    Account, AdminLevel, Association, AssociationKey, Book, Change, MOST_DEPTH, Meter, Policy, Qos, Reach,
    Rights, Transaction, Usage, UsageChange, Used, User, account_above,
};

const MOST_ASSOCIATIONS: usize = 1_000_000;
const MOST_QOS: usize = 10_000;
/// Of the conditions and the settings that a transaction records.
const MOST_LOGGED_BYTES: usize = 500;

#[derive(Debug, Default)]
pub struct Edit {
    pub changes: Vec<Change>,
    pub usage: Vec<UsageChange>,
    pub receipt: Receipt,
}

pub struct Fault(pub Refusal);

pub type Result<T = ()> = std::result::Result<T, Fault>;

pub struct Editor<'a> {
    pub policy: &'a Policy,
    pub rights: &'a Rights,
    pub book: Book,
    pub usage: Usage,
    pub edit: Edit,
    /// The action, conditions and settings of its transaction.
    pub summary: [String; 3],
}

impl From<ParseError> for Fault {
    fn from(cause: ParseError) -> Self {
        Self(Refusal::new(cause.0))
    }
}

pub fn fault<T>(headline: impl Into<Text>) -> Result<T> {
    Err(Fault(Refusal::new(headline)))
}

pub fn denied<T>(rule: impl Into<Text>) -> Result<T> {
    Err(Fault(Refusal::because(headline::ACCESS_DENIED, rule)))
}

impl<'a> Editor<'a> {
    pub fn new(policy: &'a Policy, usage: &Usage, rights: &'a Rights) -> Self {
        let (book, usage) = (policy.book.clone(), usage.clone());
        Self { policy, rights, book, usage, edit: Edit::default(), summary: Default::default() }
    }

    pub fn begin(&mut self, verb: &AccountsVerb, statement: &Statement) {
        let verb = match verb {
            AccountsVerb::Add => "Add",
            AccountsVerb::Delete => "Remove",
            AccountsVerb::Modify | AccountsVerb::Load(_) => "Modify",
        };
        let noun = match statement.entity {
            Entity::Qos => "QOS".into(),
            Entity::Coordinator => "Account Coord".into(),
            entity => format!("{entity:?}s"),
        };
        let spelt = |terms: &[Term]| terms.iter().map(Term::to_string).collect::<Vec<_>>().join(" ");
        self.summary = [format!("{verb} {noun}"), spelt(&statement.conditions), spelt(&statement.settings)];
        self.edit.receipt.warnings.extend(statement.warnings.iter().cloned());
    }

    pub fn say(&mut self, line: impl Into<Text>) {
        self.edit.receipt.lines.push(line.into());
    }

    /// A title and a line for each item, or nothing if there are none.
    pub fn say_all(&mut self, title: &str, items: impl IntoIterator<Item = impl std::fmt::Display>) {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.say(format!(" {title}"));
            }
            self.say(format!("  {item}"));
        }
    }

    pub fn say_associations<'k>(&mut self, title: &str, keys: impl IntoIterator<Item = &'k AssociationKey>) {
        let cluster = &self.policy.config.cluster_name;
        let line = |AssociationKey { account, user, partition }: &AssociationKey| {
            let user = user.as_ref().map(|user| format!(" U = {user:9}")).unwrap_or_default();
            let partition = partition.as_ref().map(|name| format!(" P = {name}")).unwrap_or_default();
            format!("C = {cluster:10} A = {account:20}{user}{partition}")
        };
        self.say_all(title, keys.into_iter().map(line));
    }

    pub fn warn(&mut self, warning: impl Into<Text>) {
        let warning = warning.into();
        if !self.edit.receipt.warnings.contains(&warning) {
            self.edit.receipt.warnings.push(warning);
        }
    }

    /// The associations, or else the QOS, that a statement's conditions pick from the book as it was.
    pub fn select(&self, statement: &Statement) -> (Vec<AssociationKey>, Vec<Text>) {
        let rows =
            Context { policy: self.policy, usage: &self.usage, rights: self.rights, statement }.select();
        let associations = rows.iter().filter_map(|row| Some(row.association?.0.clone())).collect();
        (associations, rows.iter().filter_map(|row| Some(row.qos?.0.clone())).collect())
    }

    pub fn check_cluster(&self, names: &[String]) -> Result {
        let own = &self.policy.config.cluster_name;
        match names.iter().find(|name| !name.eq_ignore_ascii_case(own)) {
            Some(other) => fault(format!(
                "This cluster '{other}' doesn't exist: each keeps its own accounts, and this is {own}"
            )),
            None => Ok(()),
        }
    }

    pub fn require_admin(&self, what: &str) -> Result {
        if self.rights.is_admin() { Ok(()) } else { denied(format!("only administrators can {what}")) }
    }

    pub fn require_operator(&self, what: &str) -> Result {
        if self.rights.is_operator() {
            Ok(())
        } else {
            denied(format!("only administrators and operators can {what}"))
        }
    }

    pub fn require_coordinator(&self, account: &Text) -> Result {
        if self.rights.is_operator() || self.book.coordinates(&self.rights.user, account) {
            return Ok(());
        }
        denied(format!("only administrators, operators and coordinators of account {account} can do this"))
    }

    /// Nobody gives a level above their own, or touches one who has it.
    pub fn require_level(&self, level: AdminLevel) -> Result {
        match level {
            AdminLevel::None => Ok(()),
            AdminLevel::Operator => self.require_operator("make or change an operator"),
            AdminLevel::Administrator => self.require_admin("make or change an administrator"),
        }
    }

    pub fn change(&mut self, change: Change) {
        self.book.apply(&change);
        self.edit.changes.push(change);
    }

    pub fn change_usage(&mut self, change: UsageChange) {
        self.usage.apply(&change);
        self.edit.usage.push(change);
    }

    pub fn put_account(&mut self, name: &Text, account: Account) {
        self.change(Change::Account(name.clone(), Some(account)));
    }

    pub fn put_user(&mut self, name: &Text, user: User) {
        self.change(Change::User(name.clone(), Some(user.into())));
    }

    pub fn put_qos(&mut self, name: &Text, qos: Qos) {
        self.change(Change::Qos(name.clone(), Some(qos.into())));
    }

    pub fn put_association(&mut self, key: &AssociationKey, association: Association) -> Result {
        self.require_charge_of(key, &association)?;
        let old = self.book.associations.get(key).cloned();
        self.change(Change::Association(key.clone(), Some(association.into())));
        if self.rights.is_operator() { Ok(()) } else { self.check_within_parent(key, old.as_deref()) }
    }

    /// A coordinator has charge of what is beneath an account, and not of the account's own limits.
    pub fn require_charge_of(&self, key: &AssociationKey, association: &Association) -> Result {
        match account_above(key, association) {
            Some(above) => self.require_coordinator(above),
            None => self.require_admin("change the cluster's association"),
        }
    }

    pub fn new_association(&self, parent: Option<&Text>) -> Association {
        Association { id: self.book.last_association + 1, parent: parent.cloned(), ..Association::default() }
    }

    pub fn meters(&self, key: &AssociationKey) -> Vec<Meter> {
        self.book.lineage(key).map(|(_, association)| Meter::Association(association.id)).collect()
    }

    /// Drops the reading of the first meter, and takes what it had from the others.
    pub fn reset(&mut self, meters: Vec<Meter>) {
        if let Some(used) = meters.first().and_then(|meter| self.usage.readings.get(meter)) {
            self.change_usage(UsageChange::Removed(meters, Used::clone(used)));
        }
    }

    pub fn set_usage(&mut self, meters: Vec<Meter>, term: &Term) -> Result {
        self.require_operator("set RawUsage")?;
        let raw = Real(values::usage(term)?);
        self.reset(meters.clone());
        self.change_usage(UsageChange::Added(meters, Used { raw, ..Used::default() }));
        Ok(())
    }

    /// Says so if what is stored will do nothing.
    pub fn note_effect(&mut self, term: &Term) {
        let (accounting, capacity) = (self.policy.config.accounting, self.policy.capacity(None));
        let unenforced = |word| {
            format!("{} is stored and has no effect: AccountingStorageEnforce lacks {word}", term.name)
        };
        match term.key {
            _ if term.is_cleared() => {}
            Key::Limit(..) if !accounting.enforces_limits() => self.warn(unenforced("limits")),
            Key::Qos if accounting.enforce.is_some_and(|enforce| !enforce.qos) => {
                self.warn(unenforced("qos"))
            }
            Key::PreemptMode if term.value.to_lowercase().contains("within") => self.warn(
                "PreemptMode=WITHIN is stored and has no effect: jobs of one QOS never preempt each other",
            ),
            Key::Limit(..) => {
                let named = term.items().filter_map(|item| item.rsplit_once('=')?.0.parse().ok());
                for tres in
                    named.filter(|tres| *tres != muster_model::Tres::Billing && capacity.get(tres) == 0)
                {
                    self.warn(format!("{} is stored, and this cluster has no {tres}", term.name));
                }
            }
            _ => {}
        }
    }

    pub fn finish(mut self, now: Time) -> Result<Edit> {
        self.check_book()?;
        self.edit.receipt.is_change = !self.edit.changes.is_empty() || !self.edit.usage.is_empty();
        if self.edit.receipt.is_change {
            let cut = |text: &String| Text::from(&text[..text.floor_char_boundary(MOST_LOGGED_BYTES)]);
            let [action, conditions, settings] = self.summary.each_ref().map(cut);
            let actor = self.rights.user.clone();
            self.change(Change::Logged(Shared::new(Transaction {
                at: now,
                actor,
                action,
                conditions,
                settings,
            })));
        }
        Ok(self.edit)
    }

    /// A coordinator passes on no more than the account has.
    fn check_within_parent(&self, key: &AssociationKey, old: Option<&Association>) -> Result {
        let mut lineage = self.book.lineage(key);
        let Some(((_, new), (parent, _))) = lineage.next().zip(lineage.next()) else { return Ok(()) };
        let inherited = self.book.limits(parent);
        let is_raised = |(limit, most): &(&_, &u64)| {
            let is_new = old.is_none_or(|old| old.limits.get(limit) != Some(most));
            is_new && limit.0.0 != Reach::Group && inherited.get(limit).is_some_and(|above| above < most)
        };
        if let Some(((limit, _), _)) = new.limits.iter().find(is_raised) {
            return denied(format!(
                "a coordinator cannot raise {} above that of {parent}",
                limit.name(false)
            ));
        }
        if new.priority > self.book.priority(parent) && new.priority != old.and_then(|old| old.priority) {
            return denied(format!("a coordinator cannot raise Priority above that of {parent}"));
        }
        let had = &self.book.allowed_qos(parent) | &self.policy.book.allowed_qos(key);
        match self.book.allowed_qos(key).difference(&had).next() {
            Some(qos) => denied(format!("a coordinator cannot give QOS {qos}, which {parent} lacks")),
            None => Ok(()),
        }
    }

    /// What the changes have to leave true between them, since a dump may name things before it makes them.
    fn check_book(&self) -> Result {
        if self.book.associations.len() > MOST_ASSOCIATIONS || self.book.qos.len() > MOST_QOS {
            return fault(format!("A cluster may have {MOST_ASSOCIATIONS} associations and {MOST_QOS} QOS"));
        }
        let (mut keys, mut is_wide) = (BTreeSet::new(), false);
        for change in &self.edit.changes {
            match change {
                Change::User(name, Some(_)) => self.check_user(name)?,
                Change::Qos(name, Some(_)) => {
                    self.check_qos(self.book.qos.get(name).into_iter().flat_map(|it| &it.preempt))?
                }
                Change::Association(key, Some(new)) => {
                    let is_inherited = |old: &Shared<Association>| {
                        (&old.parent, &old.qos, &old.default_qos) != (&new.parent, &new.qos, &new.default_qos)
                    };
                    is_wide |= key.user.is_none()
                        && self.policy.book.associations.get(key).is_some_and(is_inherited);
                    keys.insert(key);
                }
                _ => {}
            }
        }
        keys.extend(self.book.associations.keys().filter(|_| is_wide));
        keys.into_iter().try_for_each(|key| self.check_association(key))
    }

    fn check_user(&self, name: &Text) -> Result {
        let Some(user) = self.book.users.get(name) else { return Ok(()) };
        if let Some(account) =
            user.coordinates.iter().find(|account| !self.book.accounts.contains_key(*account))
        {
            return fault(format!("No account {account} for user {name} to coordinate"));
        }
        match user.default_account.as_ref().filter(|account| !self.book.is_member(name, account)) {
            Some(account) => {
                fault(format!("User {name} isn't associated with the default account '{account}'"))
            }
            None => Ok(()),
        }
    }

    fn check_qos<'n>(&self, mut names: impl Iterator<Item = &'n Text>) -> Result {
        match names.find(|name| !self.book.qos.contains_key(*name)) {
            Some(name) => fault(format!("You gave a bad qos '{name}': add it with sacctmgr add qos")),
            None => Ok(()),
        }
    }

    fn check_association(&self, key: &AssociationKey) -> Result {
        let Some(association) = self.book.associations.get(key) else { return Ok(()) };
        let list = &association.qos;
        self.check_qos(
            list.own.iter().flatten().chain(&list.added).chain(&list.removed).chain(&association.default_qos),
        )?;
        if self.book.lineage(key).nth(MOST_DEPTH).is_some() {
            return fault(format!("Account {} would be more than {MOST_DEPTH} levels deep", key.account));
        }
        match self.book.default_qos(key).filter(|qos| !self.book.allowed_qos(key).contains(*qos)) {
            Some(qos) => Err(Fault(Refusal::because(
                "This request would make it so some associations would not have access to their default qos",
                format!("{key} has DefaultQOS={qos}: give it QOS+={qos} too"),
            ))),
            None => Ok(()),
        }
    }
}

/// Applies the terms that `set` knows, and returns whether there were any.
pub fn apply<T>(
    target: &mut T,
    terms: &[Term],
    set: fn(&mut T, &Term) -> std::result::Result<bool, ParseError>,
) -> Result<bool> {
    terms.iter().try_fold(false, |any, term| Ok(set(target, term)? || any))
}

/// Refuses a term that no part of the entity takes. `others` are those that the verb sees to itself.
pub fn check_settings(entity: Entity, terms: &[Term], others: &[Key]) -> Result {
    for term in terms.iter().filter(|term| !others.contains(&term.key)) {
        let is_taken = match entity {
            Entity::Qos => values::set_on_qos(&mut Qos::default(), term)?,
            _ if values::set_on_association(&mut Association::default(), term)? => true,
            Entity::User => values::set_on_user(&mut User::default(), term)?,
            Entity::Account => values::set_on_account(&mut Account::default(), term)?,
            _ => false,
        };
        if !is_taken {
            return fault(format!("{} cannot be set here; use keyword 'where' for a condition", term.name));
        }
    }
    Ok(())
}
