//! Every word that `sacctmgr` takes after an entity: what can be set, selected by and shown.

use muster_model::{ParseError, Tres};

use crate::{LIMIT_NAMES, Limit, LimitName, OLD_LIMIT_NAMES, Reach};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entity {
    Account,
    Association,
    Cluster,
    Coordinator,
    Problem,
    Qos,
    Transaction,
    Tres,
    User,
    Wckey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Account,
    Action,
    Actor,
    AdminLevel,
    Cluster,
    Comment,
    ControlHost,
    ControlPort,
    Coordinators,
    DefaultAccount,
    DefaultQos,
    DefaultWckey,
    Description,
    End,
    Flags,
    Format,
    GraceTime,
    Id,
    Info,
    /// With a resource, one of the names from before TRES.
    Limit(Limit, Option<Tres>),
    LimitFactor,
    Lineage,
    Name,
    NewName,
    NodeCount,
    NodeNames,
    Organization,
    Parent,
    ParentId,
    Partition,
    Preempt,
    PreemptExemptTime,
    PreemptMode,
    Priority,
    Problem,
    Qos,
    QosIds,
    RawUsage,
    Rpc,
    Shares,
    Start,
    Time,
    Tres,
    Type,
    UsageFactor,
    User,
    Wckey,
    Where,
    /// A setting is accepted with a warning, and a column is empty.
    NoEffect,
    /// A setting is an error, and a column is empty.
    Refused,
}

/// A bare word that changes what a list holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    OnlyDefaults,
    Tree,
    WithAssoc,
    WithCoord,
    WithRawQos,
    WithSubAccounts,
    WithoutLimits,
    WithoutParent,
    WithoutParentLimits,
    NoEffect,
}

#[derive(Clone, Debug)]
pub struct Word {
    pub key: Key,
    /// The first is the one in messages. Any may be cut short.
    pub names: &'static [&'static str],
    pub head: &'static str,
    pub width: i32,
    /// What it means, or why it does nothing.
    pub about: &'static str,
}

const fn word(
    key: Key,
    names: &'static [&'static str],
    head: &'static str,
    width: i32,
    about: &'static str,
) -> Word {
    Word { key, names, head, width, about }
}

const ALONE: &str = "a cluster stands alone, in no federation";

#[rustfmt::skip]
pub const ENTITIES: &[(Entity, &[&str], &str)] = &[
    (Entity::Account, &["account", "accounts", "acct"], "add, modify, delete and list"),
    (Entity::Association, &["association", "associations"], "list; change them through a user, an account or the cluster"),
    (Entity::Cluster, &["cluster", "clusters"], "modify and list this one, whose association is the root account's"),
    (Entity::Coordinator, &["coordinator", "coordinators"], "add and delete; list them with WithCoord"),
    (Entity::Problem, &["problem", "problems"], "list the accounts that have neither users nor accounts beneath them"),
    (Entity::Qos, &["qos"], "add, modify, delete and list"),
    (Entity::Transaction, &["transaction", "transactions", "txn"], "list the last 10,000 changes"),
    (Entity::Tres, &["tres"], "list the resources that limits can count"),
    (Entity::User, &["user", "users"], "add, modify, delete and list"),
    (Entity::Wckey, &["wckey", "wckeys"], "list; add and delete them through a user"),
];

#[rustfmt::skip]
pub const SWITCHES: &[(Switch, &str, usize, &str)] = &[
    (Switch::OnlyDefaults, "OnlyDefaults", 5, "only the associations in users' default accounts"),
    (Switch::Tree, "Tree", 4, "indent accounts by their depth"),
    (Switch::WithAssoc, "WithAssociations", 5, "a row for each association of a user or an account"),
    (Switch::WithCoord, "WithCoordinators", 5, "a column of coordinators"),
    (Switch::WithRawQos, "WithRawQOSLevel", 5, "QOS lists as they were set, with + and -"),
    (Switch::WithSubAccounts, "WithSubAccounts", 5, "the accounts beneath those named too"),
    (Switch::WithoutLimits, "WOLimits", 4, "no columns of limits"),
    (Switch::WithoutParent, "WOPInfo", 4, "no parents, and nothing that is inherited"),
    (Switch::WithoutParentLimits, "WOPLimits", 4, "nothing that is inherited"),
    (Switch::NoEffect, "WithDeleted", 5, "what is deleted is gone; the transactions and the jobs' history keep its name"),
    (Switch::NoEffect, "WithFederation", 5, ALONE),
];

#[rustfmt::skip]
const WORDS: &[Word] = &[
    word(Key::Account, &["Account", "Accounts", "Acct"], "Account", 10, "an account's name"),
    word(Key::Action, &["Action", "Actions"], "Action", 20, "what a transaction did"),
    word(Key::Actor, &["Actor", "Actors"], "Actor", 10, "who made a transaction"),
    word(Key::AdminLevel, &["AdminLevel"], "Admin", 9, "None, Operator or Administrator"),
    word(Key::Cluster, &["Cluster", "Clusters"], "Cluster", 10, "this cluster's name"),
    word(Key::Coordinators, &["Coordinators"], "Coord Accounts", 20, "an account's coordinators, or the accounts of one"),
    word(Key::Comment, &["Comment"], "Comment", 20, "any text, on an association"),
    word(Key::ControlHost, &["ControlHost"], "ControlHost", 15, "the controller's address"),
    word(Key::ControlPort, &["ControlPort"], "ControlPort", 12, "the controller's port"),
    word(Key::DefaultAccount, &["DefaultAccount", "DefAcct"], "Def Acct", 10, "the account of a job that names none"),
    word(Key::DefaultQos, &["DefaultQOS", "DefQOS"], "Def QOS", 9, "the QOS of a job that names none"),
    word(Key::DefaultWckey, &["DefaultWCKey", "DefWCKey"], "Def WCKey", 10, "the wckey of a job that names none"),
    word(Key::Description, &["Description", "Descriptions"], "Descr", 20, "any text, on an account or a QOS"),
    word(Key::End, &["End"], "End", 19, "only transactions before this time"),
    word(Key::Shares, &["Fairshare", "Share", "Shares"], "Share", 9, "shares among its siblings, or parent"),
    word(Key::Flags, &["Flags"], "Flags", 20, "of a QOS, or UsersAreCoords on an account; takes += and -="),
    word(Key::Format, &["Format"], "", 0, "the columns of a list: NAME[%WIDTH],..."),
    word(Key::GraceTime, &["GraceTime"], "GraceTime", 10, "seconds that a preempted job has to end"),
    word(Key::Id, &["ID", "IDs"], "ID", 6, "the number of an association, a QOS or a resource"),
    word(Key::Info, &["Info"], "Info", 20, "what a transaction set"),
    word(Key::LimitFactor, &["LimitFactor"], "LimitFactor", 11, "multiplies its jobs' associations' limits on resources"),
    word(Key::Lineage, &["Lineage"], "Lineage", -20, "the path from the root account"),
    word(Key::Name, &["Name", "Names"], "Name", 10, "the entity's own name; a bare word is one too"),
    word(Key::NewName, &["NewName"], "", 0, "renames a user"),
    word(Key::NodeCount, &["NodeCount"], "NodeCount", 9, "how many nodes the cluster has"),
    word(Key::NodeNames, &["NodeNames"], "NodeName", -15, "the cluster's nodes"),
    word(Key::Organization, &["Organization", "Organizations"], "Org", 20, "any text, on an account"),
    word(Key::Partition, &["Partition", "Partitions"], "Partition", 10, "the one partition that an association is for"),
    word(Key::Parent, &["Parent", "Parents", "ParentName"], "ParentName", 10, "the account above"),
    word(Key::ParentId, &["ParentID"], "ParentID", 8, "the number of the association above"),
    word(Key::Preempt, &["Preempt"], "Preempt", 10, "the QOS whose jobs it may preempt; takes += and -="),
    word(Key::PreemptExemptTime, &["PreemptExemptTime"], "PreemptExemptTime", 19, "how long its jobs run before they can be preempted"),
    word(Key::PreemptMode, &["PreemptMode"], "PreemptMode", 11, "cluster, cancel, requeue or suspend; within has no effect"),
    word(Key::Priority, &["Priority"], "Priority", 10, "for PriorityWeightQOS or PriorityWeightAssoc"),
    word(Key::Problem, &["Problem"], "Problem", 40, "what is amiss"),
    word(Key::Qos, &["QOS", "QosLevel"], "QOS", 20, "the QOS that an association may use; takes += and -="),
    word(Key::QosIds, &["QosRaw"], "QOS_RAW", 10, "the same by number"),
    word(Key::RawUsage, &["RawUsage"], "RawUsage", 11, "usage in billed seconds; 0 resets it"),
    word(Key::Rpc, &["RPC"], "RPC", 5, "Slurm's number for the protocol of 24.11"),
    word(Key::Start, &["Start"], "Start", 19, "only transactions from this time on"),
    word(Key::Time, &["TimeStamp", "Time"], "Time", 19, "when a transaction was made"),
    word(Key::Tres, &["TRES"], "TRES", 20, "all that the cluster has"),
    word(Key::Type, &["Type", "Types"], "Type", 8, "the kind of a resource"),
    word(Key::User, &["User", "Users"], "User", 10, "a login name"),
    word(Key::UsageFactor, &["UsageFactor"], "UsageFactor", 11, "what a second of its jobs counts for"),
    word(Key::Wckey, &["WCKeys", "WCKey"], "WCKey", 10, "a user's wckeys; takes += and -="),
    word(Key::Where, &["Where"], "Where", 20, "what a transaction selected"),
    word(Key::NoEffect, &["Classification"], "Class", 9, "nothing depends on the class of a cluster"),
    word(Key::NoEffect, &["MinPrioThreshold"], "MinPrioThres", 12, "every job at the head of the queue gets a reservation"),
    word(Key::Refused, &["Features"], "Features", 20, ALONE),
    word(Key::Refused, &["Federation"], "Federation", 10, ALONE),
    word(Key::Refused, &["FedState"], "FedState", 12, ALONE),
    word(Key::Refused, &["FedStateRaw"], "FedStateRaw", 11, ALONE),
    word(Key::Refused, &["UsageThreshold"], "UsageThres", 10, "low fair-share lowers a job's priority, and never holds it"),
];

pub fn words() -> impl Iterator<Item = Word> {
    let limit = |name: &LimitName, tres| {
        word(Key::Limit(name.limit, tres), name.names, name.names[0], name.width, name.about)
    };
    let old = OLD_LIMIT_NAMES.iter().map(move |(name, tres)| limit(name, Some(tres.clone())));
    WORDS.iter().cloned().chain(LIMIT_NAMES.iter().map(move |name| limit(name, None))).chain(old)
}

pub fn abbreviates(typed: &str, name: &str) -> bool {
    !typed.is_empty() && name.get(..typed.len()).is_some_and(|start| start.eq_ignore_ascii_case(typed))
}

/// The word with this name, or else all that begin so.
fn candidates(typed: &str) -> Vec<Word> {
    let exact = words().find(|word| word.names.iter().any(|name| name.eq_ignore_ascii_case(typed)));
    let begun = || words().filter(|word| word.names.iter().any(|name| abbreviates(typed, name))).collect();
    exact.map_or_else(begun, |word| vec![word])
}

/// A column that is cut short is the first that begins so.
pub fn column(typed: &str) -> Option<Word> {
    let mut word = candidates(typed).into_iter().next()?;
    let is_per_user = typed.to_lowercase().ends_with("pu") || typed.to_lowercase().contains("peru");
    if let Key::Limit(limit @ Limit(Reach::User, _), None) = word.key
        && limit.suits_associations()
        && !is_per_user
    {
        (word.head, word.width) = (limit.name(false), word.width - 2);
    }
    Some(word)
}

impl Entity {
    pub fn named(typed: &str) -> Option<Self> {
        let found = ENTITIES.iter().find(|(_, names, _)| names.iter().any(|name| abbreviates(typed, name)));
        found.map(|&(entity, ..)| entity)
    }

    pub fn name(self) -> &'static str {
        ENTITIES.iter().find(|(entity, ..)| *entity == self).map_or("", |(_, names, _)| names[0])
    }

    /// The key that a bare word is a value of.
    pub fn name_key(self) -> Key {
        match self {
            Self::Account => Key::Account,
            Self::Cluster => Key::Cluster,
            Self::Association | Self::Transaction => Key::Id,
            Self::Coordinator | Self::User => Key::User,
            Self::Wckey => Key::Wckey,
            Self::Problem | Self::Qos | Self::Tres => Key::Name,
        }
    }

    /// A setting or a condition. One that is cut short has to be the only one that begins so.
    pub fn word(self, typed: &str) -> Result<Word, ParseError> {
        let mut found = candidates(typed);
        found.retain(|word| self.takes(&word.key));
        match &found[..] {
            [word] if word.key == Key::Name => Ok(Word { key: self.name_key(), ..word.clone() }),
            [word] => Ok(word.clone()),
            [] => Err(ParseError(format!("Unknown option: {typed} (for {})", self.name()))),
            _ => {
                let names: Vec<&str> = found.iter().map(|word| word.names[0]).collect();
                Err(ParseError(format!("Unknown option: {typed} (it could be {})", names.join(", "))))
            }
        }
    }

    fn takes(self, key: &Key) -> bool {
        use Entity::{
            Account, Association, Cluster, Coordinator, Problem, Qos, Transaction, Tres, User, Wckey,
        };
        let has_association = matches!(self, Account | Association | Cluster | User);
        match key {
            Key::Name | Key::Cluster | Key::Format | Key::NoEffect | Key::Refused => true,
            Key::Limit(limit, _) => self == Qos || (has_association && limit.suits_associations()),
            Key::Priority | Key::RawUsage => has_association || self == Qos,
            Key::Id => has_association || matches!(self, Qos | Tres),
            Key::Shares | Key::DefaultQos | Key::Qos | Key::Comment => has_association,
            Key::Partition | Key::Parent => has_association && self != Cluster,
            Key::Account => {
                matches!(self, Account | Association | Coordinator | Problem | Transaction | User)
            }
            Key::User => {
                matches!(self, Account | Association | Coordinator | Problem | Transaction | User | Wckey)
            }
            Key::Description | Key::Flags => matches!(self, Account | Qos),
            Key::Organization => self == Account,
            Key::AdminLevel | Key::DefaultAccount | Key::DefaultWckey | Key::NewName | Key::Coordinators => {
                self == User
            }
            Key::Wckey => matches!(self, User | Wckey),
            Key::GraceTime | Key::LimitFactor | Key::UsageFactor => self == Qos,
            Key::Preempt | Key::PreemptExemptTime | Key::PreemptMode => self == Qos,
            Key::Action | Key::Actor | Key::Start | Key::End => self == Transaction,
            Key::Rpc => self == Cluster,
            Key::Type => self == Tres,
            _ => false,
        }
    }
}
