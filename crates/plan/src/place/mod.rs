//! Where a request fits: the machine, the ledger, shapes, node selection and task layout.
