//! What `sacctmgr`, `sshare` and `sprio` send. The controller reads `sacctmgr`'s words itself.

use minicbor::{Decode, Encode};
use muster_model::Text;

use crate::query::{Form, JobFilter};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct AccountsChange {
    #[n(0)]
    pub verb: AccountsVerb,
    /// All that follows the verb.
    #[n(1)]
    pub words: Vec<Text>,
    /// Without it, the reply says what would be changed.
    #[n(2)]
    pub commit: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum AccountsVerb {
    #[n(0)]
    Add,
    #[n(1)]
    Modify,
    #[n(2)]
    Delete,
    /// With the text of the file.
    #[n(3)]
    Load(#[n(0)] Text),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Receipt {
    #[n(0)]
    pub lines: Vec<Text>,
    #[n(1)]
    pub warnings: Vec<Text>,
    /// False if there was nothing to add, modify or delete.
    #[n(2)]
    pub is_change: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum AccountsQuery {
    /// The words after `list`: a row of heads, a row of widths, and then the rows. JSON is a stencil with no holes.
    #[n(0)]
    List {
        #[n(0)]
        words: Vec<Text>,
        #[n(1)]
        json: bool,
    },
    /// A cell for each line.
    #[n(1)]
    Dump,
    /// In the forms of a list.
    #[n(2)]
    Shares(#[n(0)] ShareFilter),
    /// A row for each partition that a job waits in.
    #[n(3)]
    Priorities(#[n(0)] Box<JobFilter>, #[n(1)] Form),
    /// The letter and the weight of each factor that has one, as `sprio -w` shows them.
    #[n(4)]
    Weights,
    /// `scontrol show assoc_mgr`, with its words: a cell for each line.
    #[n(5)]
    Levels(#[n(0)] Vec<Text>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ShareFilter {
    #[n(0)]
    pub accounts: Vec<Text>,
    /// With none, the asker alone, unless `all`.
    #[n(1)]
    pub users: Vec<Text>,
    #[n(2)]
    pub all: bool,
    #[n(3)]
    pub users_only: bool,
    /// Items of `NAME[%WIDTH]`. With none, the usual columns.
    #[n(4)]
    pub format: Vec<Text>,
    #[n(5)]
    pub long: bool,
    #[n(6)]
    pub partitions: bool,
    #[n(7)]
    pub json: bool,
}
