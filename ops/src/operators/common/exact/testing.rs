//! The simulator, inputs and known answers for the operators' unit tests.

use std::{io::Write, path::Path};

use kdsl::{DType, Target};
use kdsl_runtime::{Device, Nvrtc};
use serde_json::Value;

use crate::harness::{HostTensor, HostTensors, Layout};

/// An f32 tensor.
pub fn tensor(shape: &[usize], values: &[f32]) -> HostTensor {
    let layout = Layout { dtype: DType::F32, shape: shape.into() };
    HostTensor::new(layout, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

#[track_caller]
pub fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    let close = got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance);
    assert!(close && got.len() == want.len(), "{got:?} is not {want:?}");
}

/// A test vector from another project, kept in an optional folder beside the checkout.
pub struct Vector(pub Value);

impl Vector {
    /// The vectors for this ONNX operator. Without the folder there are none, and the test reports
    /// that it was skipped.
    pub fn all(op: &str) -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/vectors");
        let Ok(files) = folder.read_dir() else {
            // The test runner hides what a passing test prints with `eprintln`, but not this.
            let test = std::thread::current();
            let notice = format!(
                "SKIPPED {}: there are no known answers in ../shared/vectors\n",
                test.name().unwrap_or(op)
            );
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
            return Vec::new();
        };
        let paths = files.map(|file| file.unwrap().path());
        let vectors: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .map(|path| Self(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()))
            .filter(|vector| vector.0["op"] == op)
            .collect();
        assert!(!vectors.is_empty(), "no known answer is for {op}");
        vectors
    }

    /// Its inputs of these names, leaving out any that it lacks.
    pub fn inputs(&self, names: &[&'static str]) -> HostTensors {
        names.iter().filter_map(|&name| Some((name, read(self.0["inputs"].get(name)?)))).collect()
    }

    #[track_caller]
    pub fn assert_output(&self, name: &str, got: &[f64]) {
        let tolerance = self.0["tolerance"].as_f64().unwrap();
        assert_close(got, &read(&self.0["outputs"][name]).to_f64(), tolerance);
    }
}

fn read(entry: &Value) -> HostTensor {
    let shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).unwrap();
    tensor(&shape, &serde_json::from_value::<Vec<f32>>(entry["data"].clone()).unwrap())
}

pub fn sim() -> Device {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
    Device::sim(Target::Cuda(90)).unwrap()
}
