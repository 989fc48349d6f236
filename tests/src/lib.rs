//! Snapshot, end-to-end and property tests of kdsl.
