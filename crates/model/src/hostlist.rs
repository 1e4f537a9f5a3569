//! Host lists such as `n[01-04],gpu7`.
