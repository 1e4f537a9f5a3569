//! When jobs start.
