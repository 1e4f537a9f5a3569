//! Confinement, devices and the site's hooks.
