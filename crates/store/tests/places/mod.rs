//! Runs a test once on each kind of store.

#[path = "../../../../tests/common/postgres.rs"]
pub mod postgres;

/// Each name is a function that takes the place of a new store.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use muster_store::Place;

            #[test]
            fn on_sqlite() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&Place::in_folder(folder.path()));
            }

            #[test]
            fn on_postgresql() {
                let server = crate::places::postgres::Postgres::on_loopback();
                super::$test(&Place::on_server(&server.url(), None).unwrap());
            }
        }
    )*};
}
pub(crate) use on_both_stores;
