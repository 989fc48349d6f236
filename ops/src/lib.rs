//! Operators written in kdsl, and the ops command that checks and benchmarks them.
