//! What one person may see and do.

use muster_config::PrivateData;
use muster_model::{Identity, Text, Uid};

use crate::{AdminLevel, Book};

#[derive(Clone, Debug)]
pub struct Rights {
    pub uid: Uid,
    pub user: Text,
    level: AdminLevel,
    private: PrivateData,
    book: Book,
}

impl Rights {
    /// `admins` are administrators whatever the book says.
    pub fn new(who: &Identity, admins: &[Uid], private: PrivateData, book: &Book) -> Self {
        let level = book.level_of(who, admins);
        Self { uid: who.uid, user: who.user.clone(), level, private, book: book.clone() }
    }

    pub fn is_admin(&self) -> bool {
        self.level == AdminLevel::Administrator
    }

    pub fn is_operator(&self) -> bool {
        self.level >= AdminLevel::Operator
    }

    pub fn coordinates(&self, account: &Text) -> bool {
        self.book.coordinates(&self.user, account)
    }

    pub fn may_see_job(&self, owner: Uid, account: Option<&Text>) -> bool {
        !self.private.jobs || owner == self.uid || self.oversees(account)
    }

    pub fn may_see_usage(&self, user: &str, account: Option<&Text>) -> bool {
        !self.private.usage || *self.user == *user || self.oversees(account)
    }

    /// The sum of an account's usage, which its members see too.
    pub fn may_see_account_usage(&self, account: &Text) -> bool {
        !self.private.usage || self.oversees(Some(account)) || self.book.is_member(&self.user, account)
    }

    /// A user, or with an account that user's association in it.
    pub fn may_see_user(&self, user: &str, account: Option<&Text>) -> bool {
        !self.private.users || *self.user == *user || self.oversees(account)
    }

    pub fn may_see_account(&self, account: &Text) -> bool {
        !self.private.accounts || self.oversees(Some(account))
    }

    pub fn may_see_events(&self) -> bool {
        !self.private.events || self.is_operator()
    }

    /// All of them, and not only those that the person can use.
    pub fn may_see_reservations(&self) -> bool {
        !self.private.reservations || self.is_operator()
    }

    fn oversees(&self, account: Option<&Text>) -> bool {
        self.is_operator() || account.is_some_and(|account| self.coordinates(account))
    }
}
