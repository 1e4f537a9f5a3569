//! Who may charge what to whom: accounts, users, the associations between them, and QOS.

use std::collections::BTreeSet;

use foldhash::HashMap;
use imbl::OrdMap;
use minicbor::{Decode, Encode};
use muster_model::{Identity, JobSpec, Shared, Text, Time, Uid};

use crate::{Limits, Meter, NORMAL, Qos, QosFlag, Reach};

/// The account at the top, whose association is the cluster's, and the user who is always an administrator.
pub const ROOT: &str = "root";

/// How many accounts may stand one above the other.
pub const MOST_DEPTH: usize = 64;

/// How many of the latest transactions are kept.
pub const MOST_TRANSACTIONS: u64 = 10_000;

/// Cheap to clone. The names of accounts and QOS are in small letters.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Book {
    #[cbor(n(0), with = "crate::stored::map")]
    pub accounts: OrdMap<Text, Account>,
    #[cbor(n(1), with = "crate::stored::map")]
    pub users: OrdMap<Text, Shared<User>>,
    #[cbor(n(2), with = "crate::stored::map")]
    pub associations: OrdMap<AssociationKey, Shared<Association>>,
    #[cbor(n(3), with = "crate::stored::map")]
    pub qos: OrdMap<Text, Shared<Qos>>,
    /// The highest ids ever given.
    #[n(4)]
    pub last_association: u32,
    #[n(5)]
    pub last_qos: u32,
    /// Who changed what, numbered from the first change on.
    #[cbor(n(6), with = "crate::stored::map")]
    pub transactions: OrdMap<u64, Shared<Transaction>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Transaction {
    #[n(0)]
    pub at: Time,
    #[n(1)]
    pub actor: Text,
    /// As Slurm words it: `Add Users`.
    #[n(2)]
    pub action: Text,
    #[n(3)]
    pub conditions: Text,
    #[n(4)]
    pub settings: Text,
}

/// One entry of the book as it is from now on. `None` removes it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Change {
    #[n(0)]
    Account(#[n(0)] Text, #[n(1)] Option<Account>),
    #[n(1)]
    User(#[n(0)] Text, #[n(1)] Option<Shared<User>>),
    #[n(2)]
    Association(#[n(0)] AssociationKey, #[n(1)] Option<Shared<Association>>),
    #[n(3)]
    Qos(#[n(0)] Text, #[n(1)] Option<Shared<Qos>>),
    #[n(4)]
    Logged(#[n(0)] Shared<Transaction>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Account {
    #[n(0)]
    pub description: Text,
    #[n(1)]
    pub organization: Text,
    /// `UsersAreCoords`.
    #[n(2)]
    pub users_coordinate: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct User {
    #[n(0)]
    pub level: AdminLevel,
    #[n(1)]
    pub default_account: Option<Text>,
    #[n(2)]
    pub default_wckey: Option<Text>,
    #[n(3)]
    pub wckeys: BTreeSet<Text>,
    /// These accounts, and all beneath them.
    #[n(4)]
    pub coordinates: BTreeSet<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum AdminLevel {
    #[default]
    #[n(0)]
    None,
    #[n(1)]
    Operator,
    #[n(2)]
    Administrator,
}

/// An account's own association sorts before those of its users.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct AssociationKey {
    #[n(0)]
    pub account: Text,
    #[n(1)]
    pub user: Option<Text>,
    #[n(2)]
    pub partition: Option<Text>,
}

/// What is unset is inherited, apart from the shares and the limits of [`Reach::Group`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Association {
    #[n(0)]
    pub id: u32,
    /// Of an account's own association, the account above.
    #[n(1)]
    pub parent: Option<Text>,
    #[n(2)]
    pub shares: Shares,
    #[n(3)]
    pub priority: Option<u32>,
    #[n(4)]
    pub default_qos: Option<Text>,
    #[n(5)]
    pub qos: QosList,
    #[n(6)]
    pub limits: Limits,
    #[n(7)]
    pub comment: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Shares {
    #[n(0)]
    Own(#[n(0)] u32),
    /// A user is ranked as the account is, and an account's members as if they were its parent's.
    #[n(1)]
    Parent,
}

/// The QOS that an association may use: a list of its own or its parent's, with some more and some fewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct QosList {
    #[n(0)]
    pub own: Option<BTreeSet<Text>>,
    #[n(1)]
    pub added: BTreeSet<Text>,
    #[n(2)]
    pub removed: BTreeSet<Text>,
}

impl Default for Shares {
    fn default() -> Self {
        Self::Own(1)
    }
}

impl Default for Book {
    fn default() -> Self {
        let root = Text::from(ROOT);
        let account = Account {
            description: "default root account".into(),
            organization: root.clone(),
            users_coordinate: false,
        };
        let user =
            User { level: AdminLevel::Administrator, default_account: Some(root.clone()), ..User::default() };
        let qos = QosList { own: Some([NORMAL.into()].into()), ..QosList::default() };
        let top = Association { id: 1, qos, ..Association::default() };
        let own = Association { id: 2, ..Association::default() };
        let normal = Qos { id: 1, description: "Normal QOS default".into(), ..Qos::default() };
        let associations =
            [(AssociationKey::of_account(&root), top), (AssociationKey::of_user(&root, &root), own)];
        Self {
            accounts: OrdMap::unit(root.clone(), account),
            users: OrdMap::unit(root, user.into()),
            associations: associations.into_iter().map(|(key, entry)| (key, Shared::new(entry))).collect(),
            qos: OrdMap::unit(NORMAL.into(), normal.into()),
            last_association: 2,
            last_qos: 1,
            transactions: OrdMap::new(),
        }
    }
}

impl AssociationKey {
    pub fn of_account(account: &Text) -> Self {
        Self { account: account.clone(), user: None, partition: None }
    }

    pub fn of_user(account: &Text, user: &Text) -> Self {
        Self { user: Some(user.clone()), ..Self::of_account(account) }
    }
}

impl Book {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Account(name, account) => put(&mut self.accounts, name, account),
            Change::User(name, user) => put(&mut self.users, name, user),
            Change::Association(key, association) => {
                self.last_association = self.last_association.max(association.as_ref().map_or(0, |it| it.id));
                put(&mut self.associations, key, association);
            }
            Change::Qos(name, qos) => {
                self.last_qos = self.last_qos.max(qos.as_ref().map_or(0, |it| it.id));
                put(&mut self.qos, name, qos);
            }
            Change::Logged(transaction) => {
                let number = self.transactions.get_max().map_or(0, |(last, _)| last + 1);
                self.transactions.insert(number, transaction.clone());
                number.checked_sub(MOST_TRANSACTIONS).map(|oldest| self.transactions.remove(&oldest));
            }
        }
    }

    /// Whether nobody has ever changed it.
    pub fn is_pristine(&self) -> bool {
        self.transactions.is_empty()
    }

    /// `None` if the job names a QOS that is not in the book.
    pub fn qos_of(&self, spec: &JobSpec) -> Option<&Qos> {
        self.qos.get(spec.labels.qos.as_deref().unwrap_or(NORMAL)).map(|qos| &**qos)
    }

    /// Whether `account` is `ancestor` or lies beneath it.
    pub fn is_within(&self, account: &Text, ancestor: &str) -> bool {
        self.lineage(&AssociationKey::of_account(account)).any(|(key, _)| *key.account == *ancestor)
    }

    /// Every association with its depth: an account, then its users, then the accounts beneath it.
    pub fn tree(&self) -> Vec<(usize, &AssociationKey, &Association)> {
        let all: Vec<_> = self.associations.iter().map(|(key, association)| (key, &**association)).collect();
        let mut children: HashMap<Option<&str>, Vec<&[_]>> = HashMap::default();
        for account in all.chunk_by(|one, other| one.0.account == other.0.account) {
            children.entry(account[0].1.parent.as_deref()).or_default().push(account);
        }
        let beneath = |parent, depth| {
            children.get(&parent).into_iter().flatten().rev().map(move |&account| (depth, account))
        };
        let (mut tree, mut stack) = (Vec::with_capacity(all.len()), Vec::from_iter(beneath(None, 0)));
        while let Some((depth, account)) = stack.pop() {
            tree.extend(account.iter().map(|&(key, it)| (depth + usize::from(key.user.is_some()), key, it)));
            stack.extend(beneath(Some(&account[0].0.account), depth + 1));
        }
        tree
    }

    /// A user's associations in one account: that for every partition first, if there is one.
    pub fn associations_of(
        &self,
        user: &Text,
        account: &Text,
    ) -> impl Iterator<Item = (&AssociationKey, &Shared<Association>)> + use<'_> {
        let first = AssociationKey::of_user(account, user);
        let from = self.associations.range(first.clone()..);
        from.take_while(move |(key, _)| key.account == first.account && key.user == first.user)
    }

    pub fn is_member(&self, user: &Text, account: &Text) -> bool {
        self.associations_of(user, account).next().is_some()
    }

    /// An association and those above it, up to the cluster's.
    pub fn lineage(
        &self,
        key: &AssociationKey,
    ) -> impl Iterator<Item = (&AssociationKey, &Association)> + Clone + use<'_> {
        let entry = |key: &AssociationKey| self.associations.get_key_value(key).map(|(key, it)| (key, &**it));
        std::iter::successors(entry(key), move |&(key, association)| {
            entry(&AssociationKey::of_account(account_above(key, association)?))
        })
    }

    /// An account's own association, then those of its users.
    pub fn associations_in(
        &self,
        account: &Text,
    ) -> impl Iterator<Item = (&AssociationKey, &Shared<Association>)> + use<'_> {
        let account = account.clone();
        let from = self.associations.range(AssociationKey::of_account(&account)..);
        from.take_while(move |(key, _)| key.account == account)
    }

    /// Slurm's lineage: `/science/chem/0-ann/`.
    pub fn path(&self, key: &AssociationKey) -> String {
        let part = |(key, _): (&AssociationKey, _)| match (&key.user, &key.partition) {
            (Some(user), Some(partition)) => format!("0-{user}/{partition}/"),
            (Some(user), None) => format!("0-{user}/"),
            _ if *key.account == *ROOT => "/".into(),
            _ => format!("{}/", key.account),
        };
        self.lineage(key).map(part).fold(String::new(), |below, part| part + &below)
    }

    /// Those whose usage never fades.
    pub fn lasting_meters(&self) -> Vec<Meter> {
        self.qos.values().filter(|qos| qos.has(QosFlag::NoDecay)).map(|qos| Meter::Qos(qos.id)).collect()
    }

    pub fn allowed_qos(&self, key: &AssociationKey) -> BTreeSet<Text> {
        let lists: Vec<&QosList> = self.lineage(key).map(|(_, association)| &association.qos).collect();
        lists.iter().rev().fold(BTreeSet::new(), |inherited, list| {
            &(list.own.as_ref().unwrap_or(&inherited) | &list.added) - &list.removed
        })
    }

    pub fn default_qos(&self, key: &AssociationKey) -> Option<&Text> {
        self.lineage(key).find_map(|(_, association)| association.default_qos.as_ref())
    }

    pub fn priority(&self, key: &AssociationKey) -> Option<u32> {
        self.lineage(key).find_map(|(_, association)| association.priority)
    }

    /// Its own limits, and those that it inherits.
    pub fn limits(&self, key: &AssociationKey) -> Limits {
        let mut limits = Limits::new();
        for (height, (_, association)) in self.lineage(key).enumerate() {
            let passed_on =
                association.limits.iter().filter(|((limit, _), _)| height == 0 || limit.0 != Reach::Group);
            for (limit, &most) in passed_on {
                limits.entry(limit.clone()).or_insert(most);
            }
        }
        limits
    }

    /// `admins` are administrators whatever the book says. Slurm's entry for root gives nobody else that rank.
    pub fn level_of(&self, who: &Identity, admins: &[Uid]) -> AdminLevel {
        if admins.contains(&who.uid) {
            return AdminLevel::Administrator;
        }
        self.users.get(&who.user).filter(|_| *who.user != *ROOT).map_or(AdminLevel::None, |user| user.level)
    }

    pub fn coordinates(&self, name: &Text, account: &Text) -> bool {
        let Some(user) = self.users.get(name) else { return false };
        self.lineage(&AssociationKey::of_account(account)).any(|(key, _)| {
            let is_open = self.accounts.get(&key.account).is_some_and(|account| account.users_coordinate);
            user.coordinates.contains(&key.account) || (is_open && self.is_member(name, &key.account))
        })
    }
}

/// The account whose own association is the parent of this one.
pub fn account_above<'a>(key: &'a AssociationKey, association: &'a Association) -> Option<&'a Text> {
    if key.user.is_some() { Some(&key.account) } else { association.parent.as_ref() }
}

fn put<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: &K, value: &Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
}
