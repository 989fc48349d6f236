//! Modules, functions and launches.

use std::{
    ffi::{CStr, c_char, c_void},
    slice,
};

use cudarc::driver::sys::{
    CUfunction_attribute::{self, *},
    CUlaunchAttributeID::*,
    CUlaunchConfig,
};
use kdsl_sim::{Entry, FaultKind, Launch, Module};

use crate::{api, state::*, stream::Work};

/// The shared memory that a block has without opting in to more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

pub struct Function {
    module: Handle,
    entry: Entry,
    max_dynamic_shared: u32,
    large_clusters: bool,
}

/// A launch that has been submitted.
#[derive(Clone)]
pub struct Run {
    function: Handle,
    launch: Launch,
}

impl Driver {
    fn function(&mut self, handle: Handle) -> Outcome<&mut Function> {
        let card = self.current()?;
        self.functions.get(card, handle)
    }

    /// Runs a kernel after one that wrote `previous`, and gives the allocations that it wrote.
    pub fn run(
        &mut self,
        Run { function, mut launch }: Run,
        previous: &[u64],
    ) -> Outcome<Vec<u64>> {
        let card = self.current()?;
        let all =
            self.allocations.iter_mut().map(|(_, start, len)| start as u64..(start + *len) as u64);
        launch.weights = all.filter(|range| !previous.contains(&range.start)).collect();
        let function = self.functions.get(card, function)?;
        let report = self.modules.get(card, function.module)?.launch(
            &function.entry.name,
            &launch,
            &mut self.memory,
        )?;
        if let Some(fault) = report.faults.first() {
            let code = match fault.kind {
                FaultKind::OutOfBounds => CUDA_ERROR_ILLEGAL_ADDRESS,
                FaultKind::Misaligned => CUDA_ERROR_MISALIGNED_ADDRESS,
                _ => CUDA_ERROR_LAUNCH_FAILED,
            };
            return Err(Refusal(code, format!("{}: {fault}", fault.kind)));
        }
        let owner = |address: u64| self.allocations.card_of(address as Handle).unwrap_or(card);
        let local = report.traffic.iter().all(|traffic| owner(traffic.address) == card);
        require(local, CUDA_ERROR_ILLEGAL_ADDRESS, "the kernel touches another card's memory")?;
        Ok(report
            .traffic
            .iter()
            .filter(|traffic| traffic.store_bytes > 0)
            .map(|traffic| traffic.address)
            .collect())
    }
}

/// The compute capability of PTX's `.target`.
fn target_of(ptx: &str) -> Option<u32> {
    ptx.split_once(".target sm_")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A launch's shape and attributes, checked against what the function has opted in to.
///
/// # Safety
/// The config's attributes must be as many as it says.
unsafe fn describe(
    config: &CUlaunchConfig,
    function: &Function,
    capability: u32,
    params: Vec<u8>,
) -> Outcome<Launch> {
    let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
    let mut launch =
        Launch::new(grid, [config.blockDimX, config.blockDimY, config.blockDimZ], params);
    launch.shared_bytes = config.sharedMemBytes;
    for index in 0..config.numAttrs as usize {
        // SAFETY: the caller's promise, and the id says which field of the union is set.
        unsafe {
            let attribute = &*config.attrs.add(index);
            match attribute.id {
                CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                    let shape = attribute.value.clusterDim;
                    launch.cluster = Some([shape.x, shape.y, shape.z]);
                }
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                    launch.dependent = attribute.value.programmaticStreamSerializationAllowed != 0;
                }
                CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                    launch.cooperative = attribute.value.cooperative != 0;
                }
                other => return lacks(other),
            }
        }
    }
    require(
        capability >= 90 || launch.cluster.is_none() && !launch.dependent,
        CUDA_ERROR_NOT_SUPPORTED,
        "these attributes need sm_90",
    )?;
    let opted_in = launch.shared_bytes <= function.max_dynamic_shared;
    require(
        opted_in,
        CUDA_ERROR_INVALID_VALUE,
        "more dynamic shared memory than the function has opted in to",
    )?;
    let blocks: u32 = launch.cluster.or(function.entry.cluster).unwrap_or([1; 3]).iter().product();
    let portable = blocks <= PORTABLE_CLUSTER_BLOCKS || function.large_clusters;
    require(
        portable,
        CUDA_ERROR_INVALID_CLUSTER_SIZE,
        "a cluster of more than 8 blocks needs an opt-in",
    )?;
    function.entry.check(&launch)?;
    Ok(launch)
}

api! {
    fn cuModuleLoadData(driver, module: Out<'_, Handle>, image: *const u8) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        // SAFETY: PTX ends in a NUL, and a cubin's header has one.
        let text = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy();
        let is_cubin = text.starts_with("\x7fELF");
        // SAFETY: the comparison stops at the first difference, and a cubin's header gives its size.
        let matches = |cubin: &[u8]| cubin.iter().enumerate().all(|(at, &byte)| unsafe { *image.add(at) } == byte);
        let paired = driver.pairs.iter().find(|pair| is_cubin && matches(&pair.0));
        require(!is_cubin || paired.is_some(), CUDA_ERROR_NOT_SUPPORTED, "the stand-in has no PTX for this cubin")?;
        let ptx = paired.map_or(&*text, |pair| &pair.1);
        let (target, own) = (target_of(ptx).unwrap_or(0), driver.cards[card].capability);
        let is_specific = ptx.contains(&format!(".target sm_{target}a"));
        let runs = target <= own && (!is_cubin || target / 10 == own / 10) && (!is_specific || target == own);
        require(runs, CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for another card")?;
        let loaded = Module::parse(ptx)?;
        give(module, driver.modules.add(card, loaded))
    }

    fn cuModuleUnload(driver, module: Handle) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        driver.functions.retain(|_, function| function.module != module);
        driver.modules.remove(card, module).map(drop)
    }

    fn cuModuleGetFunction(driver, function: Out<'_, Handle>, module: Handle, name: *const c_char) {
        let card = driver.current()?;
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let entry = driver.modules.get(card, module)?.entry(&name);
        let entry = entry.map_err(|_| Refusal(CUDA_ERROR_NOT_FOUND, String::new()))?.clone();
        let max_dynamic_shared = DEFAULT_SHARED_BYTES.saturating_sub(entry.static_shared_bytes);
        give(function, driver.functions.add(card, Function { module, entry, max_dynamic_shared, large_clusters: false }))
    }

    fn cuFuncGetAttribute(driver, value: Out<'_, u32>, attribute: CUfunction_attribute, function: Handle) {
        let entry = &driver.function(function)?.entry;
        let required = entry.required_block.map(|shape| shape.iter().product());
        give(value, match attribute {
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => entry.static_shared_bytes,
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => entry.max_threads.or(required).unwrap_or(1024),
            _ => return lacks(attribute),
        })
    }

    fn cuFuncSetAttribute(driver, function: Handle, attribute: CUfunction_attribute, value: u32) {
        let card = &driver.cards[driver.current()?];
        let (room, has_clusters) = (card.shared_bytes(), card.capability >= 90);
        let function = driver.function(function)?;
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let fits = value.saturating_add(function.entry.static_shared_bytes) <= room;
                require(fits, CUDA_ERROR_INVALID_VALUE, "static and dynamic shared memory exceed the card's")?;
                function.max_dynamic_shared = value;
            }
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED if has_clusters => function.large_clusters = value != 0,
            _ => return Err(Refusal(CUDA_ERROR_NOT_SUPPORTED, format!("this card lacks {attribute:?}"))),
        }
        Ok(())
    }

    fn cuFuncGetParamInfo(driver, function: Handle, index: usize, offset: Out<'_, usize>, size: Out<'_, usize>) {
        let param = driver.function(function)?.entry.params.get(index);
        let param = param.ok_or(Refusal(CUDA_ERROR_INVALID_VALUE, "there is no such parameter".into()))?;
        give(offset, param.offset).and(give(size, param.size))
    }

    fn cuLaunchKernelEx(driver, config: &CUlaunchConfig, handle: Handle, args: *const *const u8, extra: *const c_void) {
        let capability = driver.cards[driver.current()?].capability;
        let function = driver.function(handle)?;
        let params = &function.entry.params;
        require(extra.is_null() && (params.is_empty() || !args.is_null()), CUDA_ERROR_INVALID_VALUE, "no arguments")?;
        // SAFETY: the caller passes a pointer to each parameter's bytes, and a well-formed config.
        let launch = unsafe {
            let args = params.iter().enumerate().map(|(index, param)| slice::from_raw_parts(*args.add(index), param.size));
            describe(config, function, capability, function.entry.pack(&args.collect::<Vec<_>>())?)?
        };
        for (name, applies) in [("dependent", launch.dependent), ("clustered", launch.cluster.is_some())] {
            *driver.counts.entry(name).or_default() += u64::from(applies);
        }
        driver.submit(config.hStream as Handle, Work::Kernel(Run { function: handle, launch }))
    }
}
