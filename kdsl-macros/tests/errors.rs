//! What `#[kernel]` says of a signature that it can't take.

/// One file holds every case, since each file costs a run of the compiler.
#[test]
fn each_error_points_at_its_cause() {
    trybuild::TestCases::new().compile_fail("tests/ui/signatures.rs");
}
