//! One line of a list, and what each key is in it. Conditions are compared with the same.

use std::borrow::Cow;
use std::collections::BTreeSet;

use muster_model::{Text, Tres, hostlist};

use super::keys::{Entity, Key, Switch};
use super::statement::{Statement, Term};
use super::values::{self, LEVELS, PREEMPT_MODES, QOS_FLAGS};
use crate::{
    Account, Association, AssociationKey, Limit, Limits, Meter, Policy, Qos, Rights, Shares, Transaction,
    Usage, User, account_above, wall_time,
};

/// Slurm 24.11's number for its protocol.
const RPC: &str = "10752";

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub usage: &'a Usage,
    pub rights: &'a Rights,
    pub statement: &'a Statement,
}

#[derive(Clone, Default)]
pub struct Row<'a> {
    pub association: Option<(&'a AssociationKey, &'a Association)>,
    pub depth: usize,
    pub qos: Option<(&'a Text, &'a Qos)>,
    pub wckey: Option<&'a Text>,
    pub transaction: Option<&'a Transaction>,
    pub tres: Option<(Tres, u32)>,
}

impl<'a> Context<'a> {
    /// The rows that meet the conditions, of those that the asker may see. A user has one for each association.
    pub fn select(self) -> Vec<Row<'a>> {
        let mut rows = self.rows();
        rows.retain(|row| self.meets_all(row) && self.may_see(row));
        rows
    }

    pub fn account(self, row: &Row<'a>) -> Option<&'a Account> {
        self.policy.book.accounts.get(&row.association?.0.account)
    }

    pub fn user(self, row: &Row<'a>) -> Option<&'a User> {
        self.policy.book.users.get(row.association?.0.user.as_ref()?).map(|user| &**user)
    }

    pub fn limits(self, row: &Row<'a>) -> Cow<'a, Limits> {
        match (row.qos, row.association) {
            (Some((_, qos)), _) => Cow::Borrowed(&qos.limits),
            (_, Some((key, _))) if self.inherits() => Cow::Owned(self.policy.book.limits(key)),
            (_, Some((_, association))) => Cow::Borrowed(&association.limits),
            _ => Cow::default(),
        }
    }

    /// Empty where the row has no such thing.
    pub fn show(self, key: &Key, row: &Row<'a>) -> String {
        let of_association = || self.of_association(key, row);
        let of_qos = || self.of_qos(key, row.qos?);
        match key {
            Key::Limit(limit, tres) => show_limit(&self.limits(row), *limit, tres.as_ref()),
            Key::Name if self.statement.entity.name_key() != Key::Name => {
                self.show(&self.statement.entity.name_key(), row)
            }
            Key::Wckey if row.wckey.is_some() => or_empty(row.wckey),
            _ => of_association().or_else(of_qos).or_else(|| self.of_other(key, row)).unwrap_or_default(),
        }
    }

    /// The accounts that a user coordinates, or the users who coordinate an account.
    pub fn coordination(self, key: &AssociationKey) -> Vec<&'a Text> {
        let book = &self.policy.book;
        let is_open = book.accounts.values().any(|account| account.users_coordinate);
        let may = |user: &User| is_open || !user.coordinates.is_empty();
        match key.user.as_ref().filter(|_| self.statement.entity != Entity::Account) {
            Some(name) if book.users.get(name).is_some_and(|user| may(user)) => {
                book.accounts.keys().filter(|account| book.coordinates(name, account)).collect()
            }
            Some(_) => Vec::new(),
            None => {
                let users = book
                    .users
                    .iter()
                    .filter(|(name, user)| may(user) && book.coordinates(name, &key.account));
                users
                    .map(|(name, _)| name)
                    .filter(|name| self.rights.may_see_user(name, Some(&key.account)))
                    .collect()
            }
        }
    }

    fn rows(self) -> Vec<Row<'a>> {
        let (book, statement) = (&self.policy.book, self.statement);
        let of = |(key, association): (_, &'a muster_model::Shared<Association>)| Row {
            association: Some((key, &**association)),
            ..Row::default()
        };
        let all = book.associations.iter();
        let users = all.clone().filter(|(key, _)| key.user.is_some()).map(of);
        match statement.entity {
            Entity::Association => {
                let tree = book.tree().into_iter();
                tree.map(|(depth, key, it)| Row { association: Some((key, it)), depth, ..Row::default() })
                    .collect()
            }
            Entity::Account => all
                .filter(|(key, _)| key.user.is_none() || statement.has(Switch::WithAssoc))
                .map(of)
                .collect(),
            Entity::Cluster => all.filter(|(key, it)| account_above(key, it).is_none()).map(of).collect(),
            Entity::User | Entity::Coordinator => users.collect(),
            Entity::Wckey => {
                let each = |row: Row<'a>| {
                    let wckeys = self.user(&row).into_iter().flat_map(|user| &user.wckeys);
                    wckeys.map(move |wckey| Row { wckey: Some(wckey), ..row.clone() })
                };
                users.flat_map(each).collect()
            }
            Entity::Problem => {
                let used: BTreeSet<&Text> =
                    all.clone().filter_map(|(key, it)| account_above(key, it)).collect();
                all.filter(|(key, _)| !used.contains(&key.account)).map(of).collect()
            }
            Entity::Qos => {
                let mut qos: Vec<_> = book.qos.iter().map(|(name, qos)| (name, &**qos)).collect();
                qos.sort_by_key(|(_, qos)| qos.id);
                qos.into_iter().map(|qos| Row { qos: Some(qos), ..Row::default() }).collect()
            }
            Entity::Transaction => {
                book.transactions.values().map(|it| Row { transaction: Some(it), ..Row::default() }).collect()
            }
            Entity::Tres => self
                .policy
                .resources()
                .into_iter()
                .map(|it| Row { tres: Some(it), ..Row::default() })
                .collect(),
        }
    }

    fn may_see(self, row: &Row<'a>) -> bool {
        let (rights, private) = (self.rights, self.policy.config.private_data);
        let Some((key, _)) = row.association else {
            return row.transaction.is_none() || !(private.users || private.accounts) || rights.is_operator();
        };
        match (self.statement.entity, &key.user) {
            (Entity::Cluster, _) => true,
            (Entity::Account | Entity::Problem, None) => rights.may_see_account(&key.account),
            (Entity::Account, Some(user)) => {
                rights.may_see_account(&key.account) && rights.may_see_user(user, Some(&key.account))
            }
            (_, Some(user)) => {
                *user == rights.user
                    || (rights.may_see_user(user, Some(&key.account)) && rights.may_see_account(&key.account))
            }
            (_, None) => rights.may_see_account(&key.account) && rights.may_see_user("", Some(&key.account)),
        }
    }

    /// Conditions with the same key are alternatives, as the items of one are.
    fn meets_all(self, row: &Row<'a>) -> bool {
        let terms = &self.statement.conditions;
        let is_default = || {
            row.association.map(|(key, _)| &key.account)
                == self.user(row).and_then(|it| it.default_account.as_ref())
        };
        let is_met = |key: &Key| terms.iter().any(|term| term.key == *key && self.meets(term, row));
        terms.chunk_by(|one, other| one.key == other.key).all(|same| is_met(&same[0].key))
            && (!self.statement.has(Switch::OnlyDefaults) || is_default())
    }

    fn meets(self, term: &Term, row: &Row<'a>) -> bool {
        let names = |text: &str| {
            term.items().any(|item| text.split([' ', '=', ',']).any(|word| word.eq_ignore_ascii_case(item)))
        };
        let is = |name: Option<&Text>| {
            name.map_or(term.items().next().is_none(), |name| term.items().any(|item| item == name.as_str()))
        };
        match (&term.key, row.association, row.transaction) {
            (Key::Start, _, Some(it)) => term.value.parse().is_ok_and(|start: i64| it.at.0 >= start),
            (Key::End, _, Some(it)) => term.value.parse().is_ok_and(|end: i64| it.at.0 <= end),
            (Key::User | Key::Account, _, Some(it)) => names(&it.conditions) || names(&it.settings),
            (Key::User, Some((key, _)), _) => is(key.user.as_ref()),
            (Key::Partition, Some((key, _)), _) => is(key.partition.as_ref()),
            (Key::Account, Some((key, _)), _) if self.statement.has(Switch::WithSubAccounts) => {
                term.items().any(|item| self.policy.book.is_within(&key.account, &item.to_lowercase()))
            }
            (Key::Account, Some((key, _)), _) => {
                term.items().any(|item| item.eq_ignore_ascii_case(&key.account))
            }
            (Key::AdminLevel, ..) => values::level(term).ok() == self.user(row).map(|user| user.level),
            (Key::Limit(..), ..) => {
                let (mut wanted, limits) = (Qos::default(), self.limits(row));
                values::set_on_qos(&mut wanted, term).is_ok()
                    && wanted.limits.iter().all(|(key, most)| limits.get(key) == Some(most))
            }
            (key, ..) => {
                let shown = self.show(key, row);
                let is_listed = |item: &str| shown.split(',').any(|part| part.eq_ignore_ascii_case(item));
                shown.eq_ignore_ascii_case(&term.value) || term.items().any(is_listed)
            }
        }
    }

    fn inherits(self) -> bool {
        !self.statement.has(Switch::WithoutParent) && !self.statement.has(Switch::WithoutParentLimits)
    }

    fn of_association(self, key: &Key, row: &Row<'a>) -> Option<String> {
        let ((name, association), book) = (row.association?, &self.policy.book);
        let above = account_above(name, association).filter(|_| !self.statement.has(Switch::WithoutParent));
        let indent = if self.statement.has(Switch::Tree) { row.depth } else { 0 };
        Some(match key {
            Key::Account => format!("{:indent$}{}", "", name.account),
            Key::User => or_empty(name.user.as_ref()),
            Key::Partition => or_empty(name.partition.as_ref()),
            Key::Id => association.id.to_string(),
            Key::Parent => or_empty(above.filter(|_| name.user.is_none())),
            Key::ParentId => above
                .and_then(|it| book.associations.get(&AssociationKey::of_account(it)))
                .map_or(0, |it| it.id)
                .to_string(),
            Key::Lineage => book.path(name),
            Key::Shares => match association.shares {
                Shares::Own(shares) => shares.to_string(),
                Shares::Parent => "parent".into(),
            },
            Key::Priority => {
                or_empty(if self.inherits() { book.priority(name) } else { association.priority })
            }
            Key::DefaultQos => or_empty(if self.inherits() {
                book.default_qos(name)
            } else {
                association.default_qos.as_ref()
            }),
            Key::Qos => joined(self.qos_list(name, association)),
            Key::QosIds => {
                let ids = self
                    .qos_list(name, association)
                    .into_iter()
                    .filter_map(|it| Some(book.qos.get(&*it)?.id));
                joined(ids.collect::<BTreeSet<_>>())
            }
            Key::Comment => or_empty(association.comment.as_ref()),
            Key::Coordinators => joined(self.coordination(name)),
            Key::RawUsage
                if self.rights.may_see_usage(name.user.as_deref().unwrap_or(""), Some(&name.account)) =>
            {
                (self.usage.raw(Meter::Association(association.id)) as u64).to_string()
            }
            Key::Description => self.account(row)?.description.to_string(),
            Key::Organization => self.account(row)?.organization.to_string(),
            Key::Flags => if self.account(row)?.users_coordinate { "UsersAreCoords" } else { "None" }.into(),
            Key::AdminLevel => LEVELS[self.user(row)?.level as usize].0.into(),
            Key::DefaultAccount => or_empty(self.user(row)?.default_account.as_ref()),
            Key::DefaultWckey => or_empty(self.user(row)?.default_wckey.as_ref()),
            Key::Wckey => joined(&self.user(row)?.wckeys),
            Key::Problem if self.statement.entity == Entity::Problem => "Account has no users".into(),
            _ => return None,
        })
    }

    fn qos_list(self, key: &AssociationKey, association: &Association) -> BTreeSet<String> {
        let (book, is_raw) = (&self.policy.book, self.statement.has(Switch::WithRawQos));
        if self.inherits() && !is_raw {
            return book.allowed_qos(key).iter().map(Text::to_string).collect();
        }
        let mut names = BTreeSet::new();
        let above = book.lineage(key).skip(1).map(|(_, it)| it).filter(|_| self.inherits());
        for list in std::iter::once(association).chain(above).map(|it| &it.qos) {
            names.extend(list.own.iter().flatten().map(Text::to_string));
            names.extend(list.added.iter().map(|name| format!("{}{name}", if is_raw { "+" } else { "" })));
            names.extend(list.removed.iter().filter(|_| is_raw).map(|name| format!("-{name}")));
            if list.own.is_some() {
                break;
            }
        }
        names
    }

    fn of_qos(self, key: &Key, (name, qos): (&Text, &Qos)) -> Option<String> {
        Some(match key {
            Key::Name => name.to_string(),
            Key::Id => qos.id.to_string(),
            Key::Description => qos.description.to_string(),
            Key::Priority => qos.priority.to_string(),
            Key::GraceTime => qos.grace_time.to_string(),
            Key::Flags => joined(
                QOS_FLAGS.iter().filter(|(_, it, _)| it.is_some_and(|it| qos.has(it))).map(|row| row.0),
            ),
            Key::Preempt => joined(&qos.preempt),
            Key::PreemptExemptTime => or_empty(qos.preempt_exempt_time),
            Key::PreemptMode => {
                let mode =
                    PREEMPT_MODES.iter().find(|&&(_, mode)| Some(mode) == qos.preempt_mode).map(|row| row.0);
                let within = qos.preempt_within.then_some("within");
                joined(within.into_iter().chain(mode.or(within.is_none().then_some("cluster"))))
            }
            Key::UsageFactor => format!("{:.6}", qos.usage_factor()),
            Key::LimitFactor => or_empty(qos.limit_factor.map(|factor| format!("{:.6}", factor.0))),
            Key::RawUsage if self.rights.may_see_usage("", None) => {
                (self.usage.raw(Meter::Qos(qos.id)) as u64).to_string()
            }
            _ => return None,
        })
    }

    fn of_other(self, key: &Key, row: &Row<'a>) -> Option<String> {
        let config = &self.policy.config;
        let kind = || row.tres.as_ref().map(|(tres, _)| tres.to_string());
        let may_see_nodes = !config.private_data.nodes || self.rights.is_operator();
        Some(match key {
            Key::Cluster => config.cluster_name.to_string(),
            Key::ControlHost => config.controllers.first()?.address.to_string(),
            Key::ControlPort => config.controller_port.to_string(),
            Key::Rpc => RPC.into(),
            Key::NodeCount if may_see_nodes => config.nodes.len().to_string(),
            Key::NodeNames if may_see_nodes => {
                hostlist::compress(config.nodes.iter().map(|node| &*node.name))
            }
            Key::Tres if may_see_nodes => self.policy.capacity(None).to_string(),
            Key::Action => row.transaction?.action.to_string(),
            Key::Actor => row.transaction?.actor.to_string(),
            Key::Where => row.transaction?.conditions.to_string(),
            Key::Info => row.transaction?.settings.to_string(),
            Key::Type => kind()?.split('/').next()?.into(),
            Key::Name => kind()?.split_once('/')?.1.into(),
            Key::Id => row.tres.as_ref()?.1.to_string(),
            _ => return None,
        })
    }
}

pub fn show_limit(limits: &Limits, limit: Limit, only: Option<&Tres>) -> String {
    let set =
        limits.iter().filter(|((kind, tres), _)| *kind == limit && (only.is_none() || only == tres.as_ref()));
    joined(set.map(|((_, tres), &most)| match tres {
        Some(tres) if only.is_none() => format!("{tres}={}", tres.spell(most)),
        None if limit.counts_time() => wall_time(most),
        _ => most.to_string(),
    }))
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
