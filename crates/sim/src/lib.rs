//! The real core under a seeded clock, network and disk.
