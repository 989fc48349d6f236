//! What the simulator counts of each tensor, and what the assembler reports.

use kdsl::{Arg, Slot};
use kdsl_ops::harness::Job;
use kdsl_runtime::{Launch, Tensor};
use kdsl_sim::{Memory, Module, Report, Traffic};
use kdsl_tests::{is_sweep, launch, sim};

use super::{GATED, NORM, SM_90};

const SECTOR: u64 = 32;

fn jobs(operator: &str, settings: &str) -> Vec<Job> {
    kdsl_tests::jobs(&format!("{operator} {settings}")).unwrap()
}

fn ptx(launch: &Launch) -> String {
    sim(90).cache().ptx(launch, SM_90).unwrap()
}

/// Runs `blocks` blocks on zeros. Only the last `tail` bytes of each tensor exist.
fn simulate(launch: &Launch, ptx: &str, blocks: u32, tail: usize) -> Report {
    let (program, mut memory) = (launch.program().unwrap(), Memory::new());
    let tensor = |param: usize| -> &Tensor { launch.args()[param].tensor().unwrap() };
    let arg = |&slot: &Slot| match slot {
        Slot::Pointer { param } => {
            let size = tensor(param).size_in_bytes();
            let address = memory.allocate(program.params[param].name, size.min(tail)).unwrap();
            memory.write(address, &vec![0; size.min(tail)]).unwrap();
            address.wrapping_sub(size.saturating_sub(tail) as u64).to_le_bytes().to_vec()
        }
        Slot::Dim { param, axis } => (tensor(param).shape()[axis] as u32).to_le_bytes().into(),
        Slot::Scalar { param } if let Arg::F32(value) = launch.args()[param] => {
            value.to_le_bytes().into()
        }
        other => panic!("these kernels take no {other:?}"),
    };
    let args: Vec<_> = program.slots.iter().map(arg).collect();
    let module = Module::parse(ptx).unwrap();
    let params = module.entry(launch.entry()).unwrap().pack(&args).unwrap();
    let grid = kdsl_sim::Launch::new([blocks, 1, 1], [program.threads as u32, 1, 1], params);
    let report = module.launch(launch.entry(), &grid, &mut memory).unwrap();
    assert_eq!(report.faults, []);
    report
}

fn traffic<'a>(report: &'a Report, name: &str) -> &'a Traffic {
    report.traffic.iter().find(|traffic| traffic.name == name).unwrap()
}

/// Each tensor moves once. Only a row of odd length touches more sectors than its bytes fill: at
/// each end, part of a word moves an element at a time.
fn assert_moves_once(operator: &str, settings: &str, large: &[&str]) {
    for job in jobs(operator, settings) {
        let launch = launch(&job, SM_90);
        let report = simulate(&launch, &ptx(&launch), launch.grid().blocks[0], usize::MAX);
        assert_eq!(report.counters.shared_bank_conflicts, 0, "{}", job.name);
        for (name, _, tensor) in launch.tensors().filter(|tensor| large.contains(&tensor.0)) {
            let (moved, bytes) = (traffic(&report, name), tensor.size_in_bytes() as u64);
            assert_eq!(moved.load_bytes + moved.store_bytes, bytes, "{name} of {}", job.name);
            let size = tensor.dtype().size() as u64;
            let row = tensor.shape()[tensor.rank() - 1] as u64 * size;
            let ends = if row.is_multiple_of(SECTOR) { 0 } else { bytes / row * 2 * 16 / size };
            let sectors = moved.load_sectors + moved.store_sectors;
            assert!(
                sectors <= bytes.div_ceil(SECTOR) + ends,
                "{sectors} for {name} of {}",
                job.name
            );
        }
    }
}

#[test]
fn the_norm_moves_each_tensor_once_in_full_sectors() {
    let large = ["input", "skip", "output", "residual"];
    assert_moves_once(NORM, "rows=9 hidden=128,768,2049,4095 dtype=f32,bf16 with=bias", &large);
    assert_moves_once(NORM, "rows=1 hidden=65536", &large);
}

#[test]
fn the_gated_bias_moves_each_tensor_once_in_full_sectors() {
    let large = ["query", "rel_pos", "output"];
    let one = "batch=1 num_heads=1 seq=256,301 head_size=64 d=8 dtype=f32,f16";
    assert_moves_once(GATED, one, &large);
    assert_moves_once(GATED, "batch=4 num_heads=2 seq=64 head_size=64 d=8 sequences=4", &large);
}

#[test]
fn no_default_spills() {
    let norms = jobs(NORM, "rows=8 hidden=4096,4095,24001,65537 dtype=f32,f16 with=bias");
    let gated = jobs(GATED, "batch=4 num_heads=12 seq=1024,2053 head_size=128 d=32 dtype=f16");
    let device = sim(90);
    for job in norms.iter().chain(&gated).step_by(if is_sweep() { 1 } else { 3 }) {
        let used = device.cache().resources(&launch(job, SM_90), SM_90).unwrap().unwrap();
        assert_eq!((used.spill_bytes, used.stack_bytes), (0, 0), "{}", job.name);
    }
}

/// Runs only the last block, on the only part of each tensor that exists: an offset that wrapped
/// would be out of bounds.
#[test]
fn tensors_past_two_billion_elements_get_64_bit_offsets() {
    let norms = jobs(NORM, "rows=1100000 hidden=4096,4095 dtype=f16 schedule=one-pass,two-pass");
    let gated =
        jobs(GATED, "batch=1,3 num_heads=16 seq=16400 head_size=64 d=8 dtype=f16 sequences=1");
    for job in norms.iter().chain(&gated) {
        let launch = launch(job, SM_90);
        let output = &job.problem.outputs["output"];
        assert!(output.elements() > 1 << 32);
        let last = ptx(&launch).replace("%ctaid.x", &(launch.grid().blocks[0] - 1).to_string());
        let stored = traffic(&simulate(&launch, &last, 1, 1 << 16), "output").store_bytes;
        assert_eq!(stored, 2 * *output.shape.last().unwrap() as u64, "{}", job.name);
    }
}
