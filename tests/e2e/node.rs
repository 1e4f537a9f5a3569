//! Scripts and steps on the nodes.
