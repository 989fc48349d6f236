//! Building an export and calling it, to prove that it works without kdsl.

use std::{
    ffi::{c_int, c_void},
    path::{self, Path},
    process::{Command, Stdio},
};

use itertools::Itertools;
use kdsl::DType;
use libloading::Library;

use super::{
    Export,
    entry::{Point, Port},
    probe::bits,
};
use crate::{
    Cc, Device, Error, Queue, Result, Tensor,
    backend::Backend,
    error::{cause, ensure},
};

type Launcher =
    unsafe extern "C" fn(*const c_int, *const u64, *const *const u32, *mut c_void) -> c_int;

/// An export, built and loaded, with one workspace for all its sizes.
pub struct Exported<'a> {
    export: &'a Export,
    /// For each of the export's launchers.
    loaded: Vec<Loaded>,
}

struct Loaded {
    launcher: Launcher,
    ports: Vec<Port>,
    workspace: Tensor,
}

impl Export {
    /// Builds the library in the folder that [`write`](Self::write) filled, and loads it.
    ///
    /// # Safety
    /// The folder's code runs in this process, so it must be as `write` left it, and no other
    /// library may have been loaded from that path.
    pub unsafe fn build(&self, dir: &Path, device: &Device) -> Result<Exported<'_>> {
        let target = self.options()?.target;
        ensure!(
            !device.is_sim() && device.target() == target,
            Invalid,
            "an export for {target} can't run on {device}"
        );
        if target.is_cuda() {
            // CUDA kernels are exported compiled, so this needs no `make`.
            Cc::find()?.link(dir, &self.name)?;
        } else {
            make(dir)?;
        }

        let path = path::absolute(self.library(dir));
        let path = path.map_err(|error| Error::file("find", dir, &error))?;
        let failed = |error: libloading::Error| {
            Error::Compile(format!("can't load {}: {}", path.display(), cause(&error)))
        };
        // SAFETY: the caller's promise.
        let library = unsafe { Library::new(path.as_os_str()) }.map_err(failed)?;
        // It is never unloaded: OpenMP's threads outlive a call.
        let library = Box::leak(Box::new(library));
        let loaded = self.launchers()?.0.into_iter().map(|written| {
            let symbol = format!("{}_launch_arrays", written.name);
            // SAFETY: the header gives this signature.
            let launcher = *unsafe { library.get::<Launcher>(&*symbol) }.map_err(failed)?;
            let workspace = device.zeros(DType::U8, &[written.workspace_bytes])?;
            Ok(Loaded { launcher, ports: written.ports, workspace })
        });
        Ok(Exported { export: self, loaded: loaded.collect::<Result<_>>()? })
    }
}

fn make(dir: &Path) -> Result<()> {
    let mut make = Command::new("make");
    make.args(["-s", "-f", "Makefile", &format!("-j{}", rayon::current_num_threads())]);
    let made = make.current_dir(dir).stdin(Stdio::null()).output();
    let made = made.map_err(|error| Error::Unavailable(format!("`make` can't be run: {error}")))?;
    let log = String::from_utf8_lossy(&made.stderr);
    ensure!(made.status.success(), Compile, "make failed:\n{log}");
    Ok(())
}

impl Exported<'_> {
    /// Calls the C launcher with the inputs, then the outputs.
    ///
    /// # Safety
    /// The tensors must not overlap, and nothing else may use them or this value meanwhile.
    pub unsafe fn launch(&self, queue: &Queue, size: usize, tensors: &[&Tensor]) -> Result<()> {
        let entry = &self.export.forward;
        let scalars = entry.scalars.iter().map(|scalar| scalar.1).collect();
        let point = Point { sizes: vec![size; entry.sizes.len().min(1)], scalars };
        // SAFETY: the caller's promise.
        unsafe { self.call(0, queue, &point, tensors) }
    }

    /// Calls a launcher by its index. The order is the forward pass, the forward pass for training
    /// if there is one, and the backward pass.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    #[doc(hidden)]
    pub unsafe fn call(
        &self,
        launcher: usize,
        queue: &Queue,
        point: &Point,
        tensors: &[&Tensor],
    ) -> Result<()> {
        let (device, name) = (queue.require_device()?, &self.export.name);
        let found = self.export.entries().zip(&self.loaded).nth(launcher);
        let ((suffix, entry), Loaded { launcher, ports, workspace }) =
            found.ok_or_else(|| Error::Invalid(format!("`{name}` has no such launcher")))?;
        let fits = |(given, port): (&&Tensor, &Port)| {
            given.device() == Some(device)
                && given.dtype() == port.dtype
                && port
                    .dims
                    .iter()
                    .map(|dim| dim.at(&point.sizes))
                    .eq(given.shape().iter().copied())
                && given.is_contiguous()
        };
        let scalars: Vec<_> =
            point.scalars.iter().filter_map(|&scalar| Some(bits(scalar)?.1)).collect();
        ensure!(
            workspace.device() == Some(device)
                && entry.serves(&point.sizes)
                && (tensors.len(), scalars.len()) == (ports.len(), entry.scalars.len())
                && tensors.iter().zip(ports).all(fits),
            Invalid,
            "`{name}{suffix}` wasn't exported for these tensors at size {}",
            point.sizes.iter().format(", ")
        );
        let sizes = point.sizes.iter().map(|&size| size as c_int).collect_vec();
        let pointers =
            tensors.iter().copied().chain([workspace]).map(Tensor::address).collect_vec();
        let (scalars, stream) =
            (scalars.iter().map(std::ptr::from_ref).collect_vec(), queue.stream());
        let _current =
            if let Backend::Cuda(cuda) = device.backend() { Some(cuda.enter()?) } else { None };
        // SAFETY: the caller's promise, and the tensors are those that the plan was recorded for.
        let status = unsafe {
            launcher(sizes.as_ptr(), pointers.as_ptr(), scalars.as_ptr(), stream.0.cast())
        };
        ensure!(status == 0, Driver, "{name}{suffix}_launch returned {status}");
        Ok(())
    }
}
